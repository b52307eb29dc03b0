"""The sampler that `sample` chooses, against the other exact one, on a sweep of lassos."""

import time
import warnings

import numpy as np
from tables import header, row

import cusps
from cusps import terms

SHAPES = (30, 10), (3000, 10), (20, 100), (60, 100), (300, 100), (40, 400), (200, 400), (1200, 400)
WEIGHTS = 0.3, 3, 30


def seconds(target, sampler, limit):
    """To ESS 2,000, once compiled; and the sampler's name."""
    cusps.sample(target, sampler, draws=1, warmup=0, seed=0)
    began = time.perf_counter()
    trace = cusps.sample(target, sampler, ess=2000, seed=0, max_seconds=limit)
    took = time.perf_counter() - began
    return took if trace.attrs["converged"] else np.inf, trace.attrs["sampler"]


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    header("n", "d", *(f"weight {weight}" for weight in WEIGHTS))
    for rows, size in SHAPES:
        random, cells = np.random.default_rng(rows + size), []
        X = random.normal(size=(rows, size)) + 0.5 * random.normal(size=(rows, 1))
        y = X[:, :5].sum(1) + random.normal(size=rows)
        for weight in WEIGHTS:
            target = terms.Quadratic(X, offset=y) + terms.L1(weight=weight)
            own, name = seconds(target, None, 60)
            other, _ = seconds(target, cusps.HMC() if name == "Gibbs" else cusps.Gibbs(), own)
            cells.append(f"{name}, {own:.2f} s, {max(own / other, 1):.1f}x")
        row(rows, size, *cells)
