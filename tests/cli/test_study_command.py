import subprocess
import sys
from pathlib import Path

import pandas as pd

EXAMPLE = Path(__file__).parents[2] / "examples" / "laplace_1d.py"


def run(*arguments):
    command = [Path(sys.executable).with_name("cusps"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_study_prints_saves_and_does_not_overwrite(tmp_path):
    arguments = (
        "study",
        EXAMPLE,
        "--p",
        1,
        "--p",
        2.5,
        "--chains",
        64,
        "--seed",
        0,
        "--out",
        tmp_path,
    )
    first = run(*arguments)
    assert first.returncode == 0, first.stderr
    assert "Order 1/2" in first.stdout
    assert list(pd.read_csv(tmp_path / "study.csv")) == ["step_size", "L1", "L2.5", "across"]
    assert (tmp_path / "study.png").stat().st_size > 1000
    second = run(*arguments)
    assert second.returncode == 1
    assert second.stderr.count("\n") == 1
    assert "--overwrite" in second.stderr


def test_a_script_without_a_target_is_named(tmp_path):
    (tmp_path / "model.py").write_text("x = 1")
    result = run("study", tmp_path / "model.py")
    assert result.returncode == 1
    assert "must define `target`" in result.stderr
