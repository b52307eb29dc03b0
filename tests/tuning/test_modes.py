"""Modes are sampled in their shares, or named. benchmarks/ runs twenty seeds."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from hard_targets import normals, outcome
from numpyro import distributions
from scipy import integrate, stats
from support import ERRORS, assert_mean, assert_moments, draws_of, slow

import cusps


@pytest.mark.parametrize(
    "name", ["two modes", "a narrow mode beside a wide one", slow("a spike inside a wide mode")]
)
def test_modes_have_their_shares(name):
    converged, errors = outcome(name, 0)
    assert converged
    assert errors.max() < ERRORS


def test_shares_are_right_where_no_gaussian_fits_a_mode():
    def potential(x):
        return -jnp.logaddexp(-4 * jnp.abs(x + 5), -jnp.abs(x - 5) - jnp.exp(3 * (x - 5)))

    x = np.linspace(-30, 12, 40_001)
    density = np.exp(-np.asarray(potential(x), float))
    trace = cusps.sample(cusps.Potential(potential), init=0.0, ess=20_000, seed=0)
    assert trace.attrs["modes"] == 2
    for edge in -5.3, 0, 4:
        share = integrate.trapezoid(density * (x < edge)) / integrate.trapezoid(density)
        assert_mean(draws_of(trace) < edge, share)


def test_too_many_modes_are_named():
    potential = normals(*[(mean, 0.02) for mean in np.linspace(-3, 3, 12)])[0]
    with pytest.warns(cusps.ConvergenceWarning, match=r"12 or more modes .* are at \["):
        cusps.sample(cusps.Potential(potential), init=0.0, draws=500, seed=0)


def ordered_mixture(y):
    prior = distributions.Normal(0, 10).expand([2]).to_event(1)
    ordered = distributions.ImproperUniform(distributions.constraints.ordered_vector, (), (2,))
    means = numpyro.sample("means", ordered)
    sds = numpyro.sample("sds", distributions.HalfNormal(5).expand([2]))
    share = numpyro.sample("share", distributions.Beta(2, 2))
    logs = distributions.Normal(means, sds).log_prob(y[:, None])
    logs += jnp.log(jnp.stack([share, 1 - share]))
    numpyro.factor("y", jax.nn.logsumexp(logs, 1).sum() + prior.log_prob(means))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_no_chain_is_left_in_a_mode_without_mass(seed):
    y = np.random.default_rng(0).normal(np.repeat([-3.0, 4], [400, 600]))
    trace = cusps.sample(cusps.from_numpyro(ordered_mixture, y), seed=seed)
    # A point midway between the two may belong to either.
    left = 0.4 * stats.norm.pdf(y, y[:400].mean(), y[:400].std())
    right = 0.6 * stats.norm.pdf(y, y[400:].mean(), y[400:].std())
    assert_mean(trace.posterior["share"].values, (2 + (left / (left + right)).sum()) / 1004)


def test_a_chain_that_stops_where_no_descent_did_begins_again(monkeypatch):
    """The search is left blind to the ledge, which holds no mass."""
    monkeypatch.setattr("cusps.tuning.modes.SPREAD", 0.1)
    target = cusps.Potential(lambda x: jnp.minimum(200 * x**2, 100 + 2000 * (x - 2.2) ** 2))
    monkeypatch.setattr("cusps.tuning.modes._WIDEST", 1)
    assert_moments(draws_of(cusps.sample(target, init=0.0, chains=64, seed=0)), 0, 1 / 400)


def test_a_cauchy_has_its_far_tail_and_its_own_log_density():
    trace = cusps.sample(cusps.Potential(lambda x: jnp.log1p(x**2)), init=0.0, ess=8000, seed=0)
    x = draws_of(trace)
    for level in 0.02, 0.002:
        assert_mean(np.abs(x) > stats.cauchy.isf(level / 2), level)
    np.testing.assert_allclose(trace.sample_stats["lp"], -np.log1p(x**2), atol=1e-9)
