"""Formulas and data frames, tested on the design: no draw is needed to know that a row is right."""

import tracemalloc
import unicodedata
from datetime import date

import formulaic
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import cusps
from cusps.data.design import Design
from cusps.models.fit import make_trace
from cusps.models.sparse.fit import LassoFit

RANDOM = np.random.default_rng(0)
ROWS = 48
DATA = pd.DataFrame(
    {
        "y": RANDOM.lognormal(size=ROWS),
        "x": RANDOM.normal(size=ROWS),
        "z": RANDOM.uniform(1, 3, ROWS),
        "air flow": RANDOM.uniform(1, 3, ROWS),
        "lambda": RANDOM.uniform(1, 3, ROWS),
        "g": RANDOM.integers(1, 4, ROWS),
        "kind": RANDOM.choice(["a", "b (2)", "O'Neil"], ROWS),
        "code": RANDOM.choice(["1.1", "1.10", "01", "1"], ROWS),
        "size": pd.Categorical(RANDOM.choice(["S", "L"], ROWS), ["S", "M", "L"]),
        "flag": RANDOM.random(ROWS) < 0.5,
        "day": pd.Timestamp("2024") + pd.to_timedelta(RANDOM.integers(0, 9, ROWS) * 12, "h"),
        "born": RANDOM.choice(["1564-04-26", "1642-12-25", "1879-03-14"], ROWS),
    }
).set_axis(pd.Index([f"row {i}" for i in range(ROWS)], name="who"))
NUMBERS = "x", "z", "air flow", "`air flow`", "lambda", "(day - 19723)", "born / 1e4", "(x > 0)"
ONE_TO_ONE = "center({})", "scale({})", "np.tanh({})", "log(1 + abs({}))", "maximum({}, 0.5)"
TWO_TO_ONE = "({} * {})", "({} + {})", "where(kind == 'a', {}, {})"
BASES = "I({})", "poly({}, 2)", "bs({}, df=4)", "cr({}, df=3, constraints='center')"
WHOLE = "x", "kind", "size", "flag", "day", "born", "C(code)", "C(g + 0)", "C(z > 2)", "C(day)"
WHOLE += "C(kind, contr.sum)", "C(g, Treatment(2))", "C(floor(center(z)))", "I(day > '2024-01-03')"


def random_formula(random):
    def number(depth):
        if not depth:
            return f"(1.0 * {random.choice(NUMBERS)})"
        inner = number(depth - 1)
        # Half of the time the same expression stands twice, as in center(x) * center(x).
        other = inner if random.random() < 0.5 else number(depth - 1)
        return random.choice(ONE_TO_ONE + TWO_TO_ONE).format(inner, other)

    def factor():
        if random.random() < 0.5:
            return random.choice(WHOLE)
        basis = random.choice(BASES)
        return basis.format(number(random.integers(3)) + ("" if basis == "I({})" else " + z"))

    terms = [random.choice([":", "*", "/"]).join(factor() for _ in range(n)) for n in (1, 1, 2)]
    dot = " + . - code - air flow" if random.random() < 0.3 else ""
    return f"y ~ {random.choice(['', '0 + '])}{' + '.join(terms)}{dot}"


def fit_of(design, loss="gaussian"):
    """A fit with made-up draws."""
    draws = np.random.default_rng(0).normal(size=(1, 2, len(design.names)))
    attrs = {"loss": loss, "sigma": 2.0, "converged": 1, "ess": 2, "r_hat": 1, "sampler": "none"}
    attrs |= {"positive": "True"} if loss == "logistic" else {}
    trace = make_trace({"coefficients": (("term",), draws)}, {"term": design.names}, attrs)
    trace["mode"] = xr.Dataset({"coefficients": ("term", draws[0, 0])})
    return LassoFit(trace, design)


def reopened(fit, folder):
    fit.save(folder / "fit.nc")
    return cusps.load(folder / "fit.nc")


