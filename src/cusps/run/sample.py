"""`cusps.sample`: check the call, tune, collect, judge."""

import math
import secrets
import warnings
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cusps import checks
from cusps.chains.workers import open_workers
from cusps.errors import BiasWarning, ConvergenceWarning
from cusps.run.collect import INTERRUPTED, Collection, room_for_draws
from cusps.run.progress import Progress
from cusps.run.result import complaint, to_datatree
from cusps.samplers.base import Sampler
from cusps.targets.target import Target, as_target
from cusps.tuning.choice import TUNERS, check_fit, choose
from cusps.tuning.problem import make_problem

if TYPE_CHECKING:
    import xarray

_DRAWS_AFTER_FAULT = 64


def sample(
    target: Target,
    sampler: Sampler | None = None,
    *,
    init: Any = None,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int | None = None,
    ess: float | None = None,
    inverse_temperature: float = 1.0,
    seed: int | None = None,
    progress: bool | None = None,
    max_seconds: float = 600.0,
) -> "xarray.DataTree":
    """Draw from the density proportional to exp(-inverse_temperature * U).

    Args:
        target: U, as a sum of terms, `Potential`s and `LogDensity`s.
        sampler: left out, the best one for the target.
        init: a point to start around, which also gives x its shape. If the terms fix the shape,
            it may instead hold one start a chain along its first axis.
        draws: iterations kept a chain. Left out, the run goes on until it has converged.
        warmup: iterations discarded a chain. Left out, as many as tuning needs.
        chains: 16 by default, and 8 for Gibbs. Every eight can use a core; fewer than 16 use two.
        ess: the bulk and tail effective sample size that every coordinate must reach for the run
            to count as converged, 1000 by default. R-hat must also be under 1.01.
        inverse_temperature: the factor beta on U.
        seed: the same seed gives the same draws, on any number of cores.
        progress: whether to show a bar; by default, on a terminal after two seconds.
        max_seconds: when a run without `draws` stops sampling, converged or not.

    Returns:
        A DataTree in ArviZ's schema with the draws in `posterior["x"]`. Its attributes include
        `sampler`, `accuracy` and `converged`. Ctrl-C returns the draws made so far.
    """
    target = as_target(target)
    if sampler is not None:
        check_fit(target, sampler)
    draws = None if draws is None else checks.count("draws", draws)
    warmup = None if warmup is None else checks.count("warmup", warmup, least=0)
    ess = 1000.0 if ess is None else checks.number("ess", ess)
    max_seconds = checks.number("max_seconds", max_seconds)
    seed = secrets.randbits(63) if seed is None else seed

    with open_workers(seed) as workers, closing(Progress(progress)) as bar:
        problem = make_problem(target, workers, init, chains, inverse_temperature)
        problem = replace(problem, warmup=warmup, draws=draws, ess=ess, max_seconds=max_seconds)
        sampler = sampler or choose(target, problem)
        if chains is None and (problem.init is None or len(problem.init) == 1):
            problem = replace(problem, chains=sampler.chains)
        room = room_for_draws(problem.chains, problem.size, draws)
        workers.on_advance = bar.advance
        workers.while_compiling = lambda: [import_module(m) for m in ("xarray", "arviz_stats.base")]
        tuned = TUNERS[type(sampler)](sampler, problem)
        warmup, ess = tuned.chains.iterations, ess * tuned.ess_margin
        bar.phase("sampling", draws)
        collection, verdict = Collection(tuned.chains), None
        try:
            if draws or tuned.fault:
                collection.extend(draws or _DRAWS_AFTER_FAULT)
            else:
                patience = math.ceil(sampler.patience * max(ess, 1000))
                verdict = collection.until_converged(ess, patience, max_seconds, room)
        except KeyboardInterrupt:
            collection.stopped_by = INTERRUPTED
        if not len(collection):
            raise KeyboardInterrupt
        verdict = verdict or collection.judge(ess)
        review = tuned.review(collection.draws, collection.stopped_by == INTERRUPTED)

    trouble = tuned.fault or review.fault or complaint(collection, verdict, problem)
    if trouble:
        warnings.warn(f"Not converged: {trouble}.", ConvergenceWarning, stacklevel=2)
    if review.bias:
        warnings.warn(f"Biased: {review.bias}.", BiasWarning, stacklevel=2)
    attrs = {
        "sampler": type(sampler).__name__,
        "accuracy": sampler.accuracy,
        "converged": int(not trouble),
        "ess": verdict.ess,
        "r_hat": verdict.r_hat,
        "warmup": warmup,
        "thin": collection.thin,
        "inverse_temperature": problem.inverse_temperature,
        "seed": seed,
    }
    return to_datatree(collection, problem, attrs | tuned.attrs | review.attrs)
