import shlex
import sys

import numpy as np
import pandas as pd
import pytest

from cusps.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line beside a data.csv, and gives its exit code, output and errors."""
    random = np.random.default_rng(0)
    x = random.normal(size=120)
    table = {"x": x, "y": 2 * x + random.normal(size=120), "=1+1": random.normal(size=120)}
    table |= {"kind": ["<script>", "&", "$a^$"] * 40, "day": pd.date_range("2024", periods=120)}
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(table).to_csv("data.csv", index=False)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["cusps", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
