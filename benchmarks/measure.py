"""Time one contestant on one problem, in a process of its own with empty caches."""

import math
import os
import pickle
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from contestants import CONTESTANTS, CORES

SECONDS = 4.0
MOST_BYTES, MOST_SECONDS = 6e9, 150  # A run that needs more has failed.
MOST_NUMBERS = 20_000_000
JUDGED_DRAWS = 64_000  # over all chains; ranking more takes longer than making them


@dataclass
class Run:
    seconds: float
    draws: int  # a chain
    chains: int
    megabytes: float
    ess: float = 0.0
    r_hat: float = 0.0
    mean: np.ndarray | None = None
    sd: np.ndarray | None = None


def measure(mode, name, problem, *, draws=3000, seeds=(0,), **options):
    """The runs of `mode`, "warm" or "cold", one a seed."""
    import psutil

    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.pickle")
        job.write_bytes(pickle.dumps((mode, name, problem, draws, seeds, options, time.time())))
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        if name.startswith("nutpie"):  # Its chains fill the cores; BLAS threads only slow it.
            caches["OPENBLAS_NUM_THREADS"] = "1"
        child = psutil.Popen([sys.executable, __file__, job], env=os.environ | caches)
        deadline = time.time() + MOST_SECONDS * len(seeds)
        while child.poll() is None:
            with suppress(psutil.Error):
                if child.memory_info().rss > MOST_BYTES or time.time() > deadline:
                    child.kill()
                    print(f"  {name} passed the limit of memory or of time", file=sys.stderr)
                    return [Run(math.inf, draws or 0, 0, math.inf, 1e-9, math.inf)] * len(seeds)
            time.sleep(0.1)
        if child.returncode:
            raise RuntimeError(f"{name} failed")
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
    return x, seconds, draws


def long_run(run, spans, draws, seed, least):
    """A run of at least `draws`, lengthened until it lasts `least` seconds or fills its memory."""
    while True:
        x, seconds, _ = without_compiling(run, spans, draws, seed)
        if seconds > least or x.size > 0.9 * MOST_NUMBERS:
            return x, seconds, draws
        draws = int(draws * min(1.3 * least / seconds, MOST_NUMBERS / x.size))
        del x


def describe(x, seconds, draws, judge):
    fields = {"seconds": seconds, "chains": len(x), "draws": draws or x.shape[1]}
    fields["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if judge:
        from arviz_stats.base import array_stats

        fields["mean"], fields["sd"] = x.mean((0, 1)), x.std((0, 1))
        judged = np.moveaxis(x[:, : JUDGED_DRAWS // len(x)], 2, 0).copy()

        def one(draws):
            tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
            return min(array_stats.ess(draws), tail), array_stats.rhat(draws)

        with ThreadPoolExecutor(CORES) as pool:
            ess, r_hat = np.transpose(list(pool.map(one, judged)))
        fields["ess"], fields["r_hat"] = ess.min() * x.size / judged.size, r_hat.max()
    return fields


def work(mode, name, problem, draws, seeds, options, launched):
    run, judge = CONTESTANTS[name](problem, **options), "ULA" not in name
    if mode == "cold":
        return [describe(run(draws, seeds[0]), time.time() - launched, draws, judge)]
    spans = compile_spans()
    if name.startswith("cusps"):  # It compiles in the background, so spans would flatter it.
        run(10, 0)
    runs = [describe(*long_run(run, spans, draws, seeds[0], SECONDS if judge else 1), judge)]
    for seed in seeds[1:]:
        runs.append(describe(*without_compiling(run, spans, runs[0]["draws"], seed), judge))
    return runs


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = Path(sys.argv[1])
    job.write_bytes(pickle.dumps(work(*pickle.loads(job.read_bytes()))))
