"""What a checkpoint costs, and what a second Dask worker gains."""

import os
import pickle
import tempfile
import time
import warnings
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
    X = np.random.default_rng(0).normal(size=(50_000, 30))
    target, moved, run = terms.Logistic(X) + terms.L1(), [], cluster.Cluster.run

    def counted(self, groups, setting, job):
        pieces = run(self, groups, setting, job)
        sent = len(pickle.dumps((groups[0].save(), self._packed)))
        moved.append((sent, len(pickle.dumps((groups[0].save(), pieces[0]))), job.iterations))
        return pieces

    cluster.Cluster.run = counted
    header("one-core workers", "seconds", "gain", "to a group each chunk", "back", "iterations")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    times = []
    for count in 1, 2:
        with LocalCluster(n_workers=count, **options) as local, Client(local) as client:
            for core, worker in zip(os.sched_getaffinity(0), client.nthreads(), strict=False):
                client.run(os.sched_setaffinity, 0, {core}, workers=[worker])
            timed(target, 300, executor=client)
            times.append(timed(target, 4000, executor=client))
        sent, back, iterations = max(moved, key=lambda sizes: sizes[2])
        sizes = f"{sent / 1e3:,.0f} kB", f"{back / 1e3:,.0f} kB"
        row(count, f"{times[-1]:.1f}", f"{times[0] / times[-1]:.2f}x", *sizes, iterations)
        moved.clear()


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    checkpoints()
    workers()
