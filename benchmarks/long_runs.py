"""What a checkpoint costs, and what a second Dask worker gains."""

import os
import pickle
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from distributed import Client, LocalCluster
from problems import PROBLEMS
from tables import header, row

import cusps
from cusps import terms
from cusps.chains import cluster


def timed(target, draws, **options):
    began = time.perf_counter()
    cusps.sample(target, draws=draws, seed=0, **options)
    return time.perf_counter() - began


def on_cores(target, count):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        return timed(target, 4000)
    finally:
        os.sched_setaffinity(0, allowed)


def checkpoints():
    header("problem", "draws a chain", "file", "seconds without", "with", "cost")
    for name, draws in ("lasso-500", 3000), ("lasso-500", 9000), ("svm", 50_000):
        target, pairs = PROBLEMS[name]().target(), []
        for length in 8, *[draws] * 5:  # The first compiles.
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "run")
                pairs.append([timed(target, length, checkpoint=to) for to in (None, path)])
                size = f"{path.stat().st_size / 1e6:,.0f} MB"
        bare, saved = (median(seconds) for seconds in zip(*pairs[1:], strict=True))
        row(name, f"{draws:,}", size, f"{bare:.1f}", f"{saved:.1f}", f"{saved / bare - 1:.1%}")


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
        header("one worker", "two", "gain", "gain from a second core without Dask")
        for _ in range(3):
            seconds = []
            for used in list(client.nthreads())[:1], None:
                client.submit = partial(Client.submit, client, workers=used)
                seconds.append(timed(target, 12_000, executor=client))
            row(
                *(f"{s:.1f} s" for s in seconds),
                f"{seconds[0] / seconds[1]:.2f}x",
                f"{on_cores(target, 1) / on_cores(target, 2):.2f}x",
            )
    sent, back, iterations = max(moved, key=lambda sizes: sizes[2])
    header("iterations in a chunk", "sent to a group", "back")
    row(iterations, f"{sent / 1e3:,.0f} kB", f"{back / 1e3:,.0f} kB")


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    checkpoints()
    workers()
