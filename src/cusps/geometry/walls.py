"""Straight flight that bounces off the walls of a feasible set, in a frame's coordinates.

A bounce is reversible and keeps volume and speed, so HMC stays exact.
"""

import jax
import jax.numpy as jnp
import numpy as np

from cusps import precision
from cusps.operators.base import multiply
from cusps.types import Pytree, Tree


class Box(Pytree):
    """Bounds on each coordinate. Any number of bounces takes one step."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self.lower, self.upper = lower[:, None], upper[:, None]

    def inside(self, z: jax.Array) -> jax.Array:
        return ((z >= self.lower) & (z <= self.upper)).all(0)

    def folded(self, z: np.ndarray) -> np.ndarray:
        """The rows of `z`, mirrored into the box."""
        with precision.applied():
            return np.array(self.fly(jnp.asarray(z.T), jnp.zeros(()), jnp.zeros(()))[0], float).T

    def fly(self, z: jax.Array, p: jax.Array, time: jax.Array) -> tuple[jax.Array, jax.Array]:
        z, width = z + time * p, self.upper - self.lower
        beyond = jnp.maximum(self.lower - z, z - self.upper)
        rest = jnp.where(beyond < 2 * width, beyond, beyond % (2 * width))
        odd = rest < width  # the number of bounces
        depth = jnp.where(odd, rest, 2 * width - rest)
        folded = jnp.where(z < self.lower, self.lower + depth, self.upper - depth)
        return jnp.where(beyond > 0, folded, z), jnp.where((beyond > 0) & odd, -p, p)


class Polytope(Pytree):
    """normals @ z + gaps >= 0, with normals of unit length."""

    def __init__(self, normals: np.ndarray, gaps: np.ndarray) -> None:
        lengths = np.linalg.norm(normals, axis=1)
        self.normals, self.gaps = normals / lengths[:, None], (gaps / lengths)[:, None]
        # With the cosines between walls at hand, a bounce needs no matrix product.
        few = len(normals) <= 4 * normals.shape[1]
        self.cosines = self.normals @ self.normals.T if few else None

    def inside(self, z: jax.Array) -> jax.Array:
        return (multiply(self.normals, z) + self.gaps >= 0).all(0)

    def fly(self, z: jax.Array, p: jax.Array, time: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A flight with too many bounces ends at NaN and is refused, as its reverse would be."""
        normals = jnp.asarray(self.normals)

        def to_next_wall(carry: Tree) -> Tree:
            bounces, left, z, p, gap, speed = carry
            waits = jnp.where(speed < 0, jnp.maximum(gap, 0) / -speed, jnp.inf)
            wait = waits.min(0)
            wall = jnp.where(waits == wait, jnp.arange(len(waits))[:, None], 0).max(0)
            flown, normal = jnp.minimum(wait, left), normals[wall].T
            kick = jnp.where(wait < left, -2 * (normal * p).sum(0), 0)
            if self.cosines is None:
                cosines = multiply(normals, normal)
            else:
                cosines = jnp.asarray(self.cosines)[wall].T
            moved = z + flown * p, p + kick * normal, gap + flown * speed, speed + kick * cosines
            return bounces + 1, left - flown, *moved

        def flying(carry: Tree) -> jax.Array:
            return (carry[0] < 50 + 20 * len(z)) & (carry[1] > 0).any()

        left = jnp.broadcast_to(time, z.shape[1:]).astype(z.dtype)
        start = 0, left, z, p, multiply(normals, z) + self.gaps, multiply(normals, p)
        _, left, z, p, _, _ = jax.lax.while_loop(flying, to_next_wall, start)
        return jnp.where(left > 0, jnp.nan, z), p
