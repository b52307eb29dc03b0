"""One deadline, one Ctrl-C, and nothing of the caller's changed."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray
from scipy import sparse
from support import draws_of, kink
from threadpoolctl import threadpool_info, threadpool_limits

import cusps
from cusps import terms
from cusps.run import progress

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(300, 8)), columns=list("ybcdefgh"))
TAUS = np.arange(1, 9) / 9
OVERRUN = 10  # seconds, on a busy machine; without the one deadline these calls take minutes


def sparse_lasso(**options):
    X = sparse.random_array((1000, 20_000), density=0.005, rng=np.random.default_rng(0))
    return cusps.sample(terms.Quadratic(X, offset=np.ones(1000)) + terms.L1(), **options)


def quantiles(**options):
    return cusps.quantile_regression("y ~ b", TABLE, TAUS, **options).trace


def series(**options):
    return cusps.trend_filter(np.tile(TABLE[:40], 6), **options).trace  # in three batches


def pilot_and_run(**options):
    return cusps.lasso("y ~ b", TABLE, loss="huber", **options).trace


def long_warm_up(**options):
    return cusps.sample(kink(), cusps.ULA(0.01), warmup=10**11, draws=10, **options)


@pytest.mark.parametrize("call", [sparse_lasso, quantiles, series, pilot_and_run, long_warm_up])
def test_max_seconds_is_for_the_whole_call(call):
    began, ess = time.monotonic(), 10**5 if call is series else 10**6
    with pytest.warns(cusps.ConvergenceWarning):
        trace = call(ess=ess, max_seconds=2, seed=0)
    assert time.monotonic() - began < 2 + OVERRUN
    assert not trace.attrs["converged"]


@pytest.mark.parametrize(("call", "name", "each"), [(quantiles, "tau", 1), (series, "series", 16)])
def test_ctrl_c_stops_every_run_and_returns_what_there_is(call, name, each, monkeypatch):
    bars = []

    def interrupt(bar, iterations):
        bars.extend([] if bar in bars else [bar])
        if len(bars) == 2 and bar._description == "sampling":
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    monkeypatch.setattr(progress.Progress, "advance", interrupt)
    with pytest.warns(cusps.ConvergenceWarning):
        trace = call(seed=0)
    assert len(bars) == trace.posterior.sizes[name] / each == 2
    assert (trace.attrs["converged"], trace.attrs["interrupted"]) == (0, 1)


def test_a_long_seed_is_saved_and_gives_its_draws_again(tmp_path):
    cusps.lasso("y ~ b", TABLE, seed=2**100).save(tmp_path / "fit.nc")
    trace = cusps.load(tmp_path / "fit.nc").trace
    again = cusps.lasso("y ~ b", TABLE, seed=trace.attrs["seed"]).trace
    xarray.testing.assert_equal(again.posterior, trace.posterior)


@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"x": ["j"]}},
        {"coords": {"nothing": [1]}},
        {"draws": 10**13},
        {"seed": -1},
    ],
)
def test_what_cannot_be_returned_is_refused_before_any_draw(options, monkeypatch):
    monkeypatch.setattr(progress.Progress, "advance", lambda *_: pytest.fail("it ran"))
    with pytest.raises((ValueError, MemoryError)):
        cusps.sample(kink(), **options)


def test_deterministic_variables_count_toward_memory(monkeypatch):
    import numpyro

    def model(width):
        x = numpyro.sample("x", numpyro.distributions.Normal())
        numpyro.deterministic("wide", x * jnp.ones(width))

    memory = psutil.virtual_memory()._replace(available=10**8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert cusps.sample(cusps.from_numpyro(model, 1), draws=500, seed=0).attrs["converged"]
    with pytest.raises(MemoryError):
        cusps.sample(cusps.from_numpyro(model, 10**4), draws=500)


def settings():
    blas = {i["filepath"]: i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"}
    return blas, dict(jax.config.values), jnp.zeros(1).dtype, dict(os.environ)


def test_no_call_changes_the_callers_settings():
    def call(seed):
        return draws_of(cusps.sample(kink(), ess=20_000, seed=seed))

    call(0)  # Its imports may load another BLAS.
    with threadpool_limits(2, "blas"):
        before = settings()
        with pytest.raises(cusps.DivergenceError):
            cusps.sample(kink(), cusps.ULA(5.0), seed=0)
        with pytest.raises(ZeroDivisionError):
            cusps.sample(cusps.Potential(lambda x: 1 / 0), init=0.0)
        with ThreadPoolExecutor(3) as pool:
            overlapping = list(pool.map(call, range(3)))
        assert settings() == before
    np.testing.assert_array_equal(overlapping[1], call(1))
