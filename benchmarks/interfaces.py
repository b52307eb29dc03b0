"""Every way in, with default settings, at a small, a usual and ten times the usual size."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from tables import header, row

import cusps


def table(rows, columns):
    random = np.random.default_rng(rows + columns)
    X = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    y = X[:, :5].sum(1) + random.standard_t(5, size=rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def series(length, count=1):
    random = np.random.default_rng(length)
    wave = 5 * np.abs(np.sin(np.linspace(0, 7, length)))[:, None]
    return np.squeeze(wave + random.normal(size=(length, count)))


def quantile(rows, columns):
    data = table(rows, columns)
    return lambda: cusps.quantile_regression("y ~ .", data, [0.1, 0.5, 0.9], seed=0)


def lasso(rows, columns, **options):
    data = table(rows, columns)
    return lambda: cusps.lasso("y ~ .", data, seed=0, **options)


def trend(*size):
    y = series(*size)
    return lambda: cusps.trend_filter(y, seed=0)


FITS = {
    "three quantiles, 300 x 3": lambda: quantile(300, 3),
    "three quantiles, 20,000 x 10": lambda: quantile(20_000, 10),
    "three quantiles, 200,000 x 10": lambda: quantile(200_000, 10),
    "lasso, 1,000 x 30": lambda: lasso(1000, 30),
    "lasso, 10,000 x 300": lambda: lasso(10_000, 300),
    "lasso, 200 x 2,000": lambda: lasso(200, 2000),
    "Huber lasso, 5,000 x 30": lambda: lasso(5000, 30, loss="huber"),
    "trend, 300": lambda: trend(300),
    "trend, 3,000": lambda: trend(3000),
    "100 trends, 100": lambda: trend(100, 100),
}


def timed(call, *arguments):
    began = time.perf_counter()
    return call(*arguments), f"{time.perf_counter() - began:.2f}"


def fits(folder, names=FITS):
    header("seconds", "first fit", "converged", "summary", "predict", "save", "load")
    for name in names:
        fit, first = timed(FITS[name]())
        steps = fit.summary, fit.predict, lambda f=fit: f.save(folder / "fit.nc")
        seconds = [timed(step)[1] for step in (*steps, lambda: cusps.load(folder / "fit.nc"))]
        row(name, first, "yes" if fit.converged else "no", *seconds)


def commands(folder):
    table(20_000, 10).to_csv(folder / "table.csv", index=False)
    pd.DataFrame({"y": series(300)}).to_csv(folder / "series.csv", index=False)
    program, environment = Path(sys.executable).with_name("cusps"), os.environ.copy()
    environment["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")

    def run(command):
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

    header("seconds, from a new process", "first", "second")
    row("`import cusps`", *(timed(run, [sys.executable, "-c", "import cusps"])[1] for _ in "12"))
    for line in [
        "--help",
        "quantile table.csv y~.",
        "lasso table.csv y~.",
        "trend series.csv y",
        "lasso table.csv y~. --out out --overwrite",
        "predict out table.csv",
    ]:
        row(f"`cusps {line}`", *(timed(run, [program, *line.split()])[1] for _ in "12"))


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    with tempfile.TemporaryDirectory() as folder:
        fits(Path(folder))
        commands(Path(folder))
