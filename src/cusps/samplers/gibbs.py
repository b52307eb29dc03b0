"""Gibbs sampling for losses that are mixtures of Gaussians: given the latents, x is Gaussian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cusps.geometry.energy import Energy
from cusps.geometry.solves import Solve
from cusps.samplers.base import Kernel, Position, Stats, normal_and_uniform
from cusps.terms.capabilities import Mixture
from cusps.terms.hyperparameters import Hyperparameters
from cusps.terms.student import at_any_scale
from cusps.types import Evaluation, Tree

_NUDGES = 3  # steps of each weight given x


class Noise(NamedTuple):
    latents: list[Tree]  # for each term
    walk: jax.Array  # how far the weights step: first on the marginal, and then given x
    solve: jax.Array
    uniform: jax.Array  # for the direction of the first of those steps, and for their tests


class GibbsSweep(Kernel[Position, Noise]):
    """Draw every latent, then the unknown weights with x integrated out, then x.

    Given x, a prior's weight is pinned by all its rows and would crawl. So the weights take a
    random-walk step on the marginal, along one column of `stride`, for the price of a second solve.
    There a likelihood's weight is pinned by its latents, so first the weights also walk given x
    alone, along the columns of `nudge`.

    `rows` picks the rows of the stacked terms that `solve` has; the others have no weight.
    """

    def __init__(
        self, terms: list[Mixture], rows: np.ndarray, solve: Solve, hyper: Hyperparameters
    ) -> None:
        self.terms, self.rows, self.solve, self.hyper = terms, rows, solve, hyper
        self.stride = self.nudge = np.eye(len(hyper))

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> Noise:
        ends = np.cumsum([term.latents for term in self.terms])
        own, *keys = jax.random.split(key, 1 + len(ends))
        walks = 1 + _NUDGES * len(self.hyper)
        counts = ends[-1] + walks + self.solve.normals, ends[-1] + 1 + walks
        normal, uniform = normal_and_uniform(own, steps, *counts, chains)
        normals, uniforms = jnp.split(normal, ends, axis=1), jnp.split(uniform, ends, axis=1)
        latents = [
            t.latent_noise(keys[i], normals[i], uniforms[i]) for i, t in enumerate(self.terms)
        ]
        return Noise(latents, normals[-1][:, :walks], normals[-1][:, walks:], uniforms[-1])

    def step(self, energy: Energy, state: Position, noise: Noise) -> tuple[Position, Stats]:
        x, theta = jnp.split(state.position, [len(state.position) - len(self.hyper)])
        if self.hyper:
            theta = self._given_x(x, theta, noise.walk[1:], noise.uniform[2:])
        given = zip(self.terms, self.hyper.scales(theta), noise.latents, strict=True)
        latents = [term.draw_latent(x, scale, own) for term, scale, own in given]
        if not self.hyper:
            return Position(self._draw(latents, theta, noise.solve)[0]), {}

        # Both solves run as one, side by side in the lanes.
        direction, chains = (noise.uniform[0] * len(theta)).astype(int), x.shape[1]
        both = jnp.hstack([theta, theta + self.stride[:, direction] * noise.walk[0]])
        latents, normal = jax.tree.map(lambda a: jnp.hstack([a, a]), (latents, noise.solve))
        x, cost = self._draw(latents, both, normal)
        cost, position = cost + self.hyper.prior(both), jnp.concatenate([x, both])
        chance = jnp.exp(jnp.minimum(cost[:chains] - cost[chains:], 0))  # NaN if a solve failed
        position = jnp.where(noise.uniform[1] < chance, position[:, chains:], position[:, :chains])
        return Position(position), {"acceptance_rate": chance, "direction": direction}

    def operations(self) -> float:
        return self.solve.operations() * (2 if self.hyper else 1)

    def _given_x(self, x: jax.Array, theta: jax.Array, normal: Tree, uniform: Tree) -> jax.Array:
        terms = [at_any_scale(term, x) for term in self.terms]

        def cost(theta: jax.Array) -> jax.Array:
            each = zip(terms, self.hyper.scales(theta), strict=True)
            return sum((term(scale)[0] for term, scale in each), self.hyper.prior(theta))

        def move(theta: jax.Array, noise: Tree) -> Tree:
            moved = theta + noise[0][:, None] * noise[1]
            return jnp.where(jnp.log(noise[2]) < cost(theta) - cost(moved), moved, theta), None

        return jax.lax.scan(move, theta, (jnp.tile(self.nudge.T, (_NUDGES, 1)), normal, uniform))[0]

    def _draw(self, latents: list[jax.Array], theta: jax.Array, normal: jax.Array) -> Evaluation:
        given = zip(self.terms, self.hyper.scales(theta), latents, strict=True)
        rows = [jnp.broadcast_arrays(*term.as_gaussian(scale, v)) for term, scale, v in given]
        s, t = (jnp.concatenate(column)[self.rows] for column in zip(*rows, strict=True))
        return self.solve.draw(s, t, normal)

    def explain_divergence(self) -> str:
        return (
            "Gibbs met a singular system, so the target looks improper: in some direction of x, or "
            "of an unknown weight, the potential does not grow. Add a prior."
        )
