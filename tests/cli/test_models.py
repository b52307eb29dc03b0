import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stored import calls
from stored.test_stored import unpacked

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


def test_horseshoe_then_an_observation_in_a_new_group(run):
    code, printed, _ = run(
        "horseshoe data.csv 'y ~ x + `=1+1` + (1 | kind)' --ess 200 --seed 1 --out a"
    )
    assert (code, printed.splitlines()[4].split()[:2]) == (0, ["x", "1.00"])
    assert Path("a/report.html").read_text().count("<figcaption>") == 2
    pd.read_csv("data.csv").assign(kind="other").to_csv("new.csv", index=False)
    assert run("predict a new.csv --observation --out a")[0] == 0
    found = pd.read_csv("a/predictions.csv")
    assert 0.9 < pd.read_csv("new.csv").y.between(found.lower, found.upper).mean() < 1


def test_trend_then_predict(run):
    assert run("trend data.csv x y --x day --change 0.1 --ahead 3 --seed 1 --out a")[0] == 0
    assert pd.read_csv("a/forecast.csv")["x"].tolist()[:3] == [
        "2024-04-30",
        "2024-05-01",
        "2024-05-02",
    ]
    assert pd.read_csv("a/changes.csv").empty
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


@pytest.mark.slow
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


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_resume_keeps_a_named_checkpoint_and_the_results_beside_it(run):
    assert run("lasso data.csv 'y ~ x' --out keep --checkpoint keep/checkpoint.sqlite")[0] == 0
    before = contents("keep")
    code, printed, warned = run("resume keep/checkpoint.sqlite --ess 9000")
    assert (code, "Converged" in printed, "--overwrite" in warned) == (0, True, True)
    after = contents("keep")
    assert after.pop("checkpoint.sqlite") != before.pop("checkpoint.sqlite")
    assert after == before
    assert run("resume keep --ess 9000 --overwrite")[0] == 0
    assert cusps.load("keep/fit.nc").trace.attrs["ess"] >= 9000
    assert Path("keep/checkpoint.sqlite").exists()


def test_resume_replaces_only_its_own_unconverged_results(run, monkeypatch):
    monkeypatch.setattr(archive, "SAVE_SECONDS", 0)
    assert run("lasso data.csv 'y ~ x' --ess 30000 --max-seconds 0.001 --out a")[0] == 1
    Path("a/summary.csv").write_text("my notes")
    assert "already holds summary.csv" in run("resume a")[0]
    assert Path("a/summary.csv").read_text() == "my notes"


def test_results_never_replace_the_checkpoint(run):
    assert "would replace" in run("lasso data.csv 'y ~ x' --out a --checkpoint a/fit.nc")[0]


def test_a_command_that_release_e0bab17_left_unfinished(run, tmp_path):
    """Its --weights were counts. It knows its table by a path that is gone."""
    Path("out").mkdir()
    for name in "checkpoint.sqlite", "fit.nc", "summary.csv":
        unpacked(f"command-{name}", Path("out", name))
    calls.TABLE.to_csv("table.csv", index=False)
    with closing(archive.Archive("out/checkpoint.sqlite")) as stored:
        command = stored.get("command")[0]
        command["given"]["data"] = str(tmp_path / "table.csv")
        stored.put({"command": (command, {})})
    assert run("resume out")[0] == 0
    resumed = cusps.load("out/fit.nc")
    fresh = cusps.quantile_regression("y ~ x", calls.TABLE, [0.3, 0.6], counts="n", seed=0)
    assert resumed.converged
    np.testing.assert_allclose(resumed.summary()["sd"], fresh.summary()["sd"], rtol=0.1)
    assert Path("out/checkpoint.sqlite").exists()
