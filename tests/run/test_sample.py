import io
import os
import signal
import subprocess
import sys
import warnings

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import xarray
from support import assert_moments, draws_of, kink, slow

import cusps
from cusps import terms
from cusps.run import progress


def test_runs_until_the_ess_asked_for():
    trace = cusps.sample(kink() + terms.L1(offset=np.zeros(3)), ess=20_000, seed=0)
    assert arviz_stats.ess(trace, method="bulk")["x"].min() >= 20_000
    assert arviz_stats.ess(trace, method="tail", prob=(0.05, 0.95))["x"].min() >= 20_000
    assert arviz_stats.rhat(trace)["x"].max() < 1.01


def test_opens_in_arviz_and_survives_netcdf(tmp_path):
    trace = cusps.sample(kink())
    assert list(arviz_stats.summary(trace).index) == ["x"]
    trace.to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
    with xarray.open_datatree(tmp_path / "trace.nc", engine="h5netcdf") as stored:
        again = cusps.sample(kink(), seed=stored.attrs["seed"])
        np.testing.assert_array_equal(draws_of(stored), draws_of(again))


def test_a_slow_chain_is_thinned_in_bounded_memory():
    trace = cusps.sample(terms.Quadratic(), cusps.ULA(1e-3), seed=0)
    assert trace.attrs["thin"] > 1
    assert trace.posterior.sizes["draw"] <= 4096
    assert_moments(draws_of(trace), 0.0, 1.0)


def test_warnings_say_what_to_do():
    with pytest.warns(cusps.ConvergenceWarning, match="Leave `draws` out"):
        assert cusps.sample(kink(), draws=20, seed=0).attrs["converged"] == 0
    with pytest.warns(cusps.ConvergenceWarning, match="max_seconds=0.05"):
        assert cusps.sample(kink(), ess=1e7, max_seconds=0.05, seed=0).attrs["converged"] == 0


def test_the_users_warning_filters_are_left_alone():
    target = terms.Quadratic(offset=np.zeros(200))
    cusps.sample(target, seed=0)  # Imports add filters of their own.
    before = list(warnings.filters)
    for seed in range(3):
        cusps.sample(target, seed=seed)
    assert warnings.filters == before


def test_ctrl_c_returns_the_draws_so_far(monkeypatch):
    def interrupt(bar, iterations):
        if bar._description == "sampling":
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with monkeypatch.context() as patch:
        patch.setattr(progress.Progress, "advance", interrupt)
        with pytest.warns(cusps.ConvergenceWarning, match="interrupted"):
            cut = draws_of(cusps.sample(kink(), draws=10**6, ess=10**7, seed=0))
    assert 0 < cut.shape[1] < 10**6
    whole = draws_of(cusps.sample(kink(), draws=cut.shape[1] + 2000, seed=0))
    np.testing.assert_allclose(cut, whole[:, : cut.shape[1]], rtol=1e-13)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    cusps.sample(kink(), draws=1000, seed=0)
    assert ("1,000 iterations" in stream.getvalue()) if terminal else not stream.getvalue()


@pytest.mark.parametrize(("opaque", "refits"), [(False, 50), slow(True, 50)])
def test_refits_compile_once_and_follow_their_data(opaque, refits):
    random, events = np.random.default_rng(0), []

    def refit():
        X, y, weight = random.normal(size=(30, 2)), random.normal(size=30), random.uniform(1, 9, 2)
        target = terms.Quadratic(X, offset=y) + terms.Quadratic(weight=weight)
        if opaque:
            target = cusps.Potential(lambda x: (jnp.sum((X @ x - y) ** 2) + weight @ x**2) / 2)
        x = draws_of(cusps.sample(target, init=np.zeros(2), seed=int(random.integers(1000))))
        covariance = np.linalg.inv(X.T @ X + np.diag(weight))
        assert_moments(x, covariance @ X.T @ y, np.diag(covariance))
        return psutil.Process().memory_info().rss

    def listen(event, seconds, **_):
        events.append(event)

    refit()
    jax.monitoring.register_event_duration_secs_listener(listen)
    memory = [refit() for _ in range(refits)]
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "backend_compile" in event]
    assert memory[-1] - memory[9] < 30e6


SCRIPT = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax.numpy as jnp, numpy as np, cusps
from cusps import terms
random = np.random.default_rng(0)
X, y = random.normal(size=(9000, 30)), random.normal(size=9000)
opaque = cusps.Potential(lambda x: jnp.abs(X @ x - y).sum())
for target in terms.L1(X, offset=y), opaque:
    trace = cusps.sample(target, init=np.zeros(30), draws=20, warmup=40, seed=1)
    print(hashlib.sha256(trace.posterior["x"].values.tobytes()).hexdigest())
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot choose the cores")
def test_the_same_draws_on_one_core_and_on_all():
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT]
    one, every = (subprocess.check_output([*command, cores]) for cores in ("1", "999"))
    assert len(one.split()) == 2
    assert one == every


def test_importing_cusps_does_not_load_jax():
    code = "import sys, cusps; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
