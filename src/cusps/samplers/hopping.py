"""HMC that hops between modes, each of which has a Gaussian fit of its own.

Let r_k(x) be mode k's share of the fits' mixture at x, and x = c_k + L_k z. The chain is on (k, z),
with density exp(-U(x)) r_k(x) det L_k, whose marginal in x is the target however poor the fits are.
A step draws k given x, proposes another k at the same z, and then moves z by HMC. This is the
construction of Pompe, Holmes and Latuszynski.
"""

from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.samplers.base import Stats, normal_and_uniform
from cusps.samplers.hmc import Hamiltonian, Noise, State, chosen, metropolis
from cusps.types import Evaluation, Pytree


class Mixture(Pytree):
    def __init__(self, fits: Sequence[Frame], shares: np.ndarray) -> None:
        self.centres = np.array([fit.centre for fit in fits])[..., None]
        self.factors = np.array([fit.factor for fit in fits])
        self.inverses, self.volumes = (
            np.linalg.inv(self.factors),
            np.linalg.slogdet(self.factors)[1],
        )
        self.heights = np.log(shares) - self.volumes

    def seen_from_each(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """z, and log r, with a first axis for the modes."""
        z = jnp.matmul(self.inverses, x - self.centres)
        return z, jax.nn.log_softmax(self.heights[:, None] - (z**2).sum(1) / 2, 0)


class _InMode:
    """The energy of z, where each chain is in the mode that its column of `which` marks."""

    walls, has_support = None, True

    def __init__(self, energy: Energy, mixture: Mixture, which: jax.Array) -> None:
        self.energy, self.mixture, self.which = energy, mixture, which

    def to_x(self, z: jax.Array) -> jax.Array:
        each = self.mixture.centres + self.mixture.factors @ z
        return (each * self.which[:, None]).sum(0)

    def beside(self, x: jax.Array) -> jax.Array:
        """What is added to U."""
        logs = self.mixture.seen_from_each(x)[1] + self.mixture.volumes[:, None]
        return -(logs * self.which).sum(0)

    def __call__(self, z: jax.Array) -> Evaluation:
        x, pull = jax.vjp(self.to_x, z)
        (value, gradient), (more, slope) = self.energy(x), jax.vjp(self.beside, x)
        return value + more, pull(gradient + slope(jnp.ones_like(more))[0])[0]


class Hopping(Hamiltonian):
    """Its positions are x."""

    def __init__(self, mixture: Mixture) -> None:
        super().__init__(1.0, 1, 1.0)
        self.mixture = mixture

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> Noise:
        normal, uniform = normal_and_uniform(key, steps, size, 6, chains)
        return *self.path_noise(normal, uniform), uniform[:, 3:]

    def gradients(self, noise: Noise | None = None) -> float:
        return super().gradients(noise) + 2

    def step(self, energy: Energy, state: State, noise: Noise) -> tuple[State, Stats]:
        (each, logs), (place, offer, test) = self.mixture.seen_from_each(state.position), noise[4]

        def mode(number: jax.Array) -> _InMode:
            return _InMode(energy, self.mixture, jax.nn.one_hot(number, len(logs), axis=0))

        now = (jnp.exp(logs).cumsum(0)[:-1] < place).sum(0)
        z, other = (each * mode(now).which[:, None]).sum(0), (offer * len(logs)).astype(int)
        here, there = (State(z, *mode(number)(z)) for number in (now, other))
        now, inner = chosen(
            test < metropolis(there.value - here.value), (other, there), (now, here)
        )
        inner, stats = super().step(cast(Energy, within := mode(now)), inner, noise)
        x = within.to_x(inner.position)
        value = inner.value - within.beside(x)
        return state._replace(position=x, value=value), stats | {"lp": -value}
