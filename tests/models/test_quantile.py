import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import engel

from cusps import DataWarning, load, quantile_regression


def line(rows=200, seed=0, growing=False):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 2, rows) if growing else random.normal(size=rows)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + (0.5 + growing * x) * random.normal(size=rows)})


def fit(formula, data, tau=0.5, **options):
    return quantile_regression(formula, data, tau, **{"seed": 0, "ess": 4000} | options)


def assert_alike(first, second, sd=0.1):
    assert (np.abs(first["mean"].values - second["mean"].values) < 0.15 * first["sd"]).all()
    np.testing.assert_allclose(first["sd"], second["sd"], rtol=sd)


def test_engel_matches_quantreg():
    taus = [0.1, 0.25, 0.5, 0.75, 0.9]
    table = fit("foodexp ~ income", engel.load_pandas().data, taus).summary()
    published = [[110.142, 95.484, 81.482, 62.397, 67.351], [0.402, 0.474, 0.560, 0.644, 0.686]]
    assert list(table) == ["mean", "sd", "lower", "upper", "ess", "r_hat"]
    assert table.index.names == ["tau", "term"]
    assert (np.abs(table["mean"] - np.transpose(published).ravel()) < 0.05 * table["sd"]).all()


def test_predict_gives_the_quantile():
    data = line(2000)
    assert (data.y < fit("y ~ x", data, 0.9).predict(data)["mean"]).mean() == pytest.approx(
        0.9, abs=0.01
    )


def test_negating_y_mirrors_the_fit():
    upper, lower = fit("y ~ x", line(), 0.9).summary(), fit("I(-y) ~ x", line(), 0.1).summary()
    assert_alike(upper, lower.assign(mean=-lower["mean"]))


def test_quantiles_do_not_cross_far_outside_few_rows():
    predicted = fit("y ~ x", line(30), [0.75, 0.25, 0.5]).predict({"x": [-100, 0, 100]})
    assert list(predicted["mean"]) == [0.25, 0.5, 0.75]
    for name in "mean", "lower", "upper":
        assert (np.diff(predicted[name], axis=1) >= 0).all()


