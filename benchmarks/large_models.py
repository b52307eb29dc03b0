"""The trend filter beside a plain Gibbs loop, and a million rows beside statsmodels."""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

import numpy as np
import pandas as pd
from problems import quantile
from scipy.linalg import lapack
from tables import header, row

import cusps

WEIGHT = 100.0


def series(length):
    return 10 * np.abs(np.linspace(-0.4, 0.6, length)) + np.random.default_rng(0).normal(
        size=length
    )


def plain_gibbs(y, sweeps, seed):
    """The linear trend filter on one core, by LAPACK's banded Cholesky."""
    random, x, draws = np.random.default_rng(seed), y, np.empty((sweeps, len(y)))
    for sweep in range(-200, sweeps):
        w = random.wald(WEIGHT / np.abs(np.diff(x, 2)), WEIGHT**2)
        bands = np.zeros((3, len(y)), order="F")
        bands[0] = 1 + np.convolve(w, [1, 4, 1])
        bands[1, :-1], bands[2, :-2] = np.convolve(w, [-2, -2]), w
        root = lapack.dpbtrf(bands, lower=1)[0]
        half = lapack.dtbtrs(root, y, uplo="L")[0] + random.normal(size=len(y))
        draws[sweep] = x = lapack.dtbtrs(root, half, uplo="L", trans="T")[0]
    return draws[None]


def own_gibbs(y, sweeps, seed, **options):
    fit = cusps.trend_filter(y, noise=1, weight=WEIGHT, draws=sweeps, seed=seed, **options)
    return fit.trace.posterior["trend"].values[:, :, 0]


def rate(sampler, y, sweeps, seed):
    from arviz_stats.base import array_stats

    began = time.perf_counter()
    x = np.moveaxis(sampler(y, sweeps, seed), 2, 0)
    seconds = time.perf_counter() - began
    tail = array_stats.ess(x, method="tail", prob=(0.05, 0.95))
    return min(array_stats.ess(x).min(), tail.min()) / seconds


def trend():
    own_gibbs(series(300), 10, 0)
    ours, plain = (
        median(rate(sampler, series(300), sweeps, seed) for seed in range(3))
        for sampler, sweeps in [(own_gibbs, 8000), (plain_gibbs, 20_000)]
    )
    header("trend filter, n = 300", "cusps", "plain loop", "ratio")
    row("ESS/s", f"{ours:,.0f}", f"{plain:,.0f}", f"{ours / plain:.1f}x")
    lengths, costs = [1_000, 10_000, 100_000], []
    for length in lengths:
        own_gibbs(series(length), 1, 0, warmup=0)
        seconds, sweeps = [], 4_000_000 // length
        for warmup in 0, sweeps:
            began = time.perf_counter()
            own_gibbs(series(length), 1, 0, warmup=warmup)
            seconds.append(time.perf_counter() - began)
        costs.append(f"{1e9 * (seconds[1] - seconds[0]) / (8 * sweeps * length):.0f}")
    header("n", *(f"{length:,}" for length in lengths))
    row("ns a point and sweep", *costs)


def million_rows(who):
    """Seconds, imports and compiling included, and peak gigabytes."""
    problem = quantile(1_000_000, 21)
    table = pd.DataFrame(problem.X[:, 1:]).add_prefix("x").assign(y=problem.y)
    del problem
    began = time.perf_counter()
    if who == "cusps":
        assert cusps.quantile_regression("y ~ .", table, 0.9, seed=0).converged
    else:
        import statsmodels.api as sm

        sm.QuantReg(table.pop("y"), sm.add_constant(table)).fit(0.9)
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    header("a million rows, 20 columns", "seconds", "peak memory")
    for who in "cusps", "statsmodels":
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            seconds, gigabytes = process.submit(million_rows, who).result()
        row(who, f"{seconds:.1f}", f"{gigabytes:.2f} GB")
    trend()
