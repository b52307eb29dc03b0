"""The runs of one model, which share a seed, a deadline, a checkpoint and a cluster."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from cusps.chains.workers import ONE_BLAS_THREAD, open_workers, random_stream
from cusps.errors import ConvergenceWarning
from cusps.run.collect import INTERRUPTED, out_of_time
from cusps.run.diagnostics import Verdict, diagnose
from cusps.run.driver import Notes, drive, warn
from cusps.run.options import DEFAULT_ESS, Options
from cusps.targets.target import Target

_PASSED = "sampler draws warmup chains ess seed progress max_seconds checkpoint executor precision"
_OWN_STREAM = 2**31  # past the number of any run

Outcome = tuple[xr.DataTree, Notes] | Exception


class NotRun(Exception):
    """The call ended before this run had a draw."""


class Runs:
    """The clock starts when it is made, and the checkpoint is open inside a `with` block."""

    def __init__(self, options: dict[str, Any]) -> None:
        if unknown := options.keys() - _PASSED.split():
            raise TypeError(
                f"unknown option {min(unknown)!r}. Besides the model's own arguments, which help() "
                f"lists, it takes {_PASSED.replace(' ', ', ')}"
            )
        self.options, self._count = Options(**options, in_memory=True), 0
        self.interrupted, self._problems = False, list[str]()

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self.options = self._stack.enter_context(self.options.opened())
        self._stack.enter_context(ONE_BLAS_THREAD)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def of_format_1(self) -> bool:
        """Whether they go on from such a checkpoint, and so must keep to that release's targets."""
        archive = self.options.checkpoint
        return bool(archive and archive.version == 1 and archive.names("run"))

    @cached_property
    def random(self) -> np.random.Generator:
        """For what the model itself draws."""
        return random_stream(self.options.seed, _OWN_STREAM)

    def going_on(self) -> bool:
        """Whether there is time for more work, and it is wanted."""
        return self.options.clock.allows() and not self.interrupted

    def one(self, target: Target, **changes: Any) -> xr.DataTree:
        return unpack(self.many([(target, changes)])[0])

    def pilots(self, jobs: list[tuple[Target, dict[str, Any]]]) -> list[xr.DataTree]:
        """Runs that shape the next ones' targets, and so stay the same when those are extended."""
        fixed = {"draws": None, "warmup": None, "ess": None, "evenly": False}
        outcomes = self.many([(target, fixed | changes) for target, changes in jobs], len(jobs))
        if self.interrupted:
            raise KeyboardInterrupt  # There is nothing to return yet.
        traces = []
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise TimeoutError(outcome) if isinstance(outcome, NotRun) else outcome
            traces.append(outcome[0])
        if failed := [trace.attrs["problem"] for trace in traces if not trace.attrs["converged"]]:
            self.fail(f"A pilot run, on which the model rests, did not converge. {failed[0]}")
        return traces

    def many(self, jobs: list[tuple[Target, dict[str, Any]]], later: int = 0) -> list[Outcome]:
        """Independent runs of equal length, which leave time for so many `later` ones.

        A cluster takes them whole, unless a checkpoint needs them here.
        """
        calls = [(t, self._next({"evenly": len(jobs) > 1} | changes)) for t, changes in jobs]
        if self.options.executor and not self.options.checkpoint and len(calls) > 1:
            outcomes = self._on_cluster(calls, later)
        else:
            outcomes = []
            try:
                for target, options in calls:
                    if outcomes and not self.going_on():
                        break
                    clock = options.clock.shared(len(calls) - len(outcomes) + later)
                    outcomes.append(outcome := _attempt(target, replace(options, clock=clock)))
                    self.interrupted |= _was_interrupted(outcome)
            except KeyboardInterrupt:
                self.interrupted = True
        if self.interrupted and not any(isinstance(outcome, tuple) for outcome in outcomes):
            raise KeyboardInterrupt
        reason = INTERRUPTED if self.interrupted else out_of_time(self.options.clock)
        outcomes += [None] * (len(calls) - len(outcomes))
        return [outcome or NotRun(f"not run, as {reason}") for outcome in outcomes]

    def mode(self, search: Callable[[Callable[[], bool]], Any], shape: tuple[int, ...]) -> Any:
        """What `search(going_on)` finds, or NaN if it does not settle before the call must end."""
        found = None
        try:
            found = search(self.going_on) if self.going_on() else None
        except KeyboardInterrupt:
            self.interrupted = True
        if found is None:
            reason = "did not settle" if self.going_on() else "was cut short"
            self.fail(f"The search for the mode {reason}, so `mode` is NaN.")
        return np.full(shape, np.nan) if found is None else found

    def fail(self, problem: str) -> None:
        """Warn, and count it against the verdict."""
        self._problems.append(problem)
        warnings.warn(f"Not converged. {problem}", ConvergenceWarning, stacklevel=3)

    def judge(self, draws: np.ndarray) -> Verdict:
        """Draws of shape (chain, draw, ...) that the model has made out of several runs."""
        with open_workers(0) as workers:
            x = draws.reshape(*draws.shape[:2], -1)
            return diagnose(x, self.options.ess or DEFAULT_ESS, workers)

    def verdict(self, traces: list[xr.DataTree], returned: Verdict | None = None) -> dict[str, Any]:
        """The attributes of the whole call, with the figures of the draws that are `returned`."""
        attrs = [trace.attrs for trace in traces]
        figures = {"ess": min(a["ess"] for a in attrs), "r_hat": max(a["r_hat"] for a in attrs)}
        if returned and all(a["converged"] for a in attrs):
            figures = {"ess": returned.ess, "r_hat": returned.r_hat}
            if not returned.converged:
                self.fail("The calibrated draws fall short, though the runs did not. Run longer.")
        problems = [*(a["problem"] for a in attrs if not a["converged"]), *self._problems]
        return (
            {
                "sampler": ", ".join(sorted({a["sampler"] for a in attrs})),
                "converged": int(not problems),
                "problem": problems[0] if problems else "",
                "interrupted": int(self.interrupted),
            }
            | figures
            | {name: attrs[0][name] for name in ("accuracy", "seed", "device", "precision")}
        )

    def _next(self, changes: dict[str, Any]) -> Options:
        self._count += 1
        return replace(self.options, name=f"run {self._count}", number=self._count - 1, **changes)

    def _on_cluster(self, calls: list[tuple[Target, Options]], later: int) -> list[Any]:
        from cusps.chains.cluster import map_whole

        clock = self.options.clock.shared(2 if later else 1)
        local = [(t, replace(o, executor=None, progress=False, clock=clock)) for t, o in calls]
        outcomes, self.interrupted = map_whole(self.options.executor, _attempt_remotely, local)
        return outcomes


def unpack(outcome: Outcome) -> xr.DataTree:
    if isinstance(outcome, Exception):
        raise outcome
    warn(outcome[1], stacklevel=3)
    return outcome[0]


def _was_interrupted(outcome: Outcome) -> bool:
    return not isinstance(outcome, Exception) and bool(outcome[0].attrs["interrupted"])


def _attempt(target: Target, options: Options) -> Outcome:
    try:
        return drive(target, options)
    except ArithmeticError as error:
        return error


def _attempt_remotely(target: Target, options: Options, stopped: Any) -> Outcome | None:
    if stopped() or (options.number and not options.clock.allows()):
        return None
    try:
        return _attempt(target, replace(options, clock=replace(options.clock, stopped=stopped)))
    except KeyboardInterrupt:
        return None


def stacked(traces: list[xr.DataTree], name: str) -> np.ndarray:
    """A variable as (chain, draw, run, ...). A run that was stopped early repeats its draws."""
    arrays = [np.asarray(trace["posterior"][name]) for trace in traces]
    length = max(array.shape[1] for array in arrays)
    return np.stack([a[:, np.arange(length) * a.shape[1] // length] for a in arrays], 2)
