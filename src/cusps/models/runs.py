"""The runs of one model, which share a seed, a deadline, a checkpoint and a cluster."""

import itertools
import math
import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Literal, NamedTuple, Self, TypedDict

import numpy as np
import xarray as xr

from cusps.chains.archive import Archive
from cusps.chains.context import Clock, random_stream
from cusps.chains.threads import ONE_BLAS_THREAD
from cusps.errors import ConvergenceWarning
from cusps.run.collect import INTERRUPTED, out_of_time
from cusps.run.diagnostics import Verdict, diagnose
from cusps.run.options import Options, Run, Use, open_run
from cusps.run.result import Result
from cusps.run.sample import drive
from cusps.terms.target import Target
from cusps.terms.unknown import Weight
from cusps.tuning.base import Sampler
from cusps.types import Attrs, GoingOn, Shape

_OWN_STREAM = 2**31  # past the number of any run

Outcome = Result | Exception


class ModelOptions(TypedDict, total=False):
    """Those of `sample` that a model passes on."""

    sampler: Sampler | None
    draws: int | None
    warmup: int | None
    chains: int | None
    ess: float | None
    seed: int | None
    progress: bool | None
    max_seconds: float | None
    checkpoint: str | os.PathLike[str] | Archive | None
    executor: object
    precision: Literal["double", "single"]


class Job(NamedTuple):
    target: Target
    options: Options
    use: Use = Use()


class NotRun(Exception):
    """The call ended before this run had a draw."""


