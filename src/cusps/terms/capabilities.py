"""What a term may offer beyond its value and subgradient. Samplers and tuners ask for these."""

from abc import abstractmethod

import jax
import numpy as np

from cusps.terms.term import Elementwise, Term
from cusps.types import Array, Scalar, Tree

Moments = tuple[np.ndarray, np.ndarray, np.ndarray]
Expansion = tuple[float, np.ndarray, np.ndarray]  # a value, a gradient and a Hessian


class Convex(Term):
    """A convex loss with known bounds, on which the theorems and the smoothed samplers rest."""

    @property
    @abstractmethod
    def largest_slope(self) -> float: ...

    @property
    @abstractmethod
    def largest_curvature(self) -> float:
        """Between its kinks."""


class Proximable(Term):
    """A convex loss that is too sharp for gradient steps, with the map that replaces them."""

    @abstractmethod
    def dual_prox(self, u: jax.Array, step: Scalar) -> jax.Array:
        """The proximal map of the weighted loss's convex conjugate."""


class Kinked(Convex, Proximable):
    """A convex loss with kinks, and a proximal map."""

    @abstractmethod
    def kink_set(self, size: int) -> str | None:
        """A word for the shape of a bound term's kinks in x, or None if none has any weight."""

    @abstractmethod
    def sides(self, x: jax.Array) -> jax.Array:
        """On which side of each kink surface the columns of x lie."""


class Smoothable(Term):
    """A loss whose mean under a Gaussian is known, so that a frame can be fitted without sampling.

    This steers tuning only, so an approximation costs speed and never accuracy.
    """

    @abstractmethod
    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        """E loss(r) for r ~ N(mean, sd^2), and its first two derivatives in each row's `mean`."""

    def expansion(self, mean: np.ndarray, sd: np.ndarray, matrix: np.ndarray) -> Expansion:
        """Of the smoothed term in z, where `mean` moves by matrix @ z."""
        (value, slope, curvature), weight = self.smoothed(mean, sd), self.per_row(self.weight)
        hessian = (matrix.T * (weight * curvature)) @ matrix
        return self.weight @ value, (weight * slope) @ matrix, hessian

    def worth_fitting(self, size: int) -> bool:
        return True


class Mixture(Term):
    """exp(-loss) is a mixture of Gaussians, with one latent scale a loss. Gibbs needs that."""

    @property
    def latents(self) -> int:
        return self.weight.size

    def latent_noise(self, key: jax.Array, normal: jax.Array, uniform: jax.Array) -> Tree:
        """The random input of many steps, given one standard normal and one uniform a latent.
        Other numbers of that shape can be drawn from `key`."""
        return normal, uniform

    @abstractmethod
    def draw_latent(self, x: jax.Array, scale: jax.Array, noise: Tree) -> jax.Array:
        """Given x, and with the weight multiplied by `scale`: one row a latent."""

    @abstractmethod
    def as_gaussian(self, scale: jax.Array, latent: jax.Array) -> tuple[Array, Array]:
        """s and t, with `scale` times the term equal to |s (operator @ x - t)|^2 / 2 given the
        latents, up to a constant that is free of `scale`."""


class Likelihood(Elementwise):
    """exp(-loss) is, up to a factor, the law of an observation."""

    @property
    @abstractmethod
    def log_mass(self) -> float:
        """The log of that factor."""

    def log_density(self, r: np.ndarray, scale: np.ndarray | float = 1.0) -> np.ndarray:
        """Of each residual, where r / scale has that law."""
        with jax.enable_x64():
            losses = jax.jit(lambda r: self.loss(r)[0])(r / scale)
            return -(np.log(scale) + self.log_mass) - np.asarray(losses)
