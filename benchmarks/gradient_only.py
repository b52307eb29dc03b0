"""The proximal sampler beside ULA: cost of a gradient call, error against calls, eta against d."""

import sys
import time
import warnings
from pathlib import Path
from statistics import median

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from arviz_stats.base import array_stats
from problems import PROBLEMS, location
from tables import DOCS, header, row

import cusps

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from clipping import proximal_law
from support import ula_law

KINK = cusps.Potential(grad=lambda x: jnp.sign(x) + x - 1)
SMOOTH = cusps.Potential(grad=lambda x: jnp.tanh(2 * x) + x - 1)


def timed(target, sampler, draws):
    """A run of 1,024 chains, and its median time without compiling."""
    seconds = []
    for length in 8, draws, draws, draws:
        began = time.perf_counter()
        trace = cusps.sample(target, sampler, draws=length, warmup=0, chains=1024, seed=0)
        seconds.append(time.perf_counter() - began)
    return trace, median(seconds[1:])


def cost():
    header("problem", "useful gradient calls", "ns a call", "ns a ULA step", "ratio")
    for title, problem, step, draws in [
        ("example-5.1", location(1, 20), 0.01, 2000),
        ("lasso-10", PROBLEMS["lasso-10"](), 1e-4, 400),
        ("example-5.2, d = 20", location(20, 200), 0.01, 300),
    ]:
        trace, seconds = timed(problem.target(), cusps.Proximal(step), draws)
        calls = trace.attrs["gradient_calls"]
        useful = float((trace.sample_stats["gradient_calls"] + 1).sum()) / calls
        ula = timed(problem.target(), cusps.ULA(step, bias=False), 4 * draws)[1] / (4096 * draws)
        costs = f"{1e9 * seconds / calls:.0f}", f"{1e9 * ula:.0f}", f"{seconds / calls / ula:.1f}x"
        row(title, f"{useful:.0%}", *costs)


def variance_error(law, grid):
    exact = np.exp(-np.abs(grid) - (grid - 1) ** 2 / 2)
    own, true = (p @ grid**2 - (p @ grid) ** 2 for p in (law, exact / exact.sum()))
    return abs(own / true - 1)


def calls_per_effective_sample(sampler):
    trace = cusps.sample(KINK, sampler, init=0.0, ess=10_000, seed=0)
    x = trace.posterior["x"].values
    calls = trace.attrs.get("gradient_calls", x.size * trace.attrs["thin"])
    return calls / array_stats.ess(x)


def ladder(settings, law, sampler):
    """(calls, error) for each setting. Errors this small need quadrature, not simulation."""
    for setting in settings:
        half = 10 * round(1.5 / setting**0.5) + 50
        grid = (np.arange(-half, 2 * half) + 0.5) * 3.5 / half  # The kink is between two nodes.
        yield calls_per_effective_sample(sampler(setting)), variance_error(law(setting, grid), grid)


def accuracy(axes):
    def force(x):
        return np.sign(x) + x - 1

    curves = {
        "Proximal": ladder(
            [0.8, 0.4, 0.2, 0.1, 0.07, 0.05, 0.035, 0.025],
            lambda eta, grid: proximal_law(lambda x: abs(x) + (x - 1) ** 2 / 2, force, eta, grid),
            cusps.Proximal,
        ),
        "ULA": ladder(
            np.geomspace(0.2, 0.0005, 7),
            lambda step, grid: ula_law(force, step, grid),
            lambda step: cusps.ULA(step, bias=False),
        ),
    }
    header("sampler", "gradient calls per effective sample at a variance bias of 0.1%")
    for name, curve in curves.items():
        calls, errors = np.transpose(list(curve))
        worst_from_here = np.maximum.accumulate(errors[::-1])  # An error may pass through zero.
        row(
            name,
            round(np.exp(np.interp(np.log(1e-3), np.log(worst_from_here), np.log(calls[::-1])))),
        )
        axes.loglog(calls, errors, "o-", label=name)
    axes.axhline(1e-3, color="grey", linewidth=0.8)
    axes.set(xlabel="gradient calls per effective sample", ylabel="relative bias of the variance")
    axes.set_title("$U = |x| + (x-1)^2/2$")


def dimension(axes):
    sizes = [1, 3, 10, 30, 100, 300, 1000]
    header("target", *(f"eta at d = {size}" for size in sizes), "slope from d = 10")
    for name, target in ("smooth", SMOOTH), ("kinked", KINK):
        runs = (cusps.sample(target, init=np.zeros(size), draws=1, seed=0) for size in sizes)
        etas = [trace.attrs["eta"] for trace in runs]
        slope = np.polyfit(np.log(sizes[2:]), np.log(etas[2:]), 1)[0]
        row(name, *(f"{eta:.2g}" for eta in etas), f"{slope:.2f}")
        axes.loglog(sizes, etas, "o-", label=f"{name}, slope {slope:.2f}")
    axes.set(xlabel="dimension", ylabel="tuned eta, in posterior variances")
    axes.set_title("Independent coordinates")


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    cost()
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for draw, axes in zip((accuracy, dimension), panels, strict=True):
        draw(axes)
        axes.legend()
    figure.savefig(DOCS / "gradient-only.png", dpi=110)
