"""The clipped-gradient Poisson retry program, as a state machine of one gradient call a round.

It samples exp(-f(x) - |x - x0|^2 / (2 eta)) from the gradient of f, up to the effect of clipping.
With a fixed slope g and h = x0 - eta g, an attempt draws x ~ N(h, eta I), N ~ Poisson(2B) and
u ~ U(0, 1), and is accepted if

    u <= product over i < N of (B + clip(W_i, -B, B)) / (2B),
    W = <v, g - grad f(h + sin(t) (x - h) + cos(t) z)>,  v = (pi / 2) (cos(t) (x - h) - sin(t) z),

where each W_i has its own t ~ U(0, pi / 2) and z ~ N(0, eta I). The first accepted x is the output.
This is the first-order rejection sampling of Chen, Chewi, Daskalakis and Rakhlin.
"""

import math
from abc import abstractmethod
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps import checks
from cusps.geometry.energy import Energy
from cusps.samplers.base import Kernel, Stats, normal_and_uniform

LARGEST_BOUND = 14.0  # A draw then takes a million attempts.
_Noise = tuple[jax.Array, ...]
_TALLIES = "attempts", "queries", "gradient_calls", "clipped", "excess"


def check_bound(bound: float) -> float:
    bound = checks.number("bound", bound)
    if bound > LARGEST_BOUND:
        raise ValueError(
            f"bound={bound:g} would never finish: a draw takes about exp(bound) attempts. Use 1, "
            f"or at most {LARGEST_BOUND:g}, and make eta smaller to clip less"
        )
    return bound


def estimator(
    h: jax.Array, x: jax.Array, z: jax.Array, sine: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The point on the arc from h + z to x at which the gradient is taken, and the velocity v."""
    cosine = jnp.sqrt(1 - sine**2)
    return h + sine * (x - h) + cosine * z, jnp.pi / 2 * (cosine * (x - h) - sine * z)


class State(NamedTuple):
    position: jax.Array  # the last output
    slope: jax.Array  # g
    centre: jax.Array  # h
    proposal: jax.Array  # x
    product: jax.Array  # of the factors so far
    threshold: jax.Array  # u
    remaining: jax.Array  # factors left in the batch; 0 means that the next round starts a new draw
    tallies: Stats  # since the last output


class RetryProgram(Kernel[State, _Noise]):
    """The program in every chain at once. A chain that succeeds starts its next draw at once.

    Subclasses say what x0, g and f are. `eta` may differ by coordinate, which is a rescaling.
    """

    ragged = True
    reported: tuple[str, ...] = _TALLIES

    def __init__(self, eta: float | np.ndarray, bound: float) -> None:
        self.eta, self.bound = eta, bound
        # The table ends where the Poisson tail is under the spacing of double-precision uniforms.
        sizes = np.arange(math.ceil(2 * bound + 12 * bound**0.5 + 9))
        self.batch_cdf = scipy.special.pdtr(sizes, 2 * bound)

    @abstractmethod
    def anchor(self, position: jax.Array, normal: jax.Array) -> jax.Array:
        """x0 for the draw after `position`."""

    @abstractmethod
    def slope(self, gradient: jax.Array) -> jax.Array:
        """g, given the gradient of f at x0."""

    def gradient(self, energy: Energy, point: jax.Array) -> jax.Array:
        return energy(point)[1]

    def start(self, position: jax.Array, *reading: jax.Array) -> State:
        zeros = cast(jax.Array, np.zeros(position.shape[1]))
        tallies = dict.fromkeys(self.reported, zeros)
        return State(position, position, position, position, zeros, zeros, zeros, tallies)

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> _Noise:
        normal, uniform = normal_and_uniform(key, steps, 2 * size, 3, chains)
        normal = normal.reshape(steps, 2, size, chains)
        time, threshold, share = uniform.swapaxes(0, 1)
        batch = sum(jnp.where(share > level, 1.0, 0.0) for level in self.batch_cdf)
        return normal, jnp.sin(jnp.pi / 2 * time), threshold, jnp.asarray(batch)

    def step(self, energy: Energy, state: State, noise: _Noise) -> tuple[State, Stats]:
        (early, late), sine, threshold, batch = noise
        bound, sd, starting = self.bound, jnp.sqrt(self.eta), state.remaining == 0

        # The round's one gradient call: at x0 for a new draw, or else for one factor.
        x0 = self.anchor(state.position, early)
        arc, velocity = estimator(state.centre, state.proposal, sd * early, sine)
        gradient = self.gradient(energy, jnp.where(starting, x0, arc))
        w = jnp.where(starting, 0, (velocity * (state.slope - gradient)).sum(0))
        product = state.product * (bound + jnp.clip(w, -bound, bound)) / (2 * bound)

        # No factor exceeds 1, so an attempt has failed as soon as the product falls under u.
        again = starting | (product < state.threshold)
        slope = jnp.where(starting, self.slope(gradient), state.slope)
        centre = jnp.where(starting, x0 - self.eta * slope, state.centre)
        proposal = jnp.where(again, centre + sd * late, state.proposal)
        remaining = jnp.where(again, batch, state.remaining - 1)
        # A gradient that is not finite must end in an error, never in a draw.
        broken = ~jnp.isfinite(w)
        accepted = (remaining == 0) | broken
        position = jnp.where(broken, jnp.nan, jnp.where(accepted, proposal, state.position))

        excess = jnp.maximum(jnp.abs(w) - bound, 0)
        counts = again, again * batch, ~starting, excess > 0, excess
        gained = dict(zip(_TALLIES, counts, strict=True))
        tallies = {k: jnp.where(starting, 0, state.tallies[k]) + gained[k] for k in self.reported}
        product = jnp.where(again, 1, product)
        threshold = jnp.where(again, threshold, state.threshold)
        remaining = jnp.where(accepted, 0, remaining)
        state = State(position, slope, centre, proposal, product, threshold, remaining, tallies)
        return state, {"fresh": accepted, **tallies}


class RestrictedGaussian(RetryProgram):
    """Independent draws for one x0 and g, with f the energy. Both are columns."""

    def __init__(self, x0: np.ndarray, g: np.ndarray, eta: float, bound: float) -> None:
        super().__init__(eta, bound)
        self.x0, self.g = x0, g

    def anchor(self, position: jax.Array, normal: jax.Array) -> jax.Array:
        return jnp.broadcast_to(self.x0, position.shape)

    def slope(self, gradient: jax.Array) -> jax.Array:
        return jnp.broadcast_to(self.g, gradient.shape)