@pytest.mark.parametrize("seed", range(25))
def test_a_row_is_predicted_alike_alone_among_others_and_after_loading(seed, tmp_path):
    random = np.random.default_rng(seed)
    fit = fit_of(Design(formula := random_formula(random), DATA))
    loaded, expected = reopened(fit, tmp_path), fit.predict()
    assert expected.index.equals(DATA.index)
    some = DATA.iloc[random.choice(ROWS, 5), ::-1]
    for found in loaded.predict(), fit.predict(some), loaded.predict(some[:1]):
        pd.testing.assert_frame_equal(found, expected.loc[found.index], rtol=1e-9, obj=formula)
    alone = fit.predict(some.iloc[1].to_dict())
    np.testing.assert_allclose(alone, expected.loc[some.index[1:2]], rtol=1e-9, err_msg=formula)


def test_a_transform_that_stands_twice_keeps_its_state():
    design = Design("y ~ 0 + I(center(x) * center(x))", DATA)
    assert design.predictors({"x": 3.0})[0].item() == pytest.approx((3 - DATA.x.mean()) ** 2)


@pytest.mark.parametrize(
    "terms",
    [
        "(x + z + g)^2 - z:x",
        "x / (z + g) - 1",
        "z %in% x + 0",
        "x:z + g * z + {x + 1}",
        "2:x + log(`air flow`) + np.sqrt(air flow)",
        "C(size, contr.sum) * C(kind, contr.treatment(base='a'))",
    ],
)
def test_terms_expand_as_in_formulaic(terms):
    data = DATA.assign(size=DATA["size"].cat.remove_unused_categories())
    expected = formulaic.model_matrix(terms.replace("(air flow)", "(`air flow`)"), data)
    design = Design(f"y ~ {terms}", DATA)
    assert design.names == list(expected.columns)
    np.testing.assert_array_equal(design.X, expected)


NAMES = [1, 0, "2019", "1e3", "class", "None", "C", "log", "np", "µg", "x²", "आय", "°C", "a~b"]
NAMES += ["a:b", "it's", "_0", "_dot", "a`b", ".", unicodedata.normalize("NFD", "âge")]


def test_any_name_works(tmp_path):
    values = RANDOM.uniform(1, 2, (ROWS, len(NAMES)))
    data = pd.DataFrame(values, columns=NAMES).assign(y=DATA.y.to_numpy())
    design = reopened(fit_of(Design("y ~ .", data)), tmp_path).design
    assert design.names == ["Intercept", *map(str, NAMES)]
    np.testing.assert_array_equal(design.predictors(data)[0][:, 1:], values)
    for name, column in zip(NAMES, values.T, strict=True):
        if name != "a`b":
            bare = name in NAMES[4:13] + NAMES[-5:-3] + NAMES[-1:]
            typed = name if bare else f"`{name}`"
            design = Design(f"{typed} ~ 0 + log({typed}) + C(y > 1)", data)
            np.testing.assert_array_equal([design.y, design.X[:, 0]], [column, np.log(column)])


def test_names_and_levels_match_in_either_unicode_form():
    one, other = (unicodedata.normalize(form, "été") for form in ("NFC", "NFD"))
    design = Design(f"y ~ {one}", {"y": [1, 2, 3], other: ["a", one, other]})
    assert design.X[:, 1:].tolist() == [[0], [1], [1]]
    assert design.predictors({one: other})[0].tolist() == [[1, 1]]