DATA = line().assign(
    zero=0.0,
    twice=lambda d: 2 * d.x,
    **{f"d{k}": 1.0 * (np.arange(200) % 7 == k) for k in range(7)},
)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"tau": 0}, "tau must be"),
        ("y ~ x", {"tau": 1}, "tau must be"),
        ("y ~ x", {"tau": [0.5, 90]}, "tau must be"),
        ("y ~ x", {"tau": 0.999}, "beyond the outermost"),
        ("y ~ x + d0 + d1 + d2 + d3 + d4 + d5 + d6", {}, ": Intercept, d0, d1, d2, d3, d4, d5, d6"),
        ("y ~ x + twice", {}, ": x, twice"),
        ("y ~ x + zero", {}, ": zero"),
        ("zero ~ x", {}, "constant"),
        ("twice ~ x", {}, "exact linear"),
        ("y ~ x", {"weights": "x"}, "must not be negative"),
        ("y ~ x", {"clusters": "d0"}, "2 clusters are too few"),
        ("y ~ X", {}, "Did you mean 'x'"),
        ("log(y) ~ x", {}, r"log\(y\) is not a finite number"),
        ("y ~ I(x^2)", {}, "power"),
        ("y ~ x", {"sed": 1}, "unknown option 'sed'"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(formula, DATA, **options)


def test_a_penalty_identifies_repeated_columns_and_shrinks():
    with pytest.warns(DataWarning, match="constant columns.*zero"):
        table = fit("y ~ x + twice + zero + d1", DATA, penalty=0.5).summary()
    assert table["mean"]["x"] + 2 * table["mean"]["twice"] == pytest.approx(2, abs=0.2)
    assert table["sd"]["x"] > 0.3


def test_mostly_zeros_give_a_finite_answer():
    result = fit("y ~ x", line().assign(y=lambda d: d.y.abs() * (d.index % 10 == 0)))
    assert result.summary()["mean"].abs().max() < 0.02
    assert result.summary()["sd"].min() > 1e-4


def test_counts_stand_for_rows():
    data = line().assign(w=np.arange(200) % 3)
    assert_alike(
        fit("y ~ .", data, counts="w").summary(),
        fit("y ~ x", data.loc[data.index.repeat(data.w)]).summary(),
    )


def test_the_scale_of_weights_does_not_matter():
    data = line().assign(w=np.random.default_rng(1).lognormal(size=200))
    first, *others = (
        fit("y ~ x", data, weights=k * data.w).summary() for k in (1, 1 / data.w.sum(), 1e4)
    )
    for other in others:
        np.testing.assert_allclose(other.iloc[:, :2], first.iloc[:, :2], rtol=1e-6)
    assert (first["sd"] > fit("y ~ x", data).summary()["sd"]).all()


def test_repeated_rows_named_as_clusters_change_little():
    data = line().assign(id=[f"person {i}" for i in range(200)])
    repeated = fit("y ~ x", data.loc[data.index.repeat(10)], clusters="id")
    assert_alike(fit("y ~ x", data).summary(), repeated.summary())


def test_missing_values():
    data = line().set_axis(range(1000, 1200)).assign(unused=np.nan)
    holed = data.assign(x=data.x.where(data.index % 50 > 0))
    with pytest.warns(DataWarning, match="Dropped 4 of 200 rows for missing values in x"):
        result = fit("y ~ x", holed)
    pd.testing.assert_frame_equal(
        result.summary(), fit("y ~ x", holed[["x", "y"]].dropna()).summary()
    )
    assert result.predict(holed)["mean"].isna().equals(holed.x.isna())


def test_new_rows_with_splines_and_categories():
    data = line().assign(group=list("abcd") * 50, code=np.arange(200) % 3)
    result = fit("y ~ bs(x, df=4) + group + C(code)", data)
    one = data.iloc[[7], ::-1]
    pd.testing.assert_frame_equal(result.predict(one), result.predict(data).iloc[[7]])
    for column, value in ("group", "e"), ("code", 9):
        with pytest.raises(ValueError, match=f"category {value!r}"):
            result.predict(one.assign(**{column: value}))


def test_rescaling_rescales_the_answer():
    data = line().assign(z=np.random.default_rng(1).normal(size=200), t=np.arange(200) % 9.0)
    scaled = data.assign(x=1e-6 * data.x, z=1e6 * data.z, t=2000 + data.t, y=1000 * data.y)
    plain, other = fit("y ~ x + z + t", data), fit("y ~ x + z + t", scaled)
    assert_alike(plain.summary()[1:], other.summary()[1:].mul([1e-9, 1e3, 1e-3], axis=0))
    np.testing.assert_allclose(other.predict(scaled) / 1000, plain.predict(data), atol=0.03)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,5", "3", "4"], "looks like numbers"),
        (["1", "2", "3", "?"], "holds '\\?'"),
        (list("aAbb"), "only in case"),
    ],
)
def test_numbers_never_become_a_category_silently(values, message):
    with pytest.raises(ValueError, match=message):
        fit("y ~ z", line().assign(z=values * 50))


def test_names_with_dots_and_spaces():
    data = line().set_axis(["air flow", "stack.loss"], axis=1)
    awkward = fit("I(2 * stack.loss) ~ air flow", data).summary()
    np.testing.assert_allclose(awkward, fit("I(2 * y) ~ x", line()).summary())


@pytest.mark.parametrize("term", ["x^2", "x ** 2", "log(x)^3", "x.1^2"])
def test_a_bare_power_is_not_dropped_in_silence(term):
    table = {name: np.arange(1.0, 30) ** i for i, name in enumerate(["y", "x", "x.1"], 1)}
    with pytest.raises(ValueError, match=r"For a power, write I\("):
        quantile_regression(f"y ~ x + {term}", table)


def test_curves_against_one_of_several_predictors(tmp_path):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 200))
    table = {"y": x + 3 * z + noise, "x": x, "z": z, "g": np.repeat(["a", "b"], [50, 150])}
    fit = quantile_regression("y ~ (x + z)^2 + g + I(x**2)", table, seed=0)
    start = fit.predict({"x": x.min(), "z": np.median(z), "g": "b"})
    assert fit.plot("x").axes[0].lines[1].get_ydata()[0] == pytest.approx(start["mean"].item())
    with pytest.raises(ValueError, match="numeric predictors"):
        fit.plot("g")
    fit.trace.attrs["formula"] += " + x^2"  # as an earlier release may have saved it
    fit.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc").predict().equals(fit.predict())
