"""Time to an sd map within 5% RMS of an exact one, and the growth of time with the image."""

import os
import resource
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
from scipy import ndimage
from tables import DOCS, header, row

import cusps

GOAL = 0.05
BOX = np.full((5, 5), 1 / 25)


def picture(name, side):
    from skimage import data, transform

    return transform.resize(getattr(data, name)(), (side, side), preserve_range=True)


@dataclass
class Problem:
    name: str
    side: int
    noise: float
    blurred: bool  # or else half its pixels are missing
    weight: float
    by_hand: tuple  # the best SK-ROCK of six, judged against the exact map

    def __post_init__(self):
        random, x = np.random.default_rng(0), picture(self.name, self.side)
        self.y = ndimage.convolve(x, BOX, mode="wrap") if self.blurred else x
        self.y = self.y + self.noise * random.normal(size=x.shape)
        if not self.blurred:
            self.y[random.random(x.shape) < 0.5] = np.nan

    def __str__(self):
        return f"{self.name}, {self.side}, {'blur' if self.blurred else 'gaps'}, {self.noise:g}"

    def fit(self, sampler, draws, seed=0, **options):
        operator = cusps.operators.Convolution(BOX, "wrap") if self.blurred else None
        options |= {"noise": self.noise, "weight": self.weight, "sampler": sampler}
        return cusps.restore(self.y, operator, draws=draws, seed=seed, **options)

    def sd(self, *arguments, **options):
        """The map, and the seconds that the call took."""
        began = time.perf_counter()
        return self.fit(*arguments, **options).sd, time.perf_counter() - began

    def tuned(self, stages, smoothing, share):
        """SK-ROCK with a smoothing in units of noise^2, and a share of its longest stable step."""
        smoothing *= self.noise**2
        stable = self.fit(cusps.SKROCK(None, smoothing, 1, stages), 8, warmup=0)
        step = share * stable.trace.attrs["step_size"]
        return cusps.SKROCK(step, smoothing, 1, stages)

    def within(self, sampler, seconds):
        """A run of about this length, a tenth of it burn-in."""
        self.sd(sampler, 8, warmup=0)
        fixed, draws = self.sd(sampler, 8, warmup=0)[1], 8
        while (
            took := self.sd(sampler, draws := 3 * draws, warmup=0)[1] - fixed
        ) < seconds / 30 + fixed:
            pass
        draws = int(0.9 * draws * (seconds - fixed) / took)
        return self.sd(sampler, draws, warmup=draws // 9)

    def elsewhere(self, python, script, method, seconds):
        with tempfile.TemporaryDirectory() as folder:
            job = Path(folder, "job.npz")
            np.savez(job, y=self.y, noise=self.noise, weight=self.weight, seconds=seconds)
            command = [os.environ[python], Path(__file__).with_name(script), job, method]
            subprocess.run(command, check=True)
            return np.load(job)["sd"], seconds


def judge(problem, draws=300):
    """The RMS error of a map. Two exact runs' own errors drop out of the product."""
    first, second = (problem.sd(cusps.SpectralHMC(exact=True), draws, seed)[0] for seed in (1, 2))
    scale = ndimage.uniform_filter((first + second) / 2, 3)
    return lambda sd: np.sqrt(np.mean((sd - first) * (sd - second) / scale**2))


PROBLEMS = [
    ("camera", 128, 0.5, True, 0.05, (15, 1, 0.9)),
    ("coins", 128, 2.0, True, 0.08, (4, 1, 0.9)),
    ("camera", 256, 0.5, True, 0.05, (15, 1, 0.9)),
    ("coins", 128, 2.0, False, 0.08, (6, 1, 0.3)),
]
# Each runs if a variable names an interpreter that has it, for at most so many times our time.
OTHERS = {
    "CUQIpy's MYULA": ("CUQIPY_PYTHON", "cuqipy_myula.py", "MYULA", 50),
    "deepinv's SK-ROCK": ("DEEPINV_PYTHON", "deepinv_langevin.py", "SK-ROCK", 11),
    "deepinv's ULA": ("DEEPINV_PYTHON", "deepinv_langevin.py", "ULA", 11),
}


def against(run, error, own, most):
    """The time to the goal as a multiple of `own`, or the error left after `most` times that."""
    sd, took = run(most * own)
    if error(sd) > GOAL:
        return f"over {took / own:.0f}x ({error(sd):.0%})"
    seconds = took * (error(sd) / GOAL) ** 2  # Error falls as the root of time at best.
    while seconds < took and error((found := run(seconds))[0]) > GOAL:
        seconds *= 1.2
    return f"{(found[1] if seconds < took else took) / own:.1f}x"


def race():
    others = {name: how for name, how in OTHERS.items() if how[0] in os.environ}
    names = "SK-ROCK by hand", "SK-ROCK", "MYULA", *others
    header("picture, side, damage, noise", "default", *names)
    for problem in (Problem(*settings) for settings in PROBLEMS):
        error, draws = judge(problem), 120
        problem.sd(None, 8)
        while error(problem.sd(None, draws)[0]) > GOAL:
            draws = int(1.15 * draws)
        own = median(problem.sd(None, draws)[1] for _ in range(3))
        rivals = (problem.tuned(*problem.by_hand), 5), (cusps.SKROCK(), 11), (cusps.MYULA(), 55)
        runs = [(partial(problem.within, sampler), most) for sampler, most in rivals]
        runs += [(partial(problem.elsewhere, *how), most) for *how, most in others.values()]
        row(problem, f"{own:.1f} s", *(against(run, error, own, most) for run, most in runs))


def blurred_photograph(side):
    kernel = ndimage.gaussian_filter(np.pad([[1.0]], 4), 1.5, mode="constant")
    y = ndimage.convolve(picture("camera", side), kernel / kernel.sum())
    y += 3 * np.random.default_rng(0).normal(size=y.shape)
    return y, cusps.operators.Convolution(kernel / kernel.sum())


def with_defaults(y, operator):
    side = len(y)
    began = time.perf_counter()
    fit = cusps.restore(y, operator, seed=0)
    seconds = time.perf_counter() - began
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    if side == 256:
        fit.plot().savefig(DOCS / "restoration.png", dpi=80)
    cells = f"{seconds:.0f}", f"{1e6 * seconds / side**2:.0f}", f"{gigabytes:.2f} GB"
    return *cells, f"{fit.trace.attrs['bias']:.1%}", "yes" if fit.converged else "no"


def growth(sides=(128, 256, 512, 1024)):
    header("side", "seconds", "microseconds a pixel", "peak memory", "bias", "converged")
    for side in sides:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            row(side, *process.submit(with_defaults, *blurred_photograph(side)).result())


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    growth()  # First, since a new process inherits its parent's peak memory.
    race()
