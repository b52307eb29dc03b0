"""One run from end to end: tune, collect, judge."""

import math
import warnings
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import psutil

from cusps import errors, precision
from cusps.chains.compiler import accelerated, device
from cusps.chains.sheet import Sheet
from cusps.chains.workers import open_workers
from cusps.run.checkpoint import Checkpoint
from cusps.run.collect import AMPLE_NUMBERS, FIRST_LOOK, INTERRUPTED, Collector, room_for_draws
from cusps.run.fingerprint import fingerprint
from cusps.run.kept import Kept
from cusps.run.options import Options
from cusps.run.progress import Progress
from cusps.run.result import complaint, to_datatree
from cusps.run.variables import Variables
from cusps.targets.target import Target
from cusps.tuning.choice import TUNERS, check_fit, choose, default_chains
from cusps.tuning.problem import Problem, make_problem

if TYPE_CHECKING:
    import xarray

_DRAWS_AFTER_FAULT = 64

Notes = list[tuple[str, str]]  # the class and the text of each warning


def warn(notes: Notes, stacklevel: int) -> None:
    for kind, text in notes:
        category = errors.BiasWarning if kind == "BiasWarning" else errors.ConvergenceWarning
        warnings.warn(text, category, stacklevel + 1)


def drive(target: Target, options: Options) -> tuple["xarray.DataTree", Notes]:
    """Sample under opened options."""
    if options.sampler is not None:
        check_fit(target, options.sampler)
    with (
        precision.chosen(options.precision == "double"),
        open_workers(options.seed, options.executor) as workers,
        closing(Progress(options.progress)) as bar,
    ):
        beta = options.inverse_temperature
        problem = make_problem(target, workers, options.init, options.chains, beta)
        sampler = options.sampler or choose(target, problem)
        variables = Variables(problem, options.dims, options.coords)
        checkpoint = _checkpoint(target, problem, options)
        plan = (checkpoint and checkpoint.plan) or _plan(problem, sampler, options)
        ess = options.ess or 1000.0
        problem = replace(problem, warmup=options.warmup, max_seconds=options.max_seconds)
        problem = replace(problem, chains=plan["chains"], draws=plan["draws"], ess=ess)
        kept = Kept(Sheet(problem.chains, 0), plan["keep"], judged=options.returned)
        advice = "" if options.in_memory else ", or pass keep= or checkpoint="
        room = room_for_draws(problem.chains, problem.size, kept.most or options.draws, advice)
        goal, found = 0, None
        if checkpoint:
            checkpoint.plan = plan
            goal, found = checkpoint.load_draws(kept), checkpoint.result([options.draws, ess])
        if not found:
            workers.on_advance = bar.advance
            workers.while_compiling = partial(_import_for_later, kept)
            found = _run(problem, sampler, options, kept, checkpoint, goal, room, bar, variables)
        trace = to_datatree(kept, variables, found["attrs"], checkpoint, workers)
    return trace, found["notes"]


def _import_for_later(kept: Kept) -> None:
    import_module("xarray")
    if not kept.most or kept.most >= FIRST_LOOK:  # or else the stream gives the verdict
        import_module("arviz_stats.base")


def _checkpoint(target: Target, problem: Problem, options: Options) -> Checkpoint | None:
    if not options.checkpoint:
        return None
    names = "warmup", "chains", "keep", "precision"
    settings = {name: getattr(options, name) for name in names}
    settings["inverse_temperature"] = problem.inverse_temperature
    sampler = options.sampler
    settings["sampler"] = sampler and type(sampler).__name__
    settings |= vars(sampler) if sampler else {}
    settings["the unknown weights"] = [
        [prior.name, prior.shape, prior.rate, power]
        for part in target.parts
        for prior, power in part.unknowns
    ]
    init = problem.model["start"] if problem.model else options.init
    return Checkpoint(options.checkpoint, options.name, settings, lambda: fingerprint(target, init))


