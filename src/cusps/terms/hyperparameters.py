"""The unknown weights of a target, as their logarithms theta. There may be none."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from cusps import precision
from cusps.terms.target import Part, total
from cusps.types import Evaluation, Points, Pytree


class Hyperparameters(Pytree):
    """The potential is sum_t exp(powers_t . theta) U_t(x) + rates . exp(theta) - counts . theta.

    The last two terms are the Gamma priors and the normalising constants, which the inverse
    temperature `beta` multiplies, and the Jacobian of the logarithm, which it leaves alone.
    Priors of other kinds are added as `other`, a function of theta.
    """

    static = ("names",)
    other: Part | None = None

    def __init__(self, parts: Sequence[Part], bound: Sequence[Part], beta: float) -> None:
        priors = list(dict.fromkeys(prior for part in parts for prior, _ in part.unknowns))
        self.names = tuple(prior.name for prior in priors)
        if len(set(self.names)) < len(priors):
            raise ValueError(f"two unknowns share a name but not a prior: {self.names}")
        self.powers = np.zeros((len(parts), len(priors)))
        for row, part in zip(self.powers, parts, strict=True):
            for prior, power in part.unknowns:
                row[priors.index(prior)] += power
        pairs = zip(parts, bound, strict=True)
        normalisers = [part.normaliser(own) if part.unknowns else 0 for part, own in pairs]
        shapes = np.array([prior.shape for prior in priors])
        self.rates = beta * np.array([prior.rate for prior in priors])
        self.counts = beta * (shapes + normalisers @ self.powers) + (1 - beta)

    @classmethod
    def with_prior(cls, powers: np.ndarray, counts: np.ndarray, other: Part | None) -> Self:
        names = tuple(f"scale {i + 1}" for i in range(len(counts)))
        given = {"powers": powers, "counts": counts, "rates": 0 * counts, "other": other}
        return cls([], [], 1.0).replace(names=names, **given)

    def __len__(self) -> int:
        return len(self.names)

    def scales(self, theta: Points) -> Points:
        """What multiplies each part."""
        return theta.__array_namespace__().exp(self.powers @ theta)

    def prior(self, theta: jax.Array) -> jax.Array:
        """At a point, or at each column."""
        return self.evaluate(theta)[0] if theta.ndim > 1 else self.prior(theta[:, None])[0]

    def evaluate(self, theta: jax.Array) -> Evaluation:
        """The prior, with the normalising constants, and its gradient."""
        value, slope = total([self.other] if self.other else [], theta)
        gamma, counts = self.rates[:, None] * jnp.exp(theta), self.counts[:, None]
        return value + (gamma - counts * theta).sum(0), slope + gamma - counts

    def likeliest(self, values: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best theta when the parts take `values`, from a guess; and the Hessian there."""
        for _ in range(200):
            weighted, prior = values * self.scales(theta), self.rates * np.exp(theta)
            hessian = (self.powers.T * weighted) @ self.powers + np.diag(prior + 1e-9)
            if self.other:
                slope, curvature = _expansion(self.other, theta)
                prior, hessian = prior + slope, hessian + curvature
            step = np.linalg.solve(hessian, self.counts - prior - weighted @ self.powers)
            theta = theta + step / np.abs(step).max(initial=1)
            if (np.abs(step) < 1e-6).all() or not np.isfinite(step).all():
                break
        return theta, hessian


_total = jax.jit(total)


def _expansion(part: Part, theta: np.ndarray, step: float = 0.01) -> tuple[np.ndarray, np.ndarray]:
    """Its gradient, and the convex part of its curvature along each axis."""
    points = theta[:, None] + step * np.eye(theta.size, theta.size + 1)
    with precision.applied():
        slopes = np.asarray(_total([part], points)[1], float)
    return slopes[:, -1], np.diag(np.maximum(np.diag(slopes) - slopes[:, -1], 0) / step)