@pytest.mark.parametrize("terms", [". - my id", "log(z) + .", ". - x + x:z", ". + log(w)"])
def test_a_dot_means_the_same_after_loading(terms, tmp_path):
    data = DATA[["x", "y", "z"]].assign(**{"my id": DATA.g, "w": DATA.g})
    fit = fit_of(Design(f"y ~ {terms}", data, {"counts": "w"}))
    assert "w" not in fit.design.names
    pd.testing.assert_frame_equal(reopened(fit, tmp_path).predict(data), fit.predict())


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 7, 2]),
        pd.Index(["b", "a", None], name=3),
        pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", name="day"),
        pd.period_range("1600Q1", periods=3, freq="Q"),
        pd.MultiIndex.from_arrays([["u", "u", "v"], [0.5, 1.5, 0.5]], names=["firm", None]),
    ],
)
def test_predictions_keep_the_index_of_the_complete_rows(index, tmp_path):
    with pytest.warns(cusps.DataWarning, match="Dropped 1 of 3"):
        fit = fit_of(Design("y ~ x", pd.DataFrame({"y": [None, 1, 2], "x": [1, 2, 4]}, index)))
    for opened in fit, reopened(fit, tmp_path):
        found = opened.predict().index
        pd.testing.assert_frame_equal(found.to_frame(False), index[1:].to_frame(False))


@pytest.mark.parametrize("name", ["Unnamed: 0", "Unnamed: 0.1", "...1", ""])
@pytest.mark.parametrize("labels", [range(ROWS), DATA.index, RANDOM.permutation(900)[:ROWS]])
def test_row_names_are_no_predictor(name, labels):
    data = DATA[["x", "y"]].assign(**{name: labels})[[name, "x", "y"]]
    assert Design("y ~ .", data).names == ["Intercept", "x"]


def test_a_first_column_named_x_is_judged_by_its_values():
    data = pd.DataFrame({"X": range(1, 6), "z": DATA.z[:5].to_numpy(), "y": [3, 1, 4, 1, 5]})
    with pytest.warns(cusps.DataWarning, match="Left 'X' out"):
        assert "X" not in Design("y ~ .", data).names
    with pytest.warns(cusps.DataWarning, match="may number the rows"):
        assert "X" in Design("y ~ .", data.drop(2)).names
    assert "X" in Design("y ~ . + X", data).names
    assert "X" in Design("y ~ .", data[::-1]).names
    assert "X" in Design("y ~ .", data[["X", "y"]]).names


DAYS = pd.Series(pd.to_datetime(["1970-01-14", "1970-02-01", "1969-12-31"]))


@pytest.mark.parametrize(
    "days",
    [
        DAYS,
        DAYS.dt.date,
        DAYS.astype(str),
        DAYS.dt.strftime("%d.%m.%Y"),
        DAYS.dt.to_period("D"),
        DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DAYS.astype("date32[pyarrow]"),
    ],
)
def test_dates_are_days(days):
    design = Design("y ~ 0 + day", {"y": [1, 2, 3], "day": days})
    assert design.X[:, 0].tolist() == [13, 31, -1]
    assert not design.is_category("day")
    assert design.predictors({"day": days[:1]})[0].item() == 13
    assert design.predictors({"day": "1971-01-01 12:00"})[0].item() == 365.5
    with pytest.raises(ValueError, match="must hold dates, not 1971"):
        design.predictors({"day": 1971})


def test_early_dates_and_spans_of_time():
    data = DATA.assign(wait=DATA.day - DATA.day.min())
    design = Design("y ~ 0 + born + wait + I(day - born) + I(born < '1600')", data)
    born = np.array([(date.fromisoformat(day) - date(1970, 1, 1)).days for day in DATA.born])
    wait = data.wait.dt.total_seconds() / 86400
    expected = [born, wait, 19723 + wait - born, DATA.born == "1564-04-26"]
    np.testing.assert_array_equal(design.X.T, expected)


@pytest.mark.parametrize("levels", [["May", "June"], ["2009-10", "2010-11"], ["Q1", "now"]])
def test_not_every_word_of_time_is_a_date(levels):
    assert Design("y ~ g", {"y": [1, 2], "g": levels}).is_category("g")


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["a", "b", "c", "7"], 7.0),
        (["01", "02", "10", "07"], 7),
        ([1, 2, 3, 7], "7"),
        ([1.5, 2, 3, 7], pd.Categorical([7])),
        (pd.Categorical([1, 2, 3, 7]), 7.0),
        (pd.cut([1, 1, 1, 7], 2), pd.cut([1, 7], 2)[1:]),
        (["FALSE", "FALSE", "no", "TRUE"], True),
        ([2**60, 2**60 + 1, 2**60 + 2, 2**60 + 3], 2**60 + 3),
        (pd.date_range("2024-01-01 12:00", periods=4, freq="12h"), pd.Timestamp("2024-01-03")),
    ],
)
def test_a_level_is_known_in_any_type(fitted, new):
    design = Design("y ~ C(g)", {"y": [1, 2, 3, 4], "g": fitted})
    assert len(design.names) == len(set(fitted))
    np.testing.assert_array_equal(design.predictors({"g": new})[0], design.X[3:])


