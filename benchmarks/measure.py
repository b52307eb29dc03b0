"""Time one contestant on one problem, in a process of its own with empty caches."""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from contestants import CONTESTANTS

SECONDS = 4.0  # A warm run lasts this long, and at least four times as long as a short one.
MOST_NUMBERS = 25_000_000


@dataclass
class Run:
    seconds: float
    draws: int  # a chain
    chains: int
    megabytes: float
    ess: float
    r_hat: float
    mean: np.ndarray
    sd: np.ndarray


def measure(mode, name, problem, *, draws=None, seeds=(0,), **options):
    """The runs of `mode`, "warm" or "cold", one a seed."""
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.pickle")
        job.write_bytes(pickle.dumps((mode, name, problem, draws, seeds, options, time.time())))
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        if name.startswith("nutpie"):  # Its chains fill the cores; BLAS threads only slow it.
            caches["OPENBLAS_NUM_THREADS"] = "1"
        subprocess.run([sys.executable, __file__, job], env=os.environ | caches, check=True)
        return [Run(**fields) for fields in pickle.loads(job.read_bytes())]


def compile_spans():
    """A list that JAX fills with the (start, end) of all its tracing and compiling."""
    spans = []
    if "jax" in sys.modules:
        sys.modules["jax"].monitoring.register_event_time_span_listener(
            lambda event, start, end, **_: "/compile/" in event and spans.append((start, end))
        )
    return spans


def without_compiling(run, spans, draws, seed):
    spans.clear()
    began = time.time()
    x = run(draws, seed)
    seconds, counted_to = time.time() - began, began
    for start, end in sorted(spans):  # Spans nest and overlap.
        seconds -= max(end - max(start, counted_to), 0)
        counted_to = max(counted_to, end)
    return x, seconds


def long_enough(run, spans, draws):
    """A number of draws that spreads the warm-up, from two short runs."""
    _, short = without_compiling(run, spans, draws // 10, 0)
    _, short = without_compiling(run, spans, draws // 10, 0) if short < 2 else (None, short)
    while True:
        x, seconds = without_compiling(run, spans, draws, 0)
        pace = max(seconds - short, 0.2 * seconds) / draws
        wanted = min(max(SECONDS, 4 * short) / pace, MOST_NUMBERS / x[:, 0].size)
        if wanted < 8 * draws:
            return max(int(wanted), draws)
        draws *= 8


def describe(x, seconds, judge):
    fields = {"seconds": seconds, "chains": len(x), "draws": x.shape[1], "ess": 0, "r_hat": 0}
    fields["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    fields["mean"], fields["sd"] = np.array([(c.mean(), c.std()) for c in x.T]).T
    if judge:
        from arviz_stats.base import array_stats

        x = np.moveaxis(x, 2, 0)
        bulk, tail = array_stats.ess(x), array_stats.ess(x, method="tail", prob=(0.05, 0.95))
        fields["ess"], fields["r_hat"] = min(bulk.min(), tail.min()), array_stats.rhat(x).max()
    return fields


def work(mode, name, problem, draws, seeds, options, launched):
    run, judge = CONTESTANTS[name](problem, **options), "ULA" not in name
    if mode == "cold":
        return [describe(run(draws, seeds[0]), time.time() - launched, judge)]
    spans = compile_spans()
    if draws is None:
        draws = long_enough(run, spans, 500 if judge else 20)
    else:
        run(10, 0)
    return [describe(*without_compiling(run, spans, draws, seed), judge) for seed in seeds]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = Path(sys.argv[1])
    job.write_bytes(pickle.dumps(work(*pickle.loads(job.read_bytes()))))
