"""A loss, a scale mixture and a sampler, each written here and nowhere in the package."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from support import assert_moments, draws_of, grid_moments, kink

import cusps
from cusps import terms
from cusps.geometry.frame import Frame
from cusps.samplers.base import Kernel, Position
from cusps.terms.capabilities import Mixture
from cusps.terms.term import Elementwise
from cusps.tuning.base import Findings, Sampler, Tuned, potential_value
from cusps.tuning.start import burn_in, rough_centre, start_spread
from cusps.tuning.step_size import StepSize

X, Y = np.array([[1.0, 0.5], [-0.3, 2.0], [0.0, 1.0], [1.0, 1.0]]), np.array([0.5, -1.0, 0.2, 6.0])
AXES = [np.linspace(-12, 12, 801)] * 2


class Tube(Elementwise):
    """The loss of support vector regression."""

    def loss(self, r):
        return jnp.maximum(jnp.abs(r) - 1, 0), jnp.sign(r) * (jnp.abs(r) > 1)


class Student(Elementwise, Mixture):
    """With 3 degrees of freedom, and weights of 1. The latent is each row's precision."""

    def loss(self, r):
        return 2 * jnp.log1p(r**2 / 3), 4 * r / (3 + r**2)

    def latent_noise(self, key, normal, uniform):
        return jax.random.exponential(key, normal.shape) - jnp.log1p(-uniform)  # Gamma(2)

    def draw_latent(self, x, scale, noise):
        return 2 * noise / (3 + self.residual(x) ** 2)

    def as_gaussian(self, scale, latent):
        return jnp.sqrt(latent), self.offset[:, None]


class Walk(Kernel):
    def __init__(self, stride):
        self.stride = stride

    def noise(self, key, steps, size, chains):
        return jax.random.normal(key, (steps, size + 1, chains))

    def step(self, energy, state, noise):
        moved = state.position + self.stride * noise[1:]
        chance = jnp.exp(jnp.minimum(energy(state.position)[0] - energy(moved)[0], 0))
        accepted = jax.scipy.special.ndtr(noise[0]) < chance
        return Position(jnp.where(accepted, moved, state.position)), {"acceptance_rate": chance}


@dataclass(frozen=True)
class RandomWalk(Sampler):
    accuracy = "exact"
    needs = (potential_value,)

    def tune(self, warmup):
        posterior, stride = warmup.posterior, StepSize(0.01, gain=3, patience=6)
        energy = posterior.energy(Frame.shifted(rough_centre(posterior)))
        chains = warmup.make_chains(Walk(stride.value), energy)
        start_spread(chains, posterior)
        for _ in range(20):
            stride.update(chains.advance(10)["acceptance_rate"].mean() - 0.4)
            chains.kernel = Walk(stride.value)
        burn_in(chains, warmup)
        return Tuned(chains, Findings({"stride": stride.value}))


def test_a_new_loss_needs_only_its_value_and_slope():
    target = Tube(X, offset=Y) + terms.Quadratic(weight=0.5)
    moments = grid_moments(
        lambda x: np.maximum(np.abs(x @ X.T - Y) - 1, 0).sum(1) + (x**2).sum(1) / 4, *AXES
    )
    assert_moments(draws_of(cusps.sample(target, ess=5000, seed=0)), *moments)
    assert "Cannot tell" in cusps.guarantee(target).reason  # It has not said that it is convex.
    with pytest.raises(TypeError, match="mixture, and Tube is not"):
        cusps.sample(target, cusps.Gibbs())


def test_gibbs_samples_a_new_mixture():
    moments = grid_moments(
        lambda x: 2 * np.log1p((x @ X.T - Y) ** 2 / 3).sum(1) + np.abs(x).sum(1), *AXES
    )
    trace = cusps.sample(Student(X, offset=Y) + terms.L1(), cusps.Gibbs(), ess=20_000, seed=0)
    assert_moments(draws_of(trace), *moments)


def test_a_new_sampler_gets_verdicts_and_checkpoints(tmp_path):
    trace = cusps.sample(kink(), RandomWalk(), ess=5000, seed=0, checkpoint=tmp_path / "run")
    assert_moments(draws_of(trace), support.KINK_MEAN, support.KINK_VARIANCE)
    assert (trace.attrs["sampler"], trace.attrs["converged"]) == ("RandomWalk", 1)
    assert trace.sample_stats["acceptance_rate"].mean() == pytest.approx(0.4, abs=0.05)
    again = cusps.sample(kink(), RandomWalk(), ess=5000, checkpoint=tmp_path / "run")
    assert again.identical(trace)
    with pytest.raises(TypeError, match="RandomWalk needs the potential's value"):
        cusps.sample(cusps.Potential(grad=jnp.sign), RandomWalk(), init=0.0)