def test_new_rows_may_be_few_incomplete_or_a_series():
    design = Design("y ~ x + flag + kind + day + C(g)", DATA)
    new = DATA[:3].astype(object)
    new.loc["row 0", ["flag", "g", "day"]], new.loc["row 1", "kind"] = None, " "
    X = design.predictors(new)[0]
    assert np.isnan(X[:2]).all()
    np.testing.assert_array_equal([X[2], *design.predictors(DATA.iloc[2])[0]], design.X[[2, 2]])
    assert design.predictors(DATA[:0])[0].shape == (0, len(design.names))


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("C(g + 0)", {"g": 9}, r"C\(g \+ 0\) has the category 9"),
        ("x:C(floor(z))", {"x": 1, "z": 3.5}, "category 3"),
        ("C(log(g))", {"g": -1}, "category nan"),
        ("C(z > 0)", {"z": -1}, "category False"),
        ("I(kind == 'a')", {"kind": "c"}, "category 'c'"),
        ("C(g, levels=[1, 2, 3, 4])", {"g": 4}, "category 4"),
        ("C(code)", {"code": "001"}, "category '001'"),
        ("C(code)", {"code": 1.1}, "could be any of the categories"),
        ("x", {"x": "few"}, "must hold numbers, not 'few'"),
        ("x", {"x": pd.Timestamp("2024")}, "must hold numbers"),
    ],
)
def test_nothing_unseen_passes(term, new, message):
    with pytest.raises(ValueError, match=message):
        Design(f"y ~ {term}", DATA).predictors(new)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ C(g, levels=[1, 2])", "value 3, which is not among its levels"),
        ("y ~ C(sqrt(x))", "value nan"),
        ("y ~ x + z - zz", "no column 'zz'"),
        ("y^2 ~ x", r"write I\(y\*\*2\)"),
        ("y ~ log(.)", "inside a function"),
        ("y ~ log(z, x)", "takes 1 argument"),
        ("y ~ x + 2019", "backticks"),
        ("y ~ x + Intercept", "names both a term and a column"),
        ("y ~ log(z) + `log(z)`", "both a column and an expression"),
        ("y ~ x + typo", "'2024-02-30'.*write C"),
        ("y ~ x + nothing", "'nothing' is empty"),
        ("y ~ stop", "differ only in"),
        ("y ~ x | z", "only in a group effect"),
        ("y ~ x +", "cannot read the formula"),
        ("y ~ I(9**9**9 * x)", "cannot compute"),
    ],
)
def test_slips_are_named(formula, message):
    typo = ["2024-02-30", *["2024-02-28", "2024-02-29"] * ROWS][:ROWS]
    more = {"Intercept": DATA.z, "log(z)": DATA.x, "nothing": None, "stop": ["a", "a."] * 24}
    with pytest.raises(ValueError, match=message):
        Design(formula, DATA.assign(typo=typo, **more))


def test_labels_of_clusters_are_codes():
    table = Design("y ~ x", DATA, {"clusters": "code", "counts": "g"}).table
    assert table["(clusters)"].nunique() == 4
    assert table["(counts)"].tolist() == DATA.g.tolist()


