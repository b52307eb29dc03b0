import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet
from statsmodels.datasets import stackloss
from support import assert_moments, grid_moments

from cusps import DataWarning, lasso

DIABETES = load_diabetes(as_frame=True).frame  # Its columns have unit length.
# Read from Figure 2 of Park and Casella, "The Bayesian Lasso", from 10,000 draws.
PUBLISHED = [
    [-111.8, -334.2, 393.4, 180.4, -579.2, -274.5, -381.4, -129.3, 332.3, -51.1],
    [-3.9, -214.7, 522.4, 307.6, -173.3, -1.6, -152.2, 90.5, 523.3, 62.6],
    [104.0, -94.2, 654.1, 437.0, 128.7, 341.7, 69.8, 349.8, 732.7, 188.9],
]


def test_park_and_casellas_medians_and_intervals():
    fit = lasso("target ~ .", DIABETES, 0.237, ess=50_000, seed=0)
    draws = fit.trace.posterior["coefficients"].values[..., 1:]
    gaps = np.abs(np.quantile(draws, [0.025, 0.5, 0.975], axis=(0, 1)) - PUBLISHED) / draws.std(
        (0, 1)
    )
    assert (gaps < [[0.15], [0.07], [0.15]]).all()
    assert fit.summary()["mean"]["Intercept"] == pytest.approx(DIABETES.target.mean(), abs=0.1)


def test_park_and_casellas_lambda():
    penalty = lasso("target ~ .", DIABETES, ess=20_000, seed=0).trace.posterior["penalty"]
    np.testing.assert_allclose(
        penalty.quantile([0.025, 0.5, 0.975]), [0.139, 0.279, 0.486], rtol=0.04
    )


@pytest.mark.parametrize("ridge", [0.0, 0.05])
def test_the_mode_is_scikit_learns(ridge):
    fit = lasso("target ~ .", DIABETES, 1.5, ridge=ridge, seed=0)
    l1, l2 = 1.5 * float(fit.trace.posterior["sigma"].median()), ridge * 1.5**2
    peer = ElasticNet(alpha=(l1 + l2) / 442, l1_ratio=l1 / (l1 + l2), tol=1e-10)
    expected = peer.fit(DIABETES.iloc[:, :10], DIABETES.target).coef_
    mode = fit.summary()["mode"][1:]
    np.testing.assert_allclose(mode, expected, atol=0.1)
    assert 0 < (mode == 0).sum() == (expected == 0).sum()


@pytest.mark.parametrize(
    ("loss", "formula"),
    [("logistic", lambda r: np.logaddexp(0, -r)), ("hinge", lambda r: np.maximum(0, 1 - r))],
)
def test_classifiers_match_quadrature(loss, formula):
    random = np.random.default_rng(0)
    x = random.normal(size=60)
    sign, x = np.sign(x + random.logistic(size=60)), x - x.mean()
    fit = lasso(
        "y ~ x", {"x": x, "y": np.where(sign > 0, "yes", "no")}, 0.3, loss=loss, ess=5000, seed=0
    )

    def potential(b):
        return formula(sign * (b[:, :1] + b[:, 1:] * x)).sum(1) + 0.3 * np.linalg.norm(x) * abs(
            b[:, 1]
        )

    axis = np.linspace(-3, 4, 281)
    assert_moments(fit.trace.posterior["coefficients"].values, *grid_moments(potential, axis, axis))
    points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    assert potential(fit.summary()["mode"].to_numpy()[None]) <= potential(points).min() + 1e-3
    assert "yes" in fit.title
    assert fit.predict({"x": [3.0]})["mean"][0] > 0.5


@pytest.mark.parametrize("loss", ["laplace", "huber"])
def test_robust_losses_ignore_outliers(loss):
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    y = 1e4 + 2 * x + 0.3 * random.normal(size=200) + 50 * (x > 1.8)
    table = lasso("y ~ x", {"x": x, "y": y}, loss=loss, seed=0).summary()
    np.testing.assert_allclose(table["mean"], [1e4, 2], atol=0.35)
    assert lasso("y ~ x", {"x": x, "y": y}, seed=0).summary()["mean"]["x"] > 4


def test_a_group_leaves_the_mode_whole():
    random = np.random.default_rng(0)
    data = pd.DataFrame({name: random.choice(list("abcd"), 300) for name in ("real", "idle")})
    data["y"] = 3.0 * (data.real == "b") + random.normal(size=300)
    mode = lasso("y ~ real + idle", data, 2.5, groups=True, seed=0).summary()["mode"]
    assert (mode.filter(like="idle") == 0).all()
    assert (mode.filter(like="real") != 0).all()


@pytest.mark.slow
def test_many_more_columns_than_rows():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(60, 200))).add_prefix("x")
    data["y"] = 3 * data.iloc[:, :3].sum(axis=1) + random.normal(size=60)
    fit = lasso("y ~ .", data, seed=0)
    assert fit.trace.attrs["sampler"] == "Gibbs"
    for name in "mean", "mode":
        assert set(fit.summary()[name][1:].abs().nlargest(3).index) == {"x0", "x1", "x2"}


@pytest.mark.parametrize("loss", ["laplace", "huber"])
def test_the_size_of_a_wild_response_is_irrelevant(loss):
    def fit(wild):
        data = DIABETES.assign(target=DIABETES.target.mask(DIABETES.index == 0, wild))
        return lasso("target ~ bmi + bp", data, loss=loss, ess=4000, seed=0)

    plain = fit(300).summary()
    for wild in 1e4, 1e12:
        table = (moved := fit(wild)).summary()
        assert (np.abs(table["mean"] - plain["mean"]) < 0.15 * plain["sd"]).all()
        np.testing.assert_allclose(table["sd"], plain["sd"], rtol=0.08)
        assert "Wild responses: 1." in repr(moved)


def test_the_published_stackloss_laplace_posterior():
    fit = lasso("STACKLOSS ~ .", stackloss.load_pandas().data, 0, loss="laplace", ess=10**4, seed=0)
    table, sd = fit.summary(), np.array([8.8186, 0.13085, 0.33480, 0.12214])
    assert (np.abs(table["mean"] - [-38.777, 0.83686, 0.74445, -0.11665]) < 0.1 * sd).all()
    np.testing.assert_allclose(table["sd"], sd, rtol=0.07)
    assert 2**0.5 * fit.trace.posterior["sigma"].mean() == pytest.approx(3.488, abs=0.1)


def test_a_constant_column_is_dropped_and_named():
    with pytest.warns(DataWarning, match="constant columns.*: site"):
        table = lasso("target ~ bmi + site", DIABETES.assign(site=7.0), seed=0).summary()
    assert table["mean"]["site"] == 0
    assert table["mean"]["Intercept"] == pytest.approx(DIABETES.target.mean(), abs=0.5)
