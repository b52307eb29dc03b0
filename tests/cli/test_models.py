import sys

import numpy as np
import pandas as pd
import pytest

from cusps.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    random = np.random.default_rng(0)
    x = random.normal(size=120)
    table = {"x": x, "y": 2 * x + random.normal(size=120), "=1+1": random.normal(size=120)}
    table |= {"kind": ["<script>", "&", "$a^$"] * 40, "day": pd.date_range("2024", periods=120)}
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(table).to_csv("data.csv", index=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cusps", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_quantile_then_predict(run, tmp_path):
    command = (
        "quantile",
        "data.csv",
        "y ~ x + kind + `=1+1`",
        "--tau",
        "0.2",
        "--tau",
        "0.8",
        "--out",
        "a",
    )
    code, printed, _ = run(*command, "--seed", "1")
    assert code == 0
    assert "Converged" in printed
    summary = pd.read_csv("a/summary.csv", index_col=["tau", "term"])
    assert summary.loc[(0.8, "x"), "mean"] == pytest.approx(2, abs=0.4)
    assert "'=1+1" in summary.loc[0.2].index
    report = (tmp_path / "a/report.html").read_text()
    assert "data:image/png" in report
    assert "<script>" not in report
    assert "--overwrite" in run(*command)[0]
    assert run("predict", "a", "data.csv", "--out", "a")[0] == 0
    predictions = pd.read_csv("a/predictions.csv")
    assert (predictions["mean_0.2"] <= predictions["mean_0.8"]).sum() == 120


def test_lasso(run):
    assert (
        run(
            "lasso",
            "data.csv",
            "Y ~ X + kind",
            "--penalty",
            "4",
            "--groups",
            "--seed",
            "1",
            "--out",
            "a",
        )[0]
        == 0
    )
    assert (pd.read_csv("a/summary.csv")["mode"] == 0).sum() == 2


def test_trend_then_predict(run):
    assert (
        run(
            "trend",
            "data.csv",
            "x",
            "y",
            "--x",
            "day",
            "--change",
            "0.1",
            "--seed",
            "1",
            "--out",
            "a",
        )[0]
        == 0
    )
    assert pd.read_csv("a/summary.csv")["change_probability"].notna().sum() == 2 * 118
    code, printed, _ = run("predict", "a/fit.nc", "data.csv", "--x", "day")
    assert (code, len(printed.splitlines())) == (0, 241)


def test_an_unconverged_run_fails_but_keeps_its_output(run, tmp_path):
    code, printed, warned = run(
        "lasso", "data.csv", "y ~ x", "--ess", "1e7", "--max-seconds", "0.01", "--out", "a"
    )
    assert code == 1
    assert "NOT converged" in printed
    assert "max_seconds" in warned
    assert len(list((tmp_path / "a").iterdir())) == 3


def test_an_error_is_one_message(run):
    assert (
        run("quantile", "data.csv", "y ~ xx")[0]
        == "Error: the data has no column 'xx'. Did you mean 'x'?"
    )
