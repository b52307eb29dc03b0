"""A target with unknown weights, as one potential of x and their logarithms."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from cusps.targets.frame import Frame
from cusps.targets.operators import Shape
from cusps.targets.target import Part


class Scaled(Part):
    """sum_t exp(powers_t . theta) U_t(x) + rates . exp(theta) - counts . theta, at (x, theta).

    The last two terms are the Gamma priors, the normalising constants and the Jacobian of the
    logarithm. Tempering must leave that alone, so it is divided by the `beta` that is to come.
    """

    static = ("names",)

    def __init__(self, parts: Sequence[Part], bound: Sequence[Part], beta: float) -> None:
        priors = list(dict.fromkeys(prior for part in parts for prior, _ in part.unknowns))
        self.names = tuple(prior.name for prior in priors)
        if len(set(self.names)) < len(priors):
            raise ValueError(f"two unknowns share a name but not a prior: {self.names}")
        self.pieces: list[Any] = list(bound)
        self.powers = np.zeros((len(parts), len(priors)))
        for row, part in zip(self.powers, parts, strict=True):
            for prior, power in part.unknowns:
                row[priors.index(prior)] += power
        normalisers = [
            p.normaliser(b) if p.unknowns else 0 for p, b in zip(parts, bound, strict=True)
        ]
        self.rates = np.array([prior.rate for prior in priors])
        self.counts = np.array([prior.shape for prior in priors]) + normalisers @ self.powers
        self.counts += 1 / beta - 1
        self.weight = 1.0
        # theta = centre + factor @ (the last coordinates)
        self.frame = Frame(np.zeros(len(priors)), np.eye(len(priors)))

    def bind(self, shape: Shape) -> Self:
        return self

    def tempered(self, beta: float) -> Self:
        pieces = [piece.tempered(beta) for piece in self.pieces]
        return self.replace(pieces=pieces, rates=beta * self.rates, counts=beta * self.counts)

    def prior(self, theta: jax.Array) -> jax.Array:
        return self.rates @ jnp.exp(theta) - self.counts @ theta

    def evaluate(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, last = x[: -len(self.names)], x[-len(self.names) :]
        theta = self.frame.centre[:, None] + self.frame.factor @ last
        values, gradients = zip(*(piece.evaluate(x) for piece in self.pieces), strict=True)
        scales = jnp.exp(self.powers @ theta)
        weighted = scales * jnp.stack(values)
        slope = (
            self.powers.T @ weighted + self.rates[:, None] * jnp.exp(theta) - self.counts[:, None]
        )
        gradient = sum(scale * more for scale, more in zip(scales, gradients, strict=True))
        value = weighted.sum(0) + self.prior(theta)
        return value, jnp.concatenate([gradient, self.frame.factor.T @ slope])

    def likeliest(self, values: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best theta when the pieces take `values`, from a guess; and the Hessian there."""
        for _ in range(200):
            weighted, prior = values * np.exp(self.powers @ theta), self.rates * np.exp(theta)
            hessian = (self.powers.T * weighted) @ self.powers + np.diag(prior + 1e-9)
            step = np.linalg.solve(hessian, self.counts - prior - weighted @ self.powers)
            theta = theta + step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-6:
                break
        return theta, hessian
