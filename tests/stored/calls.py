"""The calls whose results released versions stored. `python calls.py FOLDER` stores them again.

Each release's folder is written once, by that release, and never changed.
"""

import gzip
import os
import shlex
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import cusps
from cusps import terms

TABLE = pd.read_csv(Path(__file__).with_name("table.csv"))
PICTURE = TABLE["y"].to_numpy()[:56].reshape(7, 8)
FEW = {"chains": 2, "draws": 24, "seed": 5}

FITS = {
    "quantiles": lambda: cusps.quantile_regression(
        "log(z) ~ x + kind + C(code)", TABLE, [0.3, 0.6], weights="n", **FEW
    ),
    "clustered": lambda: cusps.quantile_regression("y ~ x + day", TABLE, clusters="id", **FEW),
    "lasso": lambda: cusps.lasso("y ~ x + z + kind + one", TABLE, **FEW),
    "huber": lambda: cusps.lasso("y ~ bs(x, df=4) + I(center(z) * z)", TABLE, loss="huber", **FEW),
    "logistic": lambda: cusps.lasso("answer ~ x + z", TABLE, 1.0, loss="logistic", **FEW),
    "trends": lambda: cusps.trend_filter(
        TABLE[["x", "y"]][:12], pd.date_range("2020", periods=12), **FEW
    ),
    "restoration": lambda: cusps.restore(PICTURE, **FEW),
}


def weighted(**options):
    precision = cusps.unknown("precision", shape=2, rate=2)
    target = terms.Quadratic(TABLE[["x", "z"]], offset=TABLE["y"], weight=precision)
    return cusps.sample(target + terms.L1(), **options)


def named(**options):
    target = cusps.Potential(lambda p: jnp.abs(p["a"] - 1).sum() + p["b"] ** 2 / 2)
    return cusps.sample(target, init={"b": 0.0, "a": np.zeros(2)}, **options)


def gradient(**options):
    return cusps.sample(cusps.Potential(grad=lambda x: jnp.sign(x) + x), init=0.0, **options)


def tempered(**options):
    return weighted(inverse_temperature=0.5, **options)


def quantiles(**options):
    return cusps.quantile_regression("y ~ x", TABLE, [0.3, 0.6], **options).trace


def huber(**options):
    return cusps.lasso("wild ~ x", TABLE, 1.0, loss="huber", **options).trace


def trends(**options):
    return cusps.trend_filter(TABLE[["x", "y"]][:6], order=0, **options).trace


def restoration(**options):
    return cusps.restore(PICTURE[:4, :5], **options).trace


CHECKPOINTS = {f.__name__: f for f in (weighted, named, tempered, quantiles, huber, trends)}
CHECKPOINTS |= {"restoration": restoration, "gradient": gradient}
COMMAND = "quantile table.csv 'y ~ x' --tau 0.3 --tau 0.6 --weights n --seed 5"


def answers(fit):
    """Every number that a fit gives out, by name."""
    found = {"summary": fit.summary().to_numpy(float)}
    found |= {f"posterior {name}": a.values for name, a in fit.trace.posterior.data_vars.items()}
    if hasattr(fit, "predict"):
        found["predicted"] = fit.predict().to_numpy(float)
    if "formula" in fit.trace.attrs:
        found["new rows"] = fit.predict(TABLE[::-1]).to_numpy(float)
    return found


def store(folder):
    from cusps.chains import archive, chains
    from cusps.cli.main import main

    chains._CHUNK_SECONDS = 1e-9  # so that a time limit leaves few draws

    def keep(path, name):
        (folder / f"{name}.gz").write_bytes(gzip.compress(Path(path).read_bytes(), mtime=0))
        os.remove(path)

    expected = {}
    for name, make in FITS.items():
        (fit := make()).save("fit.nc")
        keep("fit.nc", f"{name}.nc")
        expected |= {f"{name}.nc/{key}": array for key, array in answers(fit).items()}
    for name, call in CHECKPOINTS.items():
        stopped = {"max_seconds": 0.02} if name in ("weighted", "quantiles") else None
        for state, options in {"finished": {"draws": 24}, "unfinished": stopped}.items():
            if options:
                posterior = call(chains=2, seed=5, checkpoint="run", **options).posterior
                keep("run", f"{name}-{state}.sqlite")
                expected |= {f"{name}-{state}/{k}": a.values for k, a in posterior.items()}
    np.savez_compressed(folder / "expected.npz", **expected)

    TABLE.to_csv("table.csv", index=False)
    archive.SAVE_SECONDS = 0
    sys.argv = ["cusps", *shlex.split(COMMAND), "--max-seconds", "0.008", "--out", "out"]
    with suppress(SystemExit):
        main()
    for name in "checkpoint.sqlite", "fit.nc", "summary.csv":
        keep(f"out/{name}", f"command-{name}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    destination = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store(destination)
