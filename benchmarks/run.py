"""Run cusps and its peers side by side, and print the tables of docs/benchmark.md.

Usage: python benchmarks/run.py [NAME ...], where a name is a problem or a section.
"""

import math
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from contestants import PEERS
from measure import measure
from problems import PROBLEMS, location
from tables import header, row

FAILED_PEER_RATIO = 100


def note(text):
    print(text, file=sys.stderr, flush=True)


def counts(run, reference):
    """Whether a run has mixed, and its means and sds agree with the reference's."""
    if not run.r_hat < 1.01:
        return False
    error = 5 * reference.sd * math.sqrt(1 / run.ess + 1 / reference.ess)
    gaps = np.abs([run.mean - reference.mean, run.sd - reference.sd])
    return (gaps < error).all()


def rate(run, reference):
    return run.ess / run.seconds if counts(run, reference) else 0.0


def cold_seconds(name, problem, draws, seed, reference):
    """From a new process to ESS 1000. A peer is told how many draws to make, and checks nothing."""
    for _ in range(4):
        (run,) = measure("cold", name, problem, draws=draws, seeds=[seed])
        if run.ess >= 1000 and counts(run, reference):
            return run.seconds
        if draws is None:
            break
        draws = int(1.5 * draws)
    return math.inf


def peers(problem):
    """A reference run, and the best peer setting's warm rate and the soonest one's cold time.

    Every setting runs once, and the winners give the median of three.
    """
    first = {name: measure("warm", name, problem)[0] for name in PEERS}
    reference = max(first.values(), key=lambda run: run.ess * (run.r_hat < 1.01))
    ranked = sorted(first, key=lambda name: rate(first[name], reference))
    again = measure("warm", ranked[-1], problem, draws=first[ranked[-1]].draws, seeds=[1, 2])
    warm = median(rate(run, reference) for run in [first[ranked[-1]], *again])

    needed = {name: math.ceil(1400 * run.draws / run.ess) for name, run in first.items()}
    champions = {name.split(",")[0]: name for name in ranked if first[name].ess > 100}.values()
    cold = {name: cold_seconds(name, problem, needed[name], 0, reference) for name in champions}
    soonest = min(cold, key=cold.get)
    more = [cold_seconds(soonest, problem, needed[soonest], seed, reference) for seed in (1, 2)]
    for name, run in first.items():
        note(f"  {name}: {rate(run, reference):,.0f} ESS/s, cold {cold.get(name, math.nan):.1f} s")
    return reference, (warm, ranked[-1]), (median([cold[soonest], *more]), soonest)


def compare(title, problem):
    reference, (theirs, best), (their_cold, soonest) = peers(problem)
    own = measure("warm", "cusps", problem, seeds=[0, 1, 2])
    ours = median(rate(run, reference) for run in own)
    our_cold = median(cold_seconds("cusps", problem, None, seed, reference) for seed in range(3))
    row(
        title,
        f"{ours:,.0f}",
        f"{theirs:,.0f} ({best})",
        f"{ours / theirs if theirs else FAILED_PEER_RATIO * (ours > 0):.1f}x",
        f"{our_cold:.1f} s",
        f"{their_cold:.1f} s ({soonest})",
        f"{own[0].megabytes:,.0f} MB",
    )


def posteriors(names):
    header("problem", "cusps ESS/s", "best peer", "ratio", "cusps cold", "soonest peer", "memory")
    for name in names:
        compare(name, PROBLEMS[name]())


def langevin():
    header("problem", "chains", "draws", "cusps steps/s", "BlackJAX steps/s", "ratio", "memory")
    examples = {"example-5.1": location(1, 20), "example-5.2": location(100, 1000)}
    for (title, problem), chains, keep in product(examples.items(), (4, 1024), (False, True)):
        if keep and problem.size > 1:  # There the gradient is all that costs.
            continue
        options = {"chains": chains, "keep": keep, "draws": 8, "seeds": [0, 1, 2]}
        runs = [measure("warm", name, problem, **options) for name in ("cusps ULA", "BlackJAX ULA")]
        ours, theirs = (median(chains * r.draws / r.seconds for r in three) for three in runs)
        rates = f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"
        row(title, chains, "kept" if keep else "dropped", *rates, f"{runs[0][0].megabytes:,.0f} MB")


MODULES = "gradient-only posteriordb large-models images hard-geometry long-runs choice interfaces"
SECTIONS = [
    "langevin",
    *MODULES.split(),
    "quantile-coverage",
    "trends",
    "sparse-and-grouped",
    "cores",
]
if "CUSPS_DATA" not in os.environ:
    SECTIONS.remove("posteriordb")

if __name__ == "__main__":
    chosen = sys.argv[1:] or [*PROBLEMS, *SECTIONS]
    if unknown := set(chosen) - {*PROBLEMS, *SECTIONS}:
        sys.exit(f"unknown: {', '.join(unknown)}. Choose from {', '.join([*PROBLEMS, *SECTIONS])}")
    if problems := [name for name in chosen if name in PROBLEMS]:
        posteriors(problems)
    for name in chosen:
        if name == "langevin":
            langevin()
        elif name in SECTIONS:  # In a new process, so that each compiles and grows by itself.
            module = "pymc_models" if name == "posteriordb" else name.replace("-", "_")
            code = f"import {module}; {module}.main()"
            subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