@pytest.mark.parametrize(
    ("response", "slope"),
    [
        ("y", 1),
        ("log(y)", 1 / DATA.y),
        ("np.sqrt(y)", 0.5 / DATA.y**0.5),
        ("I(y / 1000)", 1e-3),
        ("scale(y)", 1 / DATA.y.std()),
        ("center(log10(y))", 1 / DATA.y / np.log(10)),
        ("log(y / z)", 1 / DATA.y),
        ("I(x * y)", DATA.x),
        ("I(-1 / abs(y))", DATA.y**-2),
        ("where(y > 1, log(y), y - 1)", 1 / np.maximum(DATA.y, 1)),
        ("log(y / (y + z))", 1 / DATA.y - 1 / (DATA.y + DATA.z)),
    ],
)
def test_the_jacobian_of_a_response(response, slope):
    found = Design(f"{response} ~ x", DATA).log_jacobian
    np.testing.assert_allclose(found, np.log(np.abs(slope)) + np.zeros(ROWS), atol=1e-12)


@pytest.mark.parametrize(
    "response", ["abs(x)", "I(x**2)", "floor(y)", "I(y > 1)", "maximum(y, 1)", "sqrt(g - 1)"]
)
def test_a_response_without_a_jacobian_is_named(response):
    with pytest.raises(ValueError, match="no smooth one-to-one function"):
        fit_of(Design(f"{response} ~ z", DATA)).log_likelihood()


def test_the_log_likelihood_is_of_the_datas_own_response():
    fit = fit_of(Design("log(y) ~ x", DATA))
    centre = fit.design.X @ fit.trace.posterior["coefficients"].values[0, 0]
    expected = stats.lognorm.logpdf(DATA.y, 2.0, scale=np.exp(centre))
    np.testing.assert_allclose(fit.log_likelihood().log_likelihood["y"][0, 0], expected)
    classes = fit_of(Design("I(y > 1) ~ x", DATA), "logistic")
    assert classes.log_likelihood().log_likelihood["y"].max() < 0
    weighted = Design("log(y) ~ x", DATA, {"weights": DATA.g})
    weights = DATA.g / DATA.g[DATA.g > 0].mean()
    expected = stats.lognorm.logpdf(
        DATA.y, 2 / np.where(weights, weights, 1) ** 0.5, scale=np.exp(centre)
    )
    found = fit_of(weighted).log_likelihood().log_likelihood["y"][0, 0]
    np.testing.assert_allclose(found, expected * (weights > 0))
    plain, found = (
        fit_of(design, "huber").log_likelihood().log_likelihood["y"][0, 0]
        for design in (fit.design, weighted)
    )
    np.testing.assert_allclose(found, weights * plain)


def test_remarks_and_a_problem_are_shown(monkeypatch):
    fit = fit_of(Design("y ~ x", DATA))
    monkeypatch.setattr(LassoFit, "remarks", ["One.", "Two."])
    fit.trace.attrs["problem"] = "Three."
    assert repr(fit).endswith("\n\nOne.\n\nTwo.\n\nConverged: ESS 2, R-hat 1.000 (none). Three.")


@pytest.mark.parametrize(
    "terms",
    ["a:b", "a * b", "C(x0 * 1)", "bs(x0, df=100000)", "poly(x0, 2000):a", "(. - a - b)^3"],
)
def test_too_large_a_design_is_refused_before_it_is_built(terms):
    data = pd.DataFrame(RANDOM.normal(size=(4000, 100))).add_prefix("x")
    levels = [f"level {i % 2000}" for i in range(4000)]
    data = data.assign(y=0.0, a=levels, b=levels)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"too large|over 2,000"):
        Design(f"y ~ {terms}", data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5e8


def test_a_file_has_as_many_variables_for_many_columns_as_for_few():
    """netCDF's time is quadratic in its variables, so this is what keeps saving linear."""
    wide = pd.DataFrame(RANDOM.normal(size=(4, 300))).add_prefix("x").assign(y=1.0, g=list("abab"))
    few, many = (fit_of(Design(f, wide)).trace["constant_data"] for f in ("y ~ g", "y ~ ."))
    assert list(few.variables) == list(many.variables)
