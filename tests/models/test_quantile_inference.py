"""Quantile intervals on wild, heavy-tailed, heaped and weighted data. benchmarks/ has the grid."""

import numpy as np
import pandas as pd
import pytest
from coverage_grid import Cell
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.datasets import engel, fair
from support import ERRORS, slow

import cusps
from cusps import quantile_regression
from cusps.models.check_loss import CheckLoss

ENGEL = engel.load_pandas().data


@given(st.integers(0, 10**6), st.sampled_from([0.05, 0.5, 0.9]), st.booleans())
def test_the_minimiser_is_the_linear_programme_s(seed, tau, tied):
    random = np.random.default_rng(seed)
    X, weights = np.c_[np.ones(60), random.lognormal(size=(60, 2))], random.uniform(1, 3, 60)
    y = random.poisson(1, 60) * 1.0 if tied else X[:, 1] + random.standard_cauchy(60) ** 3
    e = y - X @ CheckLoss(X, y, weights, np.full(60, tau)).minimiser()
    dual = optimize.linprog(-y, A_eq=X.T, b_eq=[0] * 3, bounds=np.outer(weights, [tau - 1, tau]))
    assert weights @ (e * (tau - (e < 0))) == pytest.approx(-dual.fun, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize(("tau", "wild"), [(0.9, 999_999), (0.5, 1e15), (0.1, -1e9)])
def test_the_size_of_a_far_response_is_irrelevant(tau, wild):
    plain = quantile_regression("foodexp ~ income", ENGEL, tau, seed=0)
    furthest = (np.sign(wild) * (ENGEL.foodexp - plain.predict()["mean"])).idxmax()
    data = ENGEL.assign(foodexp=ENGEL.foodexp.mask(ENGEL.index == furthest, wild))
    moved = quantile_regression("foodexp ~ income", data, tau, seed=0)
    change = (moved.summary() - plain.summary())[["mean", "sd"]]
    assert (change.abs().max(axis=1) < 0.005 * plain.summary()["sd"]).all()


def test_responses_over_six_orders_of_size():
    """As animals' weights are. A posterior mean lies far from the minimiser here."""
    random = np.random.default_rng(0)
    x = random.uniform(2, 20, 80)
    y = np.exp(5 - 0.4 * x + 2.5 * random.normal(size=80))
    best = optimize.linprog(-y, A_eq=[np.ones(80), x], b_eq=[0, 0], bounds=(-0.75, 0.25))
    table = quantile_regression("y ~ x", {"x": x, "y": y}, 0.25, seed=0).summary()
    assert (np.abs(table["mean"] + best.eqlin.marginals) < 0.05 * table["sd"]).all()


@pytest.mark.parametrize("tables", [50, slow(600)])
@pytest.mark.parametrize(
    "cell",
    [slow(Cell("Cauchy", 0.95, 200)), Cell("t2", 0.5, 200, growing=True, cluster=4)],
    ids=str,
)
def test_intervals_cover_at_about_the_asymptotic_width(cell, tables):
    held, width = cell.score([cell.intervals(seed) for seed in range(tables)])
    assert (np.abs(held - 0.95) < ERRORS * (0.95 * 0.05 / tables) ** 0.5).all()
    assert 0.85 < width < 1.6


def test_few_rows_beyond_the_quantile_err_wide():
    cell = Cell("normal", 0.98, 100)
    fit = quantile_regression("y ~ x", cell.table(0), cell.tau, seed=0)
    assert "only 2 independent rows" in repr(fit)
    assert cell.score([cell.intervals(seed) for seed in range(9)])[1] > 1.3


def test_draws_across_tau_have_the_estimates_correlation():
    """Under constant noise it is (min(s, t) - s t) / sqrt(s (1 - s) t (1 - t))."""
    table, taus = Cell("normal", 0.5, 5000).table(0), [0.1, 0.5, 0.9]
    fit = quantile_regression("y ~ x", table, taus, ess=4000, seed=0)
    slopes = fit.trace.posterior["coefficients"].values[..., 1].reshape(-1, 3)
    np.testing.assert_allclose(np.corrcoef(slopes.T)[0], [1, 1 / 3, 1 / 9], atol=0.06)
    each = 0.3 / stats.norm.pdf(1.28155) / table.x.std() / 5000**0.5
    contrast = fit.contrast(0.9, 0.1).loc["x"]
    assert contrast["sd"] == pytest.approx(each * (2 - 2 / 9) ** 0.5, rel=0.15)
    assert contrast["mean"] == pytest.approx(np.mean(slopes[:, 2] - slopes[:, 0]))
    assert fit.slope_tests().loc["x", "p"] > 0.001
    with pytest.raises(ValueError, match="two of the fitted tau"):
        fit.contrast(0.9, 0.2)


def test_engel_s_slope_differs_across_quantiles():
    """quantreg's `anova` gives F = 15.6 on 2 degrees of freedom."""
    fit = quantile_regression("foodexp ~ income", ENGEL, [0.25, 0.5, 0.75], seed=0)
    assert fit.slope_tests().loc["income", "chi2"] == pytest.approx(2 * 15.6, rel=0.4)
    assert "Does each slope differ" in repr(fit)


def test_a_heap_of_zeros():
    fit = quantile_regression("affairs ~ age + educ", fair.load_pandas().data, 0.5, seed=0)
    table = fit.summary()
    assert ((table["lower"] < 0) & (table["upper"] > 0)).all()
    assert "heap of responses equal to 0 (68% of all)" in repr(fit)


def test_a_heap_at_a_top_code():
    data = Cell("normal", 0.5, 600).table(0).assign(y=lambda d: (d.y - 1.9 * d.x).clip(upper=1.5))
    fit = quantile_regression("y ~ x", data, 0.9, seed=0)
    table = fit.summary()
    assert ((table["lower"] < [1.5, 0]) & (table["upper"] > [1.5, 0])).all()
    assert "equal to 1.5" in repr(fit)


def test_weights_undo_a_sample_that_favours_large_responses():
    random = np.random.default_rng(0)
    people = Cell("normal", 0.5, 20_000).table(0)
    chance = np.where(people.y > 1 + 2 * people.x, 0.2, 0.04)
    sample = people.assign(w=1 / chance)[random.random(len(people)) < chance]
    table = quantile_regression("y ~ x", sample, weights="w", seed=0).summary()
    assert (np.abs(table["mean"] - [1, 2]) < ERRORS * table["sd"]).all()
    # The sandwich: J = E[x x' / chance] / 4 and H = E[x x'] / sqrt(2 pi), for each person.
    expected = (np.pi / 2 * np.mean(1 / chance) * np.array([4, 3]) / len(people)) ** 0.5
    np.testing.assert_allclose(table["sd"], expected, rtol=0.25)


def test_too_many_terms_to_tilt():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(4000, 70))).add_prefix("x")
    table = cusps.quantile_regression("y ~ .", data.assign(y=random.normal(size=4000)), seed=0)
    assert table.summary()["sd"].mean() == pytest.approx((np.pi / 2 / 4000) ** 0.5, rel=0.15)
