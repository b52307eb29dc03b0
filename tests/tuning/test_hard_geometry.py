"""The default is right, or says that it has not converged. benchmarks/ runs twenty seeds."""

import jax.numpy as jnp
import numpy as np
import pytest
from hard_targets import outcome
from scipy import stats
from support import ERRORS, assert_mean, assert_moments, draws_of, slow

import cusps


def test_a_run_too_short_for_the_funnel_says_so():
    with pytest.warns(cusps.ConvergenceWarning):
        assert not outcome("Neal's funnel", 0, draws=4000)[0]


@pytest.mark.parametrize("seed", [3, slow(16)])
def test_the_centred_schools_are_solved(seed):
    converged, errors = outcome("centred eight schools", seed)
    assert converged
    assert errors.max() < ERRORS


def test_a_neck_too_narrow_for_any_step_is_counted():
    def deep(x):
        return x[0] ** 2 / 50 + 4 * x[0] + (x[1:] ** 2).sum() * jnp.exp(-4 * x[0]) / 2

    with pytest.warns(cusps.ConvergenceWarning):
        trace = cusps.sample(cusps.Potential(deep), init=np.zeros(3), draws=20_000, seed=0)
    assert trace.attrs["divergences"] == trace.sample_stats["diverging"].sum() > 0


@pytest.mark.parametrize("freedom", [1, 3])
def test_heavy_tails(freedom):
    target = cusps.Potential(lambda x: (freedom + 1) / 2 * jnp.log1p(x**2 / freedom).sum())
    x = draws_of(cusps.sample(target, init=np.zeros(2), seed=0))
    for level in 0.05, 0.3, 0.95:
        assert_mean(x < stats.t(freedom).ppf(level), level)


def test_correlation_of_0_999_across_twelve_orders_of_scale():
    sd, precision = np.geomspace(1e-6, 1e6, 5), np.linalg.inv(0.999 + 0.001 * np.eye(5))
    target = cusps.Potential(lambda x: (x / sd) @ precision @ (x / sd) / 2)
    z = draws_of(cusps.sample(target, init=np.zeros(5), seed=0)) / sd
    assert_moments(z, 0.0, 1.0)
    assert_moments(np.diff(z), 0.0, 0.002)
