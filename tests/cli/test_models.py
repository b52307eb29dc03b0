import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cusps
from cusps.chains import archive


def test_quantile_then_predict(run, tmp_path):
    command = "quantile data.csv 'y ~ x + kind + `=1+1`' --tau 0.2 --tau 0.8 --out a"
    code, printed, _ = run(f"{command} --seed 1")
    assert code == 0
    assert "Converged" in printed
    assert len(list((tmp_path / "a").iterdir())) == 3
    summary = pd.read_csv("a/summary.csv", index_col=["tau", "term"])
    assert summary.loc[(0.8, "x"), "mean"] == pytest.approx(2, abs=0.4)
    assert "'=1+1" in summary.loc[0.2].index
    report = (tmp_path / "a/report.html").read_text()
    assert "data:image/png" in report
    assert "<script>" not in report
    assert "--overwrite" in run(command)[0]
    assert run("predict a data.csv --out a")[0] == 0
    predictions = pd.read_csv("a/predictions.csv")
    assert (predictions["mean_0.2"] <= predictions["mean_0.8"]).sum() == 120


def test_lasso(run):
    assert run("lasso data.csv 'Y ~ X + kind' --penalty 4 --groups --seed 1 --out a")[0] == 0
    assert (pd.read_csv("a/summary.csv")["mode"] == 0).sum() == 2


def test_trend_then_predict(run):
    assert run("trend data.csv x y --x day --change 0.1 --seed 1 --out a")[0] == 0
    assert pd.read_csv("a/summary.csv")["change_probability"].notna().sum() == 2 * 118
    code, printed, _ = run("predict a/fit.nc data.csv --x day")
    assert (code, len(printed.splitlines())) == (0, 241)


def test_an_unconverged_run_fails_keeps_its_output_and_resumes(run, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "SAVE_SECONDS", 0)
    command = "lasso data.csv 'y ~ x' --ess 30000 --seed 1"
    code, printed, warned = run(f"{command} --max-seconds 0.001 --out a")
    assert (code, "NOT converged" in printed) == (1, True)
    assert "max_seconds" in warned
    assert "cusps resume a" in warned
    assert len(list((tmp_path / "a").iterdir())) == 4
    assert run("resume a")[0] == 0
    assert run(f"{command} --out b")[0] == 0
    assert Path("a/summary.csv").read_text() == Path("b/summary.csv").read_text()
    assert "holds no checkpoint" in run("resume a")[0]


def test_a_named_checkpoint_is_kept_extended_and_guarded(run):
    assert run("lasso data.csv 'y ~ x' --checkpoint kept")[0] == 0
    assert run("resume kept --ess 9000 --out a")[0] == 0
    assert cusps.load("a/fit.nc").trace.attrs["ess"] >= 9000
    pd.read_csv("data.csv").assign(y=lambda t: t.y**3).to_csv("data.csv", index=False)
    assert "is of another run" in run("resume kept")[0]


def test_an_error_is_one_message(run):
    message = "Error: the data has no column 'xx'. Did you mean 'x'?"
    assert run("quantile data.csv 'y ~ xx'")[0] == message


def test_a_second_run_reuses_compiled_code(run, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "code"))
    command = [Path(sys.executable).with_name("cusps"), "quantile", "data.csv", "y ~ x"]
    found = []
    for _ in range(2):
        assert not subprocess.run(command, check=True, capture_output=True).stderr
        found.append({path.name for path in (tmp_path / "code").glob("*-cache")})
    assert found[0]
    assert found[0] == found[1]


def test_help_does_not_load_numpy_or_jax():
    code = "import sys, cusps.cli.main; assert not {'jax', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
