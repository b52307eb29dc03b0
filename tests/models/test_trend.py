import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import nile
from support import assert_moments

import cusps
from cusps import terms, trend_filter
from cusps.models.trend.places import differences


def test_the_nile_drops_in_1899():
    data = nile.load_pandas().data
    fit = trend_filter(data.volume, data.year, order=0, seed=0)
    assert fit.change_probability(60).idxmax() == 1899
    assert list(fit.summary()) == ["mean", "sd", "lower", "upper", "ess", "r_hat"]
    assert fit.predict([1898.5]).to_numpy().tolist() == fit.predict([1898]).to_numpy().tolist()


@pytest.mark.parametrize("order", [0, 1, 2])
def test_differences_are_changes_of_the_derivative(order):
    x = np.array([0, 0.5, 2, 2.2, 3, 5, 9])
    np.testing.assert_allclose(differences(x, order) @ (x**order + 4), 0, atol=1e-10)
    grid = np.arange(0, 4, 0.5)
    bent = np.prod([grid - 2 + 0.5 * k for k in range(order)], axis=0) * (grid > 1.9)
    assert np.abs(differences(grid, order) @ bent).sum() == pytest.approx(max(order, 1))


@pytest.mark.parametrize("order", [0, 1, 2])
def test_uneven_x_and_gaps_give_the_stated_posterior(order):
    random = np.random.default_rng(0)
    x, y = np.cumsum(random.uniform(1, 5, 12)), 100 + 5 * random.normal(size=12)
    seen, shuffle = np.arange(12) != 4, random.permutation(12)
    fit = trend_filter(
        np.where(seen, y, np.nan)[shuffle], x[shuffle], order, noise=2, weight=3, seed=0
    )
    target = terms.Quadratic(offset=y, weight=seen / 4) + terms.L1(differences(x, order), weight=3)
    exact = cusps.sample(target, cusps.HMC(), draws=10_000, seed=0).posterior["x"].values
    assert_moments(
        fit.trace.posterior["trend"].values[:, :, 0], exact.mean((0, 1)), exact.var((0, 1))
    )


def test_dates_learned_smoothness_and_bands():
    days = pd.date_range("2024-01-01", periods=300)
    truth = 0.1 * np.abs(np.arange(300) - 120.0)
    fit = trend_filter(pd.Series(truth + np.random.default_rng(0).normal(size=300), days), seed=0)
    band = fit.predict()
    assert band.index.equals(days)
    assert ((band["lower"] < truth) & (truth < band["upper"])).mean() > 0.85
    assert float(fit.trace.posterior["noise"].mean()) == pytest.approx(1, abs=0.15)
    assert fit.predict(["2024-01-05"])["mean"].iloc[0] == pytest.approx(band["mean"].iloc[4])
    with pytest.raises(ValueError, match="missing y"):
        fit.predict(["2030-01-01"])


def test_one_failure_stops_no_other_series():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(40, 4)).cumsum(0) + random.normal(size=(40, 4)))
    table[3], table.loc[5:12, 1] = 0.0, np.nan
    with pytest.warns(cusps.ConvergenceWarning, match="1 of 4 series, such as '3'.*constant"):
        fit = trend_filter(table, seed=0)
    assert fit.verdicts["converged"].tolist() == [k != 3 for k in range(4)]
    assert not fit.converged
    assert np.isfinite(fit.predict().loc["1"]).all(axis=None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"order": 3}, "order must be"),
        ({"x": [1, 2, 2, 3, 4]}, "2.0 twice"),
        ({"x": [1, 2]}, "x has 2 values"),
        ({"x": list("abcde")}, "numbers or dates"),
        ({"y": [1.0, np.inf, 2, 4, 0]}, "infinite"),
        ({"y": [1.0, 2, 3, 4, 5]}, "exact polynomial"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        trend_filter(**{"y": [1.0, 3, 2, 5, 4]} | arguments)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_monotone_trend_is_the_free_one_where_that_is_monotone(sign):
    y, options = sign * np.array([0.0, 1.5, 0.7, 2.4, 2.0]), {"noise": 0.7, "weight": 1, "seed": 0}
    free = cusps.trend_filter(y, ess=100_000, **options).trace.posterior["trend"].values[:, :, 0]
    free = free[(sign * np.diff(free) >= 0).all(2)]
    word = "increasing" if sign > 0 else "decreasing"
    x = cusps.trend_filter(y, monotone=word, **options).trace.posterior["trend"].values[:, :, 0]
    assert (sign * np.diff(x)).min() >= 0
    assert_moments(x, free.mean(0), free.var(0), 0.02)


def test_a_monotone_trend_learns_its_noise():
    y = np.tanh(np.linspace(-4, 4, 60)) + 0.3 * np.random.default_rng(0).normal(size=60)
    fit = cusps.trend_filter(y, monotone="increasing", seed=0)
    assert fit.predict()["mean"].is_monotonic_increasing
    assert float(fit.trace.posterior["noise"].mean()) == pytest.approx(0.3, rel=0.25)
