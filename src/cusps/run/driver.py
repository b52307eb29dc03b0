"""One run from end to end: tune, collect, judge."""

import math
import warnings
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from cusps import errors, precision
from cusps.chains.clock import OutOfTime
from cusps.chains.compiler import accelerated, device, device_count
from cusps.chains.sheet import Sheet
from cusps.chains.workers import open_workers
from cusps.run.checkpoint import Checkpoint
from cusps.run.collect import (
    AMPLE_NUMBERS,
    FIRST_LOOK,
    INTERRUPTED,
    Collector,
    out_of_time,
    room_for_draws,
)
from cusps.run.diagnostics import Verdict
from cusps.run.fingerprint import Fingerprint
from cusps.run.judge import Judge
from cusps.run.kept import Kept
from cusps.run.options import DEFAULT_ESS, Options
from cusps.run.progress import Progress
from cusps.run.result import complaint, to_datatree
from cusps.run.variables import Variables
from cusps.targets.target import Target
from cusps.tuning.choice import TUNERS, check_fit, choose, default_chains
from cusps.tuning.problem import Problem, Review, make_problem

if TYPE_CHECKING:
    import xarray

_DRAWS_AFTER_FAULT = 64
# Runs that are stacked all return one number of draws: enough to show their ESS and R-hat.
_STACKED_DRAWS, _STACKED_DRAWS_AN_ESS = 4096, 3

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
        open_workers(options.seed, options.executor, options.number) as workers,
        closing(Progress(options.progress)) as bar,
    ):
        beta, workers.clock = options.inverse_temperature, options.clock
        problem = make_problem(target, workers, options.init, options.chains, beta)
        sampler = options.sampler or choose(target, problem)
        variables = Variables(problem, options.dims, options.coords)
        checkpoint, numbers = (
            _checkpoint(target, problem, options),
            problem.size + variables.numbers,
        )
        plan = (checkpoint and checkpoint.plan) or _plan(problem, sampler, options, numbers)
        if checkpoint and plan["spill"] and not checkpoint.plan and checkpoint.draws_path.exists():
            raise FileExistsError(f"the draws would replace {checkpoint.draws_path}; move it first")
        ess, count = options.ess or DEFAULT_ESS, plan["chains"]
        problem = replace(
            problem, warmup=options.warmup, chains=count, draws=plan["draws"], ess=ess
        )
        kept = Kept(Sheet(count, 0), plan["keep"])
        judge = Judge(kept, variables, workers, ess, returned=options.returned, view=options.view)
        if options.evenly and not options.draws:
            stacked = max(_STACKED_DRAWS, _STACKED_DRAWS_AN_ESS * ess)
            judge.length = max(math.ceil(stacked / count), FIRST_LOOK)
        advice = "" if options.in_memory else ", or pass keep= or checkpoint="
        room = room_for_draws(count, numbers, kept.most or options.draws, advice)
        run, goal, found = _Run(problem, sampler, options, judge, checkpoint), 0, None
        if checkpoint:
            checkpoint.plan = plan
            goal, found = checkpoint.load_draws(kept), checkpoint.result([options.draws, ess])
        if found and checkpoint and checkpoint.archive.version == 1:
            found = run.judged_again(found)
        if not found:
            workers.on_advance = bar.advance
            workers.while_compiling = cache(lambda: _prepare(kept, variables, plan["spill"]))
            found = run.sample(goal, room, bar)
        trace = to_datatree(kept, variables, found["attrs"], checkpoint, workers, judge.length)
    return trace, found["notes"]


def _prepare(kept: Kept, variables: Variables, spill: bool) -> None:
    variables.rehearse(spill)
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
    fingerprint = Fingerprint(target, problem, options.init)
    return Checkpoint(options.checkpoint, options.name, settings, fingerprint)


