"""What a checkpoint costs, and what a second Dask worker gains."""

import pickle
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster
from problems import PROBLEMS
from tables import header, row

import cusps
from cusps import terms
from cusps.chains import cluster
from cusps.run.checkpoint import Checkpoint


def timed(target, draws, **options):
    began = time.perf_counter()
    cusps.sample(target, draws=draws, seed=0, **options)
    return time.perf_counter() - began


def checkpoints():
    """The time within the writes is measured, since it is smaller than runs vary by."""
    spent, write = [], Checkpoint._write

    def counted(*arguments, **options):
        began = time.perf_counter()
        written = write(*arguments, **options)
        spent.append(time.perf_counter() - began)
        return written

    Checkpoint._write = counted
    header("problem", "draws a chain", "seconds", "of them writing", "file")
    for name, draws in ("lasso-500", 2000), ("lasso-500", 8000), ("svm", 50_000):
        target = PROBLEMS[name]().target()
        with tempfile.TemporaryDirectory() as folder:
            timed(target, 8, checkpoint=Path(folder, "to compile"))
            spent.clear()
            seconds = timed(target, draws, checkpoint=(path := Path(folder, "run")))
            size = f"{path.stat().st_size / 1e6:,.0f} MB"
        row(name, f"{draws:,}", f"{seconds:.1f}", f"{sum(spent) / seconds:.1%}", size)


def workers():
    X = np.random.default_rng(0).normal(size=(8000, 30))
    target, moved, run = terms.Logistic(X) + terms.L1(), [], cluster.Cluster.run

    def counted(self, groups, setting, job):
        pieces = run(self, groups, setting, job)
        sent = len(pickle.dumps((groups[0].save(), self._packed)))
        moved.append((sent, len(pickle.dumps((groups[0].save(), pieces[0]))), job.iterations))
        return pieces

    cluster.Cluster.run = counted
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as local, Client(local) as client:
        timed(target, 1000, executor=client)
        header("one worker", "two", "gain")
        for _ in range(3):
            seconds = []
            for used in list(client.nthreads())[:1], None:
                client.submit = partial(Client.submit, client, workers=used)
                seconds.append(timed(target, 6000, executor=client))
            row(*(f"{s:.1f} s" for s in seconds), f"{seconds[0] / seconds[1]:.2f}x")
    sent, back, iterations = max(moved, key=lambda sizes: sizes[2])
    header("iterations in a chunk", "sent to a group", "back")
    row(iterations, f"{sent / 1e3:,.0f} kB", f"{back / 1e3:,.0f} kB")


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    checkpoints()
    workers()