class Runs:
    """The clock starts when it is made, and the checkpoint is open inside a `with` block."""

    def __init__(self, options: ModelOptions) -> None:
        if unknown := options.keys() - (known := ModelOptions.__annotations__):
            raise TypeError(
                f"unknown option {min(unknown)!r}. Besides the model's own arguments, which help() "
                f"lists, it takes {', '.join(known)}"
            )
        self.options, self._numbers = Options(**options), itertools.count()
        self.clock, self.interrupted, self._problems = (
            self.options.start_clock(),
            False,
            list[str](),
        )

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._run = self._stack.enter_context(open_run(self.options, self.clock))
        self._stack.enter_context(ONE_BLAS_THREAD)
        self.random = random_stream(self._run.seed, _OWN_STREAM)  # for what the model itself draws
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def of_format_1(self) -> bool:
        """Whether they go on from such a checkpoint, and so must keep to that release's targets."""
        archive = self._run.archive
        return bool(archive and archive.version == 1 and archive.names("run"))

    def going_on(self) -> bool:
        return self.clock.allows() and not self.interrupted

    def one(self, job: Job) -> xr.DataTree:
        return unpack(self.many([job])[0])

    def pilots(self, jobs: list[Job], ess: float | None = None) -> list[xr.DataTree]:
        """Runs that shape the next ones' targets, and so stay the same when those are extended."""
        fixed = [Job(t, replace(o, draws=None, warmup=None, ess=ess), u) for t, o, u in jobs]
        outcomes, traces = self.many(fixed, later=len(jobs)), []
        if self.interrupted:
            raise KeyboardInterrupt  # There is nothing to return yet.
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise TimeoutError(outcome) if isinstance(outcome, NotRun) else outcome
            traces.append(outcome.trace)
        if failed := [trace.attrs["problem"] for trace in traces if not trace.attrs["converged"]]:
            self.fail(f"A pilot run, on which the model rests, did not converge. {failed[0]}")
        return traces

    def many(self, jobs: list[Job], later: int = 0) -> list[Outcome]:
        """Independent runs, which leave time for so many `later` ones.

        A cluster takes them whole, unless a checkpoint needs them here.
        """
        calls = [
            (t, replace(self._run, options=o, use=u, number=next(self._numbers)))
            for t, o, u in jobs
        ]
        outcomes: list[Outcome | None] = []
        if self.options.executor and not self._run.archive and len(calls) > 1:
            outcomes = self._on_cluster(calls, later)
        else:
            try:
                for target, run in calls:
                    if outcomes and not self.going_on():
                        break
                    clock = self.clock.shared(len(calls) - len(outcomes) + later)
                    outcomes.append(outcome := _attempt(target, replace(run, clock=clock)))
                    self.interrupted |= isinstance(outcome, Result) and bool(
                        outcome.trace.attrs["interrupted"]
                    )
            except KeyboardInterrupt:
                self.interrupted = True
        if self.interrupted and not any(isinstance(outcome, Result) for outcome in outcomes):
            raise KeyboardInterrupt
        reason = INTERRUPTED if self.interrupted else out_of_time(self.clock)
        outcomes += [None] * (len(calls) - len(outcomes))
        return [outcome or NotRun(f"not run, as {reason}") for outcome in outcomes]

    def mode(self, search: Callable[[GoingOn], np.ndarray | None], shape: Shape) -> np.ndarray:
        """What `search` finds, or NaN if it does not settle before the call must end."""
        found = None
        try:
            found = search(self.going_on) if self.going_on() else None
        except KeyboardInterrupt:
            self.interrupted = True
        if found is None:
            reason = "did not settle" if self.going_on() else "was cut short"
            self.fail(f"The search for the mode {reason}, so `mode` is NaN.")
        return np.full(shape, np.nan) if found is None else found.reshape(shape)

    def fail(self, problem: str) -> None:
        """Warn, and count it against the verdict."""
        self._problems.append(problem)
        warnings.warn(f"Not converged. {problem}", ConvergenceWarning, stacklevel=3)

    def judge(self, draws: np.ndarray) -> Verdict:
        """Draws of shape (chain, draw, ...) that the model has made out of several runs."""
        return diagnose(draws.reshape(*draws.shape[:2], -1), self._run.ess, Clock())

    def verdict(self, traces: list[xr.DataTree], returned: Verdict | None = None) -> Attrs:
        """The attributes of the whole call, with the figures of the draws that are `returned`."""
        attrs = [trace.attrs for trace in traces]
        found = {name: attrs[0][name] for name in ("accuracy", "seed", "device", "precision")}
        found |= {"ess": min(a["ess"] for a in attrs), "r_hat": max(a["r_hat"] for a in attrs)}
        if returned and all(a["converged"] for a in attrs):
            found |= {"ess": returned.ess, "r_hat": returned.r_hat}
            if not returned.converged:
                self.fail("The calibrated draws fall short, though the runs did not. Run longer.")
        problems = [*(a["problem"] for a in attrs if not a["converged"]), *self._problems]
        return found | {
            "sampler": ", ".join(sorted({a["sampler"] for a in attrs})),
            "converged": int(not problems),
            "problem": problems[0] if problems else "",
            "interrupted": int(self.interrupted),
        }

    def _on_cluster(self, calls: list[tuple[Target, Run]], later: int) -> list[Outcome | None]:
        from cusps.chains.cluster import map_whole

        clock, local = self.clock.shared(2 if later else 1), []
        for target, run in calls:
            options = replace(run.options, executor=None, progress=False)
            local.append((target, replace(run, options=options, clock=clock)))
        outcomes, self.interrupted = map_whole(self.options.executor, _attempt_remotely, local)
        return outcomes


def unpack(outcome: Outcome) -> xr.DataTree:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome.warned(stacklevel=4)


def _attempt(target: Target, run: Run) -> Outcome:
    try:
        return drive(target, run)
    except ArithmeticError as error:
        return error


def _attempt_remotely(target: Target, run: Run, stopped: Callable[[], bool]) -> Outcome | None:
    if stopped() or (run.number and not run.clock.allows()):
        return None
    with suppress(KeyboardInterrupt):
        return _attempt(target, replace(run, clock=replace(run.clock, stopped=stopped)))
    return None


def stacked(traces: list[xr.DataTree], name: str) -> np.ndarray:
    """A variable as (chain, draw, run, ...). A run that was stopped early repeats its draws."""
    arrays = [np.asarray(trace["posterior"][name]) for trace in traces]
    length = max(array.shape[1] for array in arrays)
    return np.stack([a[:, np.arange(length) * a.shape[1] // length] for a in arrays], 2)


def drawn(weight: Weight | float, run: xr.DataTree) -> np.ndarray:
    """Its value in each draw."""
    if not isinstance(weight, Weight):
        return np.asarray(weight)
    powers = (np.asarray(run[f"posterior/{prior.name}"]) ** power for prior, power in weight.powers)
    return math.prod(powers, start=np.asarray(weight.factor))
