import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from statsmodels.datasets import co2, nile
from support import assert_moments

import cusps
from cusps import terms, trend_filter
from cusps.models.trend.places import differences


def test_the_nile_drops_in_1899():
    data = nile.load_pandas().data
    fit = trend_filter(data.volume, data.year, order=0, seed=0)
    assert fit.change_probability(60).idxmax() == 1899
    chances = fit.change_probability(100)
    assert (
        chances.loc[1896:1902].sum() > 0.9 > 0.15 > chances.drop(chances.loc[1896:1902].index).sum()
    )
    assert fit.changes().index.tolist() == [1899]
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
        fit.predict(["2023-01-01"])
    ahead = fit.predict(fit.ahead(30), observation=True)
    assert ahead.index[0] == days[-1] + pd.Timedelta(days=1)
    assert ahead["mean"].iloc[-1] == pytest.approx(20.9, abs=1)
    assert 3.7 < (ahead.upper - ahead.lower).iloc[0] < (ahead.upper - ahead.lower).iloc[-1]
    (change,) = fit.changes().itertuples()
    assert (change.of, change.earliest <= days[120] <= change.latest) == ("slope", True)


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
        ({"x": [1, 2, 2, 3, 3]}, "needs 4 values, and there are 3"),
        ({"period": 1}, "counts steps of 1"),
        ({"period": 2, "weight": 1}, "do not go with weight"),
        ({"regressors": [1, 0]}, "a row for each"),
        ({"regressors": [1, 0, np.nan, 0, 1]}, "a number in every row"),
        ({"regressors": {"open": [1] * 5}}, "'open' is constant"),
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


@pytest.mark.slow
def test_a_long_monotone_trend_has_the_noise_that_the_constraint_leaves():
    truth = np.sin(np.linspace(0, 4, 1200))
    y = truth + 0.1 * np.random.default_rng(0).normal(size=truth.size)
    fit = cusps.trend_filter(y, order=0, monotone="increasing", ess=100, seed=0)
    left = y - optimize.isotonic_regression(y).x
    assert float(fit.trace.posterior["noise"].mean()) == pytest.approx(left.std(), rel=0.05)
    assert fit.predict(np.arange(1300))["mean"].round(9).is_monotonic_increasing


def test_a_monotone_trend_learns_its_noise():
    y = np.tanh(np.linspace(-4, 4, 60)) + 0.3 * np.random.default_rng(0).normal(size=60)
    fit = cusps.trend_filter(y, monotone="increasing", seed=0)
    assert fit.predict()["mean"].is_monotonic_increasing
    assert float(fit.trace.posterior["noise"].mean()) == pytest.approx(0.3, rel=0.25)


def test_steps_wild_points_and_no_change():
    random, step = np.random.default_rng(0), 3.0 * (np.arange(100) >= 50)
    truths = {"step": step, "wild": step, "large": 300 * step, "flat": 0 * step}
    table = pd.DataFrame(truths) + random.normal(size=(100, 1))
    table.loc[[20, 70], "wild"] += [30, -1e9]
    fit = trend_filter(table, order=0, seed=0)
    changes, trends = fit.changes(), fit.summary()["mean"]
    assert changes.index.get_level_values("series").tolist() == ["step", "wild", "large"]
    assert ((changes.earliest <= 50) & (changes.latest >= 50) & (changes.probability > 0.9)).all()
    assert fit.outliers().index.tolist() == [("wild", 20), ("wild", 70)]
    np.testing.assert_allclose(trends["wild"], trends["step"], atol=0.15)
    low, high = fit.trace.posterior["noise"].quantile([0.025, 0.975], ["chain", "draw"])
    assert ((low < 1) & (high > 1)).all()
    marks = [line.get_label() for line in fit.plot().axes[1].lines[2:]]
    assert marks == ["change", "outlier, off the scale", "outlier, off the scale"]


def test_a_season_is_named_and_then_forecast_beside_a_regressor(tmp_path):
    y = co2.load_pandas().data.co2.resample("ME").mean()[-96:]
    promoted = pd.DataFrame({"promoted": np.arange(96) % 17 == 3}, y.index)
    y += 2 * promoted.promoted
    with pytest.warns(cusps.ConvergenceWarning):
        assert "give period=12." in trend_filter(y[:84], warmup=0, draws=1).verdict
    trend_filter(y[:84], period=12, regressors=promoted[:84], ess=200, seed=0).save(tmp_path / "f")
    fit = cusps.load(tmp_path / "f")
    assert "period=" not in fit.verdict
    assert fit.effects()["mean"].item() == pytest.approx(2, abs=0.4)
    parts = fit.components().xs("mean", axis=1, level=1)
    assert list(parts) == ["trend", "season 12", "regressors"]
    np.testing.assert_allclose(parts.sum(axis=1), fit.predict()["mean"])
    assert fit.ahead(12).equals(y.index[84:])
    ahead = fit.predict(y.index[84:], regressors=promoted[84:], observation=True)
    assert y[84:].between(ahead.lower, ahead.upper).all()
    assert np.abs(ahead["mean"] - y[84:]).max() < 1
    assert len(fit.figures()[1][1].axes) == 3
    with pytest.raises(ValueError, match="needs regressors"):
        fit.predict(y.index[84:])


@pytest.mark.parametrize("weight", [None, 2.0])
def test_repeated_x_are_replicates(weight):
    random = np.random.default_rng(0)
    x = random.permutation(np.arange(6.0).repeat(50))
    y = np.cos(2 * x) + random.normal(size=x.size)
    fit = trend_filter(y, x, order=0, weight=weight, seed=0)
    np.testing.assert_allclose(fit.summary()["mean"], pd.Series(y).groupby(x).mean(), atol=0.1)
    np.testing.assert_allclose(fit.summary()["sd"], 50**-0.5, rtol=0.3)
    assert float(fit.trace.posterior["noise"].mean()) == pytest.approx(1, abs=0.1)
    assert (np.diff(fit.predict([5, 6, 9]).eval("upper - lower")) > 0).all()


def test_counts_that_are_mostly_zero_are_fitted_and_explained():
    y = np.random.default_rng(0).poisson(0.2, 100)
    fit = trend_filter(y, order=0, seed=0)
    assert "one value in over half" in fit.verdict
    assert fit.predict()["mean"].mean() == pytest.approx(y.mean(), abs=0.05)


def test_a_slope_far_steeper_than_the_noise_is_left_whole():
    y = 1e4 * np.arange(100) + np.random.default_rng(0).normal(size=100)
    fit = trend_filter(y, seed=0)
    np.testing.assert_allclose(fit.predict()["mean"], 1e4 * np.arange(100), atol=0.6)
    assert fit.outliers().empty
