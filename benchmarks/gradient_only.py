"""Samplers that use only gradients: their cost beside HMC's, and their bias against that cost."""

import sys
import time
import warnings
from pathlib import Path

import blackjax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from arviz_stats.base import array_stats
from tables import DOCS, header, row

import cusps
from cusps import precision
from cusps.chains.chains import Chains
from cusps.chains.context import Context
from cusps.geometry.frame import Frame
from cusps.posterior import bind
from cusps.samplers.gradient_hmc import GradientHamiltonian

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from clipping import proximal_law
from support import KINK_MEAN, KINK_VARIANCE, ula_law

POTENTIALS = {
    "kinked": lambda x: (jnp.abs(x) + (x - 1) ** 2 / 2).sum(),
    "smooth": lambda x: (jnp.logaddexp(2 * x, -2 * x) / 2 + (x - 1) ** 2 / 2).sum(),
}
KINK = cusps.Potential(grad=lambda x: jnp.sign(x) + x - 1)
GRADIENTS = {"kinked": KINK, "smooth": cusps.Potential(grad=lambda x: jnp.tanh(2 * x) + x - 1)}
CHAINS, DRAWS, PIECES = 256, 2**14, 8  # A simulated bias has a standard error of about 0.04%.


def measured(target, sampler, size):
    """Gradient calls an effective sample, and effective samples a second without compiling."""
    cusps.sample(target, sampler, init=np.zeros(size), draws=1, warmup=0)
    began = time.perf_counter()
    trace = cusps.sample(target, sampler, init=np.zeros(size), ess=4000, max_seconds=90, seed=0)
    seconds, found = time.perf_counter() - began, trace.attrs
    if "eta" not in found and "leapfrog_steps" not in found:
        return np.nan, np.nan
    iterations = trace.sample_stats.sizes["chain"] * trace.sample_stats.sizes["draw"]
    calls = found.get("gradient_calls") or iterations * found["thin"] * found["leapfrog_steps"]
    return calls / found["ess"], found["ess"] / seconds


def cost(axes):
    sizes = 10, 100, 1000
    header("target", "d", "GradientHMC", "Proximal", "HMC with the value")
    for (name, potential), line in zip(POTENTIALS.items(), ("o-", "o--"), strict=True):
        runs = {"GradientHMC": GRADIENTS[name], "Proximal": GRADIENTS[name]}
        runs["HMC"] = cusps.Potential(potential)
        found = np.array(
            [[measured(t, getattr(cusps, s)(), d) for s, t in runs.items()] for d in sizes]
        )
        for size, cells in zip(sizes, found, strict=True):
            row(name, size, *(f"{calls:,.0f}; {rate:,.0f}" for calls, rate in cells))
        for i, sampler in enumerate(runs):
            axes.loglog(
                sizes,
                found[:, i, 0],
                line,
                color=f"C{(0, 1, 4)[i]}",
                label=sampler if line == "o-" else None,
            )
    axes.set(xlabel="dimension", ylabel="gradient calls per effective sample")
    axes.set_title("Kinked (solid) and smooth (dashed)")


def simulated(piece):
    """The cost and the bias of a sampler. `piece` gives draws, and the calls for each."""
    variances = []
    for number in range(PIECES):
        x, calls = piece(number)
        variances.append((squares := (x - KINK_MEAN) ** 2).mean())
    ess = min(array_stats.ess(x[:8]), array_stats.ess(squares[:8]))
    return calls * x[:8].size / ess, abs(np.mean(variances) / KINK_VARIANCE - 1)


def gradient_hmc(steps):
    with precision.chosen(True):
        energy = bind(KINK, 0.0).energy(Frame(np.array([KINK_MEAN]), np.array([0.73])))
        kernel = GradientHamiltonian().replace(rough=False, step_size=1.88 / steps, steps=steps)
        chains = Chains(Context(np.random.default_rng(0)), kernel, energy, CHAINS)
        chains.restart(np.zeros((CHAINS, 1)))
        chains.skip(100)

        def piece(_):
            draws = chains.advance(DRAWS)
            return energy.frame.to_x(draws["position"])[..., 0], draws["gradient_calls"].mean()

        return simulated(piece)


def microcanonical(step_size):
    """It needs two dimensions or more, so it gets two copies. A step takes two gradients."""
    thin = max(round(0.8 / step_size), 1)
    algorithm = blackjax.mclmc(lambda x: -POTENTIALS["kinked"](x), L=1.5, step_size=step_size)

    def draw(state, key):
        keys = jax.random.split(key, thin)
        state = jax.lax.scan(lambda s, k: (algorithm.step(k, s)[0], None), state, keys)[0]
        return state, state.position[0]

    def chain(key):
        keys = jax.random.split(key, DRAWS + 101)
        return jax.lax.scan(draw, algorithm.init(jnp.ones(2), keys[0]), keys[1:])[1][100:]

    run = jax.jit(lambda n: jax.vmap(chain)(jax.random.split(jax.random.key(n), CHAINS)))
    with jax.enable_x64():
        return simulated(lambda number: (np.array(run(number)), 2 * thin))


def variance_error(law, grid):
    exact = np.exp(-np.abs(grid) - (grid - 1) ** 2 / 2)
    own, true = (p @ grid**2 - (p @ grid) ** 2 for p in (law, exact / exact.sum()))
    return abs(own / true - 1)


def calls_per_effective_sample(sampler):
    trace = cusps.sample(KINK, sampler, init=0.0, ess=10_000, seed=0)
    x = trace.posterior["x"].values
    calls = trace.attrs.get("gradient_calls", x.size * trace.attrs["thin"])
    return calls / min(array_stats.ess(x), array_stats.ess((x - KINK_MEAN) ** 2))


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
        "GradientHMC": map(gradient_hmc, [2, 3, 4, 5, 6]),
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
        "BlackJAX, unadjusted microcanonical": map(microcanonical, [1.6, 0.8, 0.4, 0.2]),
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


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for draw, axes in zip((accuracy, cost), panels, strict=True):
        draw(axes)
        axes.legend()
    figure.savefig(DOCS / "gradient-only.png", dpi=110)