def _plan(problem: Problem, sampler: Any, options: Options) -> dict[str, Any]:
    """How many chains to run, and how many of their draws to hold in memory."""
    chains, keep, spill = problem.chains, options.keep, False
    if options.chains is None and (problem.init is None or len(problem.init) == 1):
        chains = default_chains(sampler, problem)
    numbers, mapped = chains * problem.size, problem.plane or problem.model
    few = min(max(2**23 // numbers, 32), 2 * FIRST_LOOK)
    if keep and mapped:
        raise ValueError("keep= does not work with equalities, or with a PyMC or NumPyro model")
    keep = few if options.stream else keep
    if not (keep or options.in_memory):
        if not options.draws and not mapped and 2 * FIRST_LOOK * numbers > AMPLE_NUMBERS:
            keep = few
        elif options.draws and options.checkpoint:
            try:
                room_for_draws(chains, problem.size, options.draws)
            except MemoryError:
                keep, spill = few, True
    keep = keep and keep - keep % 2
    return {"chains": chains, "draws": options.draws, "keep": keep, "spill": spill}


def _run(
    problem: Problem,
    sampler: Any,
    options: Options,
    kept: Kept,
    checkpoint: Checkpoint | None,
    goal: int,
    room: int,
    bar: Progress,
    variables: Variables,
) -> dict[str, Any]:
    """Fill `kept`, and return the result's attributes and warnings."""
    workers = problem.workers
    workers.journal = checkpoint.journal("warm-up") if checkpoint else None
    try:
        tuned = TUNERS[type(sampler)](sampler, problem)
    finally:
        if workers.journal:
            workers.journal.flush()
    chains, warmup, ess = tuned.chains, tuned.chains.iterations, problem.ess * tuned.ess_margin
    if checkpoint:
        checkpoint.load_chains(chains)
    if kept.most and hasattr(psutil, "heap_trim"):
        psutil.heap_trim()  # On an image, malloc sits on 0.2 GB that the compiler has freed.
    bar.phase("sampling", options.draws and max(options.draws - kept.done, 0))
    collector, verdict = Collector(chains, kept, checkpoint, goal), None
    try:
        if options.draws or tuned.fault:
            collector.extend(options.draws or _DRAWS_AFTER_FAULT)
        else:
            patience = math.ceil(sampler.patience * max(ess, 1000))
            verdict = collector.until_converged(ess, patience, options.max_seconds, room)
    except KeyboardInterrupt:
        if not len(kept):
            raise
        collector.stopped_by = INTERRUPTED
    if checkpoint:
        workers.journal = checkpoint.journal(f"review {kept.dropped + kept.done}")
        checkpoint.save(chains, kept, collector.goal)  # It is written while the draws are judged.
    if shortened := bool(options.draws and not kept.most and options.draws < kept.done):
        kept.done = options.draws or 0
    verdict = verdict or kept.judge(ess, workers)
    review = tuned.review(kept.draws, collector.stopped_by == INTERRUPTED)

    notes = []
    failing = complaint(verdict, kept.done, collector.stopped_by, variables)
    if trouble := tuned.fault or review.fault or failing:
        notes.append(("ConvergenceWarning", f"Not converged: {trouble}."))
    if review.bias:
        notes.append(("BiasWarning", f"Biased: {review.bias}."))
    attrs = {
        "sampler": type(sampler).__name__,
        "accuracy": sampler.accuracy,
        "converged": int(not trouble),
        "ess": verdict.ess,
        "r_hat": verdict.r_hat,
        "warmup": warmup,
        "thin": kept.thin,
        "inverse_temperature": problem.inverse_temperature,
        "seed": options.seed,
        "device": "Dask" if options.executor else device(0).device_kind,
        "devices": chains.devices if accelerated() else 1,
        "precision": options.precision,
    }
    attrs |= tuned.attrs | review.attrs
    if options.precision == "single":
        attrs["accuracy"] = "approximate"
    found = {"attrs": attrs, "notes": notes, "request": [options.draws, problem.ess]}
    if checkpoint and not (collector.stopped_by or shortened):
        checkpoint.finish(found)
    elif checkpoint:
        checkpoint.wait()
    return found
