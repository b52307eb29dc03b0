"""Gibbs sampling for losses that are Gaussian scale mixtures.

exp(-a |r|) is proportional to the integral of exp(-a^2 r^2 / (2 v) - v / 2) / sqrt(v) over v > 0,
with a constant that does not depend on a. Given r, 1 / v is inverse Gaussian; given v, x is
Gaussian.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cusps.samplers.base import Kernel, Sampler, Stats
from cusps.samplers.noise import standard_normal
from cusps.samplers.solves import Solve
from cusps.targets.energy import Energy
from cusps.targets.scaled import Scaled
from cusps.targets.term import Term


@dataclass(frozen=True)
class Gibbs(Sampler):
    """Exact Gibbs sampling, for sums of Quadratic, L1, Check, Hinge and Norms terms."""

    accuracy = "exact"
    needs_value = True
    patience = 1000
    chains = 8


class State(NamedTuple):
    position: Any


def mixing_variance(size: jax.Array, normal: jax.Array, uniform: jax.Array) -> jax.Array:
    """v given a |r| = `size`, by Michael, Schucany and Haas's method; it is finite on the kink."""
    square = normal**2
    larger = size + square / 2 + jnp.sqrt(square * (size + square / 4))
    return jnp.where(uniform * (larger + size) <= larger, larger, size**2 / larger)


class Sweep(Kernel):
    """Draw every v, then the unknown weights with x integrated out, then x.

    Given x, a weight is pinned by all its rows and would crawl. So the weights take a random-walk
    step on the marginal, along one column of `stride`, for the price of a second solve. `rows`
    picks the rows of the stacked terms that `solve` has; the others have no weight.
    """

    def __init__(
        self, terms: list[Term], rows: np.ndarray, solve: Solve, scaled: Scaled | None
    ) -> None:
        self.terms, self.rows, self.solve, self.scaled = terms, rows, solve, scaled
        self.stride = np.eye(len(scaled.names) if scaled else 0)

    def start(self, position: Any, value: Any, gradient: Any) -> State:
        return State(position)

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> Any:
        mixed = sum(term.weight.size for term in self.terms if term.mixed)
        normal_key, uniform_key = jax.random.split(key)
        normal = standard_normal(normal_key, (steps, mixed + 1 + self.solve.normals, chains))
        uniform = jax.random.uniform(uniform_key, (steps, mixed + 2, chains))
        return *jnp.split(normal, [mixed, mixed + 1], axis=1), uniform

    def step(self, energy: Energy, state: State, noise: Any) -> tuple[State, Stats]:
        mixing, walk, normal, uniform = noise
        x, theta = jnp.split(state.position, [len(state.position) - len(self.stride)])
        variances, used = [], 0
        for term, scale in zip(self.terms, self._scales(theta), strict=True):
            own = slice(used, used := used + term.mixed * term.weight.size)
            size = scale * term.mixture_size(x) if term.mixed else None
            variances.append(
                None if size is None else mixing_variance(size, mixing[own], uniform[own])
            )
        if self.scaled is None:
            return State(self._draw(variances, theta, normal)[0]), {}

        # Both solves run as one, side by side in the lanes.
        direction = (uniform[-2] * len(theta)).astype(int)
        chains, both = x.shape[1], jnp.hstack([theta, theta + self.stride[:, direction] * walk])
        variances, normal = jax.tree.map(lambda a: jnp.hstack([a, a]), (variances, normal))
        x, cost = self._draw(variances, both, normal)
        cost, position = cost + self.scaled.prior(both), jnp.concatenate([x, both])
        chance = jnp.exp(jnp.minimum(cost[:chains] - cost[chains:], 0))  # NaN if a solve failed
        position = jnp.where(uniform[-1] < chance, position[:, chains:], position[:, :chains])
        return State(position), {"acceptance_rate": chance, "direction": direction}

    def operations(self) -> float:
        return self.solve.operations() * (2 if self.scaled else 1)

    def _scales(self, theta: jax.Array) -> jax.Array:
        if self.scaled is None:
            return jnp.ones((len(self.terms), theta.shape[1]))
        return jnp.exp(self.scaled.powers @ theta)

    def _draw(self, variances: list[Any], theta: jax.Array, normal: jax.Array) -> Any:
        given = zip(self.terms, self._scales(theta), variances, strict=True)
        rows = [jnp.broadcast_arrays(*term.as_gaussian(scale, v)) for term, scale, v in given]
        s, t = (jnp.concatenate(column)[self.rows] for column in zip(*rows, strict=True))
        return self.solve.draw(s, t, normal)

    def explain_divergence(self) -> str:
        return (
            "Gibbs met a singular system, so the target looks improper: in some direction of x, or "
            "of an unknown weight, the potential does not grow. Add a prior."
        )
