"""The verdict is of the draws that are returned, and every failure on the way counts."""

import arviz_stats
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import draws_of, kink

import cusps
from cusps import terms

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"])


def measured(trace, name):
    draws = trace.posterior.to_dataset()[name]
    tail = arviz_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    return float(min(arviz_stats.ess(draws).min(), tail.min())), float(
        arviz_stats.rhat(draws).max()
    )


CALLS = {
    "plain": lambda: (cusps.sample(kink(), seed=0), "x"),
    "thinned": lambda: (cusps.sample(terms.Quadratic(), cusps.ULA(1e-3), seed=0), "x"),
    "on a plane": lambda: (
        cusps.sample(kink() + terms.Constraint(np.ones((1, 3)), lower=1, upper=1), seed=0),
        "x",
    ),
    "lasso": lambda: (cusps.lasso("y ~ x", TABLE, 1.0, loss="huber", seed=0).trace, "coefficients"),
    "quantiles": lambda: (
        cusps.quantile_regression("y ~ x", TABLE, [0.3, 0.5], seed=0).trace,
        "coefficients",
    ),
    "series": lambda: (cusps.trend_filter(TABLE, noise=1, weight=3, seed=0).trace, "trend"),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_figures_are_arviz_s_on_the_returned_draws(name):
    trace, variable = CALLS[name]()
    ess, r_hat = measured(trace, variable)
    assert trace.attrs["converged"]
    assert trace.attrs["ess"] == pytest.approx(ess, rel=0.01)
    assert trace.attrs["r_hat"] == pytest.approx(r_hat, abs=1e-4)


def test_one_coordinate_with_two_modes_among_many_that_are_streamed():
    def potential(x):
        return (x[1:] ** 2).sum() / 2 - jnp.logaddexp(-((x[0] - 9) ** 2), -((x[0] + 9) ** 2))

    target, init = cusps.Potential(potential) + terms.L1(weight=np.zeros(300)), np.zeros((2, 300))
    init[:, 0] = 9, -9
    with pytest.warns(cusps.ConvergenceWarning, match=r"x\[0\] is the worst"):
        trace = cusps.sample(target, cusps.ULA(0.3, bias=False), init=init, draws=8000, keep=20)
    assert trace.attrs["r_hat"] == trace["summary/x"].sel(statistic="r_hat").max() > 1.5


def test_a_gradient_that_is_nan_inside_the_support_counts():
    def potential(x):  # `where` differentiates both branches, so this one is NaN for x > 1.
        return x**2 / 2 + jnp.where(x > 1, 0, 0 * jnp.sqrt(1 - x))

    with pytest.warns(cusps.ConvergenceWarning, match="NaN"):
        trace = cusps.sample(cusps.Potential(potential), init=0.0, seed=0)
    assert not trace.attrs["converged"]


def test_the_edge_of_the_support_does_not():
    trace = cusps.sample(cusps.Potential(lambda x: x - 2 * jnp.log(x)), init=1.0, seed=0)
    assert trace.attrs["converged"]


def test_a_failed_pilot_counts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("cusps.run.collect.Collector.until_converged", lambda c, *_: c.extend(8))
        with pytest.warns(cusps.ConvergenceWarning, match="pilot"):
            fit = cusps.lasso("y ~ x", TABLE, 1.0, loss="huber", draws=2000, ess=100, seed=0)
    assert fit.trace.attrs["r_hat"] < 1.01
    assert "NOT converged" in fit.verdict


def correlation(first, second):
    first, second = (a - a.mean((0, 1)) for a in (first, second))
    return (first * second).mean((0, 1)) / first.std((0, 1)) / second.std((0, 1))


def test_the_runs_of_one_call_are_independent():
    twins = pd.DataFrame({"a": TABLE.y, "b": TABLE.y})
    trend = cusps.trend_filter(twins, noise=1, weight=3, seed=0).trace.posterior["trend"].values
    assert np.abs(correlation(trend[:, :, 0], trend[:, :, 1])).max() < 0.15
    fit = cusps.quantile_regression("y ~ x", TABLE, [0.5, 0.501], seed=0)
    plain = fit.trace.posterior["uncorrected"].values
    assert np.abs(correlation(plain[:, :, 0], plain[:, :, 1])).max() < 0.15


def test_ula_s_tolerance_holds_in_each_coordinate():
    """On a Gaussian its variance is exactly v / (1 - step / (2 v))."""
    variances = np.array([1.0, 36.0])
    trace = cusps.sample(terms.Quadratic(weight=1 / variances), cusps.ULA(), seed=0)
    assert (1 - trace.attrs["step_size"] / 2) ** -0.5 < 1.02
    np.testing.assert_allclose(draws_of(trace).var((0, 1)), variances, rtol=0.2)
