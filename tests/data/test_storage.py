import gzip
from functools import cache
from pathlib import Path

import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import stats

import cusps
from cusps.data.packing import store_table
from cusps.models.trend.places import positions_of

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RANDOM.normal(size=90), "cost in $ / $": RANDOM.uniform(1, 2, 90)})
DATA["kind"] = pd.Categorical(["z", "é", "<b>"] * 30, ["z", "é", "<b>"])
DATA["y"] = DATA.x + RANDOM.normal(size=90)
FORMULA = "y ~ cr(x, df=3, constraints='center') + log(`cost in $ / $`) + kind"
MODELS = {
    "quantile": lambda: cusps.quantile_regression(FORMULA, DATA, weights=np.ones(90), seed=0),
    "quantiles": lambda: cusps.quantile_regression("y ~ x", DATA, [0.3, 0.6], seed=0),
    "lasso": lambda: cusps.lasso(FORMULA, DATA, seed=0),
    "trend": lambda: cusps.trend_filter(DATA.y.cumsum(), pd.date_range("2020", periods=90), seed=0),
}


@cache
def fitted(name):
    return MODELS[name]()


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_is_the_same_fit(name, tmp_path):
    fit, new = fitted(name), ["2020-01-07"] if name == "trend" else DATA[:5]
    fit.save(tmp_path / "fit.nc")
    loaded = cusps.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert "Converged" in repr(fit)
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))
    loaded.plot().savefig(tmp_path / "plot.png")
    plt.close("all")


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("stored/*.nc")), ids=lambda p: p.name
)
def test_every_stored_format_still_opens(path):
    fit = cusps.load(path)
    if fit.model == "restoration":
        maps = np.vstack([fit.mean, fit.sd, fit.mode, fit.lower, fit.upper])
        np.testing.assert_allclose(maps, np.loadtxt(path.with_suffix(".txt")))
    else:
        expected = pd.read_csv(path.with_suffix(".csv"))
        np.testing.assert_allclose(fit.predict()["mean"], expected["mean"])


def released(name, folder):
    packed = Path(__file__).parents[1] / f"stored/e0bab17/{name}.nc.gz"
    (folder / "old.nc").write_bytes(gzip.decompress(packed.read_bytes()))
    return folder / "old.nc"


def test_format_1_keeps_its_meaning(tmp_path):
    table = cusps.load(released("quantiles", tmp_path)).design.table
    assert ("(counts)" in table, "(weights)" in table) == (True, False)
    fit = cusps.load(released("clustered", tmp_path))
    assert fit.design.is_category("day")
    new = {"x": 0.0, "day": "2024-03-01"}
    assert fit.predict(new).equals(fit.predict(new | {"day": pd.Timestamp(new["day"])}))
    with pytest.raises(ValueError, match="never saw"):
        fit.predict(new | {"day": "2024-03-02"})


def test_format_1_with_a_dot_that_is_not_all_stored_columns(tmp_path):
    """The stored columns include x, which the dot did not stand for."""
    with xarray.open_datatree(released("lasso", tmp_path), engine="h5netcdf") as stored:
        trace = stored.load()
    terms = ["Intercept", "I(x)", *trace.posterior["term"].values[2:]]
    trace.attrs["formula"] = "y ~ I(x) + . - my id"
    trace["posterior"] = trace["posterior"].to_dataset().assign_coords(term=terms)
    trace.to_netcdf(tmp_path / "dot.nc", engine="h5netcdf")
    assert (
        cusps.load(tmp_path / "dot.nc").predict().equals(cusps.load(tmp_path / "old.nc").predict())
    )


def test_a_trend_before_1678(tmp_path):
    years = [f"{year}-01-01" for year in range(1500, 1590)]
    trace = fitted("trend").trace.copy()
    trace["constant_data"] = store_table(pd.DataFrame({"(x)": positions_of(years), "y": DATA.y}))
    trace.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    found = cusps.load(tmp_path / "fit.nc").predict(["1502-01-01"])
    np.testing.assert_allclose(found, fitted("trend").predict()[2:3])


def test_log_likelihoods_are_densities_and_compare_in_arviz():
    fit = fitted("lasso")
    trace, draw = fit.log_likelihood(), fit.trace.posterior.isel(chain=1, draw=5)
    expected = stats.norm.logpdf(
        DATA.y, fit.design.X @ draw["coefficients"].values, draw["sigma"].values
    )
    np.testing.assert_allclose(trace.log_likelihood["y"][1, 5], expected)
    assert "log_likelihood" not in fit.trace
    gaussian, laplace = (
        arviz_stats.loo(fitted(n).log_likelihood()).elpd for n in ("lasso", "quantile")
    )
    assert gaussian == pytest.approx(laplace, abs=15)
    assert fitted("trend").log_likelihood().log_likelihood["y"].sizes["row"] == 90


@pytest.mark.parametrize(
    "term",
    [
        "{open('MARK', 'w')}",
        "I(__import__('os').mkdir('MARK'))",
        "np.save('MARK', x)",
        "I(x.to_csv('MARK'))",
        "I([open('MARK', 'w') for _ in x])",
        """center(x == '"] + [open("MARK", "w")] + ["')""",
        "I('`' + str(open('MARK', 'w')) + '`')",
    ],
)
def test_a_formula_in_a_file_runs_no_code(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trace = fitted("quantiles").trace.copy()
    trace.attrs["formula"] = f"y ~ {term}"
    trace.to_netcdf("fit.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="formula"):
        cusps.load("fit.nc").predict(DATA)
    assert not list(tmp_path.glob("MARK*"))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(trace, path, engine):
        path.write_text("half")
        raise OSError("disk full")

    (tmp_path / "fit.nc").write_text("old")
    fit = fitted("lasso")
    monkeypatch.setattr(xarray.DataTree, "to_netcdf", fail)
    with pytest.raises(OSError, match="disk full"):
        fit.save(tmp_path / "fit.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_cut_and_later_files_are_named(tmp_path):
    trace, path = fitted("lasso").trace.copy(), tmp_path / "fit.nc"
    trace.attrs["format_version"] = 99
    trace.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="later cusps"):
        cusps.load(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match="cut off"):
        cusps.load(path)
