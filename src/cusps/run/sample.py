"""`cusps.sample`, and one run from end to end: bind, choose, tune, collect, judge."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Literal

import numpy as np
import psutil

from cusps import precision
from cusps.backend import accelerated, device, device_count
from cusps.chains.buffer import DrawBuffer
from cusps.chains.context import Context, OutOfTime, random_stream
from cusps.chains.threads import ONE_BLAS_THREAD
from cusps.posterior import Posterior, bind
from cusps.run.checkpoint import Checkpoint, begun_whole
from cusps.run.collect import INTERRUPTED, Collector, out_of_time
from cusps.run.judge import Judge
from cusps.run.kept import KeptDraws
from cusps.run.options import DEFAULT_ESS, Options, Run, open_run
from cusps.run.plan import Plan, make_plan, room_for_draws
from cusps.run.progress import Progress
from cusps.run.result import Result, make_result, of_verdict
from cusps.run.variables import Variables
from cusps.terms.target import Target, as_target
from cusps.tuning.base import Findings, Sampler, Warmup
from cusps.tuning.choice import best_form, choose, default_chains, named
from cusps.types import Attrs, Coords, Dims, Point

if TYPE_CHECKING:
    import xarray

_DRAWS_AFTER_FAULT = 64  # to look at; no number of them could be trusted


def sample(
    target: Target,
    sampler: Sampler | None = None,
    *,
    init: Point | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int | None = None,
    ess: float | None = None,
    inverse_temperature: float = 1.0,
    seed: int | None = None,
    progress: bool | None = None,
    max_seconds: float | None = None,
    keep: int | None = None,
    dims: Dims | None = None,
    coords: Coords | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: object = None,
    precision: Literal["double", "single"] = "double",
) -> "xarray.DataTree":
    """Draw from the density proportional to exp(-inverse_temperature * U).

    Args:
        target: U, as a sum of terms, `Potential`s and `LogDensity`s.
        sampler: left out, the best one for the target.
        init: a point to start around, which also gives x its shape. If the terms fix the shape,
            it may instead hold one start a chain along its first axis. A dict makes x a dict.
            For another library's model it has values of some variables, on their own scale.
        draws: iterations kept a chain. Left out, the run goes on until it has converged.
        warmup: iterations discarded a chain. Left out, as many as tuning needs.
        chains: by default 16, and fewer for Gibbs and images. Every eight can use a core.
        ess: the bulk and tail effective sample size that every coordinate must reach for the run
            to count as converged, 1000 by default. R-hat must also be under 1.01.
        inverse_temperature: the factor beta on U.
        seed: the same seed gives the same draws, on any number of cores.
        progress: whether to show a bar; by default, on a terminal after two seconds.
        max_seconds: when the whole call ends, converged or not. By default that is after 600
            seconds, or never if `draws` is given.
        keep: hold at most this many evenly spaced draws a chain, and stream all of them into the
            result's `summary`. A run of open length does so by itself if x is very large.
        dims, coords: the names of each variable's dimensions, and the labels along each.
        checkpoint: a file. The same call again goes on from it, or extends it to more `draws`.
        executor: a `dask.distributed.Client` to spread the chains over. The draws are the same.
        precision: "single" is faster on most GPUs, and is marked approximate.

    Returns:
        A DataTree in ArviZ's schema with the draws in `posterior["x"]`. Its attributes include
        `sampler`, `accuracy` and `converged`. Ctrl-C returns the draws made so far.
    """
    given = dict(locals())
    target = as_target(given.pop("target"))
    options = Options(**given)
    with open_run(options, options.start_clock()) as run:
        result = drive(target, run)
    return result.warned(stacklevel=2)


def drive(target: Target, run: Run) -> Result:
    options = run.options
    with ExitStack() as stack:
        stack.enter_context(ONE_BLAS_THREAD)
        stack.enter_context(precision.chosen(options.precision == "double"))
        posterior = bind(target, options.init, options.chains, options.inverse_temperature)
        if not (options.sampler or begun_whole(run)):
            posterior = best_form(posterior)
        sampler = choose(options.sampler, posterior)
        variables = Variables(posterior, options.dims, options.coords)
        chains = options.chains or default_chains(sampler, posterior)
        plan = make_plan(run, type(sampler).__name__, chains, variables)
        checkpoint = Checkpoint(run.archive, run, posterior, plan) if run.archive else None
        plan = checkpoint.plan if checkpoint else plan
        sampler = options.sampler or named(plan.sampler)
        advice = "" if run.use.in_memory else ", or pass keep= or checkpoint="
        room = room_for_draws(plan.chains, variables.numbers, plan.keep or options.draws, advice)
        kept = KeptDraws(DrawBuffer(plan.chains, 0), plan.keep, _summarised(run, plan, variables))
        goal, judge = checkpoint.load_draws(kept) if checkpoint else 0, Judge(kept, variables, run)
        if checkpoint and (stored := checkpoint.result(run)):
            findings, judged = stored
            findings += Findings() if judged else of_verdict(judge.at_the_end(), kept)
        else:
            bar = stack.enter_context(closing(Progress(options.progress)))
            random, cluster = random_stream(run.seed, run.number or 0), None
            if options.executor is not None:
                from cusps.chains.cluster import Cluster

                cluster = stack.enter_context(closing(Cluster(options.executor)))
            prepare = cache(lambda: variables.rehearse(plan.spill))
            journal = checkpoint.journal("warm-up") if checkpoint else None
            context = Context(random, run.clock, bar.advance, prepare, journal, cluster)
            warmup = Warmup(posterior, context, plan.chains, options.warmup, plan.draws, run.ess)
            try:
                findings = _sample(sampler, warmup, judge, checkpoint, goal, room, bar)
            except OutOfTime as stop:
                findings = _unready(stop, judge)
        findings = _of_settings(run, sampler, posterior, plan) + findings
        if options.precision == "single":
            findings += Findings({"accuracy": "approximate"})
        return make_result(
            Findings(fault=checkpoint.fault if checkpoint else None) + findings, judge, checkpoint
        )


def _summarised(
    run: Run, plan: Plan, variables: Variables
) -> Callable[[np.ndarray], np.ndarray] | None:
    """What a streamed summary is of, if not the position."""
    if derived := run.use.derived:
        return lambda x: np.concatenate([x, derived(x)], -1)
    return partial(variables.judged, view=None) if variables.mapped and not plan.spill else None


def _sample(
    sampler: Sampler,
    warmup: Warmup,
    judge: Judge,
    checkpoint: Checkpoint | None,
    goal: int,
    room: int,
    bar: Progress,
) -> Findings:
    run, kept, draws, context = judge.run, judge.kept, judge.run.options.draws, warmup.context
    try:
        tuned = sampler.tune(warmup)
    finally:
        if context.journal:
            context.journal.flush()
    chains, judge = tuned.chains, replace(judge, margin=tuned.ess_margin)
    findings = Findings({"warmup": chains.iterations}) + tuned.findings
    if checkpoint:
        checkpoint.load_chains(chains)
    if kept.most and hasattr(psutil, "heap_trim"):
        psutil.heap_trim()  # On an image, malloc sits on 0.2 GB that the compiler has freed.

    bar.phase("sampling", draws and max(draws - kept.done, 0))
    collector, verdict = Collector(chains, kept, checkpoint, goal), None
    try:
        if draws or findings.fault:
            collector.extend(draws or _DRAWS_AFTER_FAULT)
        else:
            patience = math.ceil(sampler.patience * max(judge.wanted, DEFAULT_ESS))
            verdict = collector.until_converged(judge, patience, room)
    except OutOfTime as stop:
        stop.attrs |= findings.attrs
        raise
    except KeyboardInterrupt:
        if not len(kept):
            raise
        collector.stopped_by = INTERRUPTED
    stopped_by, made = collector.stopped_by, kept.done
    if checkpoint:
        context = replace(context, journal=checkpoint.journal(f"review {kept.dropped + made}"))
        checkpoint.save(chains, kept, collector.goal)  # It is written while draws are judged.
    if draws and not kept.most:  # A checkpoint may hold more than is asked for.
        kept.done = min(made, draws)

    try:
        verdict = verdict or judge.at_the_end()
        findings += tuned.review(kept.draws, None if stopped_by == INTERRUPTED else context)
    except (KeyboardInterrupt, OutOfTime) as stop:
        stopped_by = out_of_time(run.clock) if isinstance(stop, OutOfTime) else INTERRUPTED
        verdict = verdict or judge.at_the_end()
        findings += tuned.review(kept.draws, None)
    findings += of_verdict(verdict, kept, stopped_by)
    if draws and made < draws and not findings.fault:
        findings += Findings(note=f"Only {made:,} draws a chain, as {stopped_by}.")
    if checkpoint and not stopped_by and made == kept.done:
        checkpoint.finish(run, findings)
    elif checkpoint:
        checkpoint.wait()
    return findings


def _unready(stop: OutOfTime, judge: Judge) -> Findings:
    """With no draw to return, it returns where the chains are."""
    if not len(kept := judge.kept):
        kept.make_room(1)
        x = np.resize(stop.x, (kept.buffer.count, stop.x.shape[1]))
        kept.take(slice(None), 0, {"position": x[:, None]})
        kept.done = 1
    fault = f"{out_of_time(judge.run.clock)} before warm-up had ended. Raise it"
    return Findings({"warmup": 0} | stop.attrs, fault) + of_verdict(judge(final=True), kept)


def _of_settings(run: Run, sampler: Sampler, posterior: Posterior, plan: Plan) -> Findings:
    attrs: Attrs = {
        "sampler": type(sampler).__name__,
        "accuracy": sampler.accuracy,
        "inverse_temperature": posterior.inverse_temperature,
        "seed": run.seed if run.seed < 2**63 else str(run.seed),
        "device": "Dask" if run.options.executor else device(0).device_kind,
        "devices": min(device_count(), plan.chains) if accelerated() else 1,
        "precision": run.options.precision,
    }
    model = posterior.model
    return Findings(attrs | ({"recognised": ", ".join(model.recognised)} if model else {}))