def _plan(problem: Problem, sampler: Any, options: Options, size: int) -> dict[str, Any]:
    """How many chains to run, and how many of their draws, of `size` numbers, to hold in memory."""
    chains, keep, spill = problem.chains, options.keep, False
    if options.chains is None and (problem.init is None or len(problem.init) == 1):
        chains = default_chains(sampler, problem)
    numbers, mapped = chains * size, problem.plane or problem.model
    few = min(max(2**23 // numbers, 32), 2 * FIRST_LOOK)
    if keep and mapped:
        raise ValueError("keep= does not work with equalities, or with a PyMC or NumPyro model")
    keep = few if options.stream else keep
    if not (keep or options.in_memory):
        if not options.draws and not mapped and 2 * FIRST_LOOK * numbers > AMPLE_NUMBERS:
            keep = few
        elif options.draws and options.checkpoint:
            try:
                room_for_draws(chains, size, options.draws)
            except MemoryError:
                keep, spill = few, True
    keep = keep and keep - keep % 2
    return {"chains": chains, "draws": options.draws, "keep": keep, "spill": spill}


@dataclass
class _Run:
    """Its methods give the result's attributes and warnings."""

    problem: Problem
    sampler: Any
    options: Options
    judge: Judge
    checkpoint: Checkpoint | None

    def sample(self, goal: int, room: int, bar: Progress) -> dict[str, Any]:
        try:
            return self._sample(goal, room, bar)
        except OutOfTime as stop:
            kept, count = self.judge.kept, self.problem.chains
            if not len(kept):
                kept.make_room(1)
                x = np.resize(stop.x, (count, stop.x.shape[1]))
                kept.take(slice(None), 0, {"position": x[:, None]})
                kept.done = 1
            trouble = f"{out_of_time(self.options.clock)} before warm-up had ended. Raise it"
            return self._report(self.judge(final=True), trouble, {"warmup": 0} | stop.attrs)

    def judged_again(self, found: dict[str, Any]) -> dict[str, Any]:
        """The figures that format 1 stored were not always those of its draws."""
        verdict, attrs = self._verdict(), found["attrs"]
        faults = [text for kind, text in found["notes"] if kind == "ConvergenceWarning"]
        trouble = faults[0].removeprefix("Not converged: ").rstrip(".") if faults else None
        again = self._report(verdict, trouble or complaint(verdict, self.judge.kept.done, None), {})
        biased = [note for note in found["notes"] if note[0] == "BiasWarning"]
        figures = {k: again["attrs"][k] for k in ("converged", "ess", "r_hat", "problem")}
        return {"attrs": again["attrs"] | attrs | figures, "notes": again["notes"] + biased}

    def _sample(self, goal: int, room: int, bar: Progress) -> dict[str, Any]:
        options, checkpoint, judge = self.options, self.checkpoint, self.judge
        kept, workers = judge.kept, self.problem.workers
        workers.journal = checkpoint.journal("warm-up") if checkpoint else None
        try:
            tuned = TUNERS[type(self.sampler)](self.sampler, self.problem)
        finally:
            if workers.journal:
                workers.journal.flush()
        chains, warmup, judge.margin = tuned.chains, tuned.chains.iterations, tuned.ess_margin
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
                patience = math.ceil(self.sampler.patience * max(judge.ess * judge.margin, 1000))
                verdict = collector.until_converged(judge, patience, room)
        except OutOfTime as stop:
            stop.attrs |= tuned.attrs
            raise
        except KeyboardInterrupt:
            if not len(kept):
                raise
            collector.stopped_by = INTERRUPTED
        if checkpoint:
            workers.journal = checkpoint.journal(f"review {kept.dropped + kept.done}")
            checkpoint.save(chains, kept, collector.goal)  # It is written while draws are judged.
        if shortened := bool(options.draws and not kept.most and options.draws < kept.done):
            kept.done = options.draws or 0
        try:
            verdict = verdict or self._verdict()
            review = tuned.review(kept.draws, collector.stopped_by == INTERRUPTED)
        except (KeyboardInterrupt, OutOfTime) as stop:
            late = isinstance(stop, OutOfTime)
            collector.stopped_by = out_of_time(options.clock) if late else INTERRUPTED
            verdict, review = verdict or self._verdict(), tuned.review(kept.draws, True)

        stopped_by = collector.stopped_by
        trouble = tuned.fault or review.fault or complaint(verdict, kept.done, stopped_by)
        if not trouble and options.draws and kept.done < options.draws:
            review = replace(review, note=f"Only {kept.done:,} draws a chain, as {stopped_by}.")
        attrs = {"warmup": warmup, "interrupted": int(stopped_by == INTERRUPTED)}
        found = self._report(verdict, trouble, attrs | tuned.attrs | review.attrs, review)
        if checkpoint and not (stopped_by or shortened):
            checkpoint.finish(found | {"request": [options.draws, self.problem.ess]})
        elif checkpoint:
            checkpoint.wait()
        return found

    def _verdict(self) -> Verdict:
        return self.judge.of_fixed_length() if self.options.draws else self.judge(final=True)

    def _report(
        self, verdict: Verdict, trouble: Any, more: dict[str, Any], review: Review | None = None
    ) -> dict[str, Any]:
        options, problem = self.options, self.problem
        tempered = problem.inverse_temperature != 1 and (problem.unknowns or problem.model)
        if tempered and self.checkpoint and self.checkpoint.archive.version == 1:
            trouble = (
                "the release that began this checkpoint tempered the Jacobian too, so its draws "
                "are of another law. Start again without it"
            )
        notes = [("ConvergenceWarning", f"Not converged: {trouble}.")] if trouble else []
        if review and review.note:
            notes.append(("ConvergenceWarning", review.note))
        if review and review.bias:
            notes.append(("BiasWarning", f"Biased: {review.bias}."))
        attrs = {
            "sampler": type(self.sampler).__name__,
            "accuracy": self.sampler.accuracy,
            "converged": int(not trouble),
            "problem": f"{trouble[0].upper()}{trouble[1:]}." if trouble else "",
            "interrupted": 0,
            "ess": verdict.ess,
            "r_hat": verdict.r_hat,
            "thin": self.judge.kept.thin,
            "inverse_temperature": problem.inverse_temperature,
            "seed": options.seed if options.seed < 2**63 else str(options.seed),
            "device": "Dask" if options.executor else device(0).device_kind,
            "devices": min(device_count(), problem.chains) if accelerated() else 1,
            "precision": options.precision,
        } | more
        if options.precision == "single":
            attrs["accuracy"] = "approximate"
        return {"attrs": attrs, "notes": notes}
