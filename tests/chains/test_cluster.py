import os
import signal
import threading
from collections import Counter

import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from distributed import Client, LocalCluster
from support import slow

import cusps
from cusps import terms
from cusps.chains import chains, cluster

pytestmark = pytest.mark.filterwarnings("ignore::cusps.CuspsWarning")

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2000, 5)), RANDOM.normal(size=2000)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as local, Client(local) as client:
        yield client


@pytest.fixture
def chunks(monkeypatch):
    """Send even short chunks, and count them."""
    monkeypatch.setattr(chains, "_WORTH_SENDING_SECONDS", 0.02)
    monkeypatch.setattr(chains, "_REMOTE_CHUNK_SECONDS", 0.1)
    sent, run = [], cluster.Cluster.run
    monkeypatch.setattr(cluster.Cluster, "run", lambda *a: sent.append(1) or run(*a))
    return sent


@pytest.mark.parametrize(
    ("target", "sampler"),
    [
        slow(terms.L1(X, offset=Y), None),
        (cusps.Potential(lambda x: jnp.abs(X @ x - Y).sum()), None),
        slow(cusps.Potential(grad=lambda x: jnp.sign(x) + x), None),
        slow(cusps.Potential(grad=lambda x: jnp.sign(x) + x), cusps.Proximal()),
        slow(terms.L1(X[:99], offset=Y[:99], weight=cusps.unknown("rate")), cusps.Gibbs()),
    ],
    ids=["terms", "function", "gradient", "proximal", "gibbs"],
)
def test_the_same_draws_as_a_local_run(client, chunks, target, sampler):
    options = {"init": np.zeros(5), "draws": 2000, "seed": 0}
    remote = cusps.sample(target, sampler, executor=client, **options)
    assert chunks
    xarray.testing.assert_equal(remote, cusps.sample(target, sampler, **options))


@pytest.mark.slow
def test_a_killed_worker_changes_nothing_and_data_is_sent_once(client, chunks, monkeypatch):
    victim, run, sizes = next(iter(client.run(os.getpid).values())), cluster.Cluster.run, Counter()
    register = client.register_plugin

    def killing(*arguments):
        if len(chunks) == 2:
            threading.Timer(0.03, os.kill, (victim, signal.SIGKILL)).start()
        return run(*arguments)

    def counted(parcel, name):
        sizes[np.shape(parcel.value)] += 1
        register(parcel, name=name)

    monkeypatch.setattr(cluster.Cluster, "run", killing)
    monkeypatch.setattr(client, "register_plugin", counted)
    target, options = terms.Logistic(X), {"draws": 6000, "seed": 0}
    remote = cusps.sample(target, executor=client, **options)
    assert len(chunks) > 3
    assert victim not in client.run(os.getpid).values()
    assert sizes[X.shape] == 1
    xarray.testing.assert_equal(remote, cusps.sample(target, **options))
    left = client.run(lambda dask_worker: [n for n in dask_worker.plugins if "cusps" in n])
    assert not any(left.values())


@pytest.mark.slow
def test_quantiles_and_series_are_spread_whole(client):
    table = {"x": X[:80, 0], "y": Y[:80]}
    for fit in (
        lambda **o: cusps.quantile_regression("y ~ x", table, [0.3, 0.7], seed=0, **o),
        lambda **o: cusps.trend_filter(table, order=0, draws=50, seed=0, **o),
    ):
        xarray.testing.assert_equal(fit(executor=client).trace, fit().trace)


def test_another_kind_of_executor():
    with pytest.raises(TypeError, match="must be a dask"):
        cusps.sample(terms.Quadratic(), executor="tcp://127.0.0.1:8786")
