"""The runs of one model, which share a seed, a checkpoint and a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from cusps.run.driver import Notes, drive, warn
from cusps.run.options import Options
from cusps.targets.target import Target

_PASSED = "sampler draws warmup chains ess seed progress max_seconds checkpoint executor precision"

Outcome = tuple[xr.DataTree, Notes] | Exception


class Runs:
    def __init__(self, options: Options) -> None:
        self.options, self._count = options, 0

    def one(self, target: Target, **changes: Any) -> xr.DataTree:
        return unpack(drive(target, self._next(changes)))

    def pilot(self, target: Target, **changes: Any) -> xr.DataTree:
        """A run that shapes the next one's target, and so stays the same when that is extended."""
        return self.one(target, draws=None, warmup=None, ess=None, **changes)

    def many(self, jobs: list[tuple[Target, dict[str, Any]]]) -> list[Outcome]:
        """Independent runs. A cluster takes them whole, unless a checkpoint needs them here."""
        calls = [(target, self._next(changes)) for target, changes in jobs]
        client = self.options.executor
        if not client or self.options.checkpoint or len(calls) == 1:
            return [_attempt(*call) for call in calls]
        from cusps.chains.cluster import map_whole

        local = [(t, replace(options, executor=None, progress=False)) for t, options in calls]
        return map_whole(client, _attempt, local)

    def _next(self, changes: dict[str, Any]) -> Options:
        self._count += 1
        return replace(self.options, name=f"run {self._count}", **changes)


def unpack(outcome: Outcome) -> xr.DataTree:
    if isinstance(outcome, Exception):
        raise outcome
    warn(outcome[1], stacklevel=3)
    return outcome[0]


def _attempt(target: Target, options: Options) -> Outcome:
    try:
        return drive(target, options)
    except ArithmeticError as error:
        return error


@contextmanager
def open_runs(options: dict[str, Any]) -> Iterator[Runs]:
    if unknown := options.keys() - _PASSED.split():
        raise TypeError(
            f"unknown option {min(unknown)!r}. Besides the model's own arguments, which help() "
            f"lists, it takes {_PASSED.replace(' ', ', ')}"
        )
    with Options(**options, in_memory=True).opened() as opened:
        yield Runs(opened)


def join_runs(traces: list[xr.DataTree]) -> tuple[list[dict[str, np.ndarray]], dict[str, Any]]:
    """Several runs' draws, thinned evenly to the shortest; and their joint verdict."""
    length = min(trace["posterior"].sizes["draw"] for trace in traces)
    draws = []
    for trace in traces:
        total = trace["posterior"].sizes["draw"]
        kept = slice(None) if total == length else np.arange(length) * total // length
        draws.append(
            {str(name): a.values[:, kept] for name, a in trace["posterior"].data_vars.items()}
        )
    attrs = [trace.attrs for trace in traces]
    return draws, {
        "sampler": ", ".join(sorted({a["sampler"] for a in attrs})),
        "accuracy": attrs[0]["accuracy"],
        "converged": min(a["converged"] for a in attrs),
        "ess": min(a["ess"] for a in attrs),
        "r_hat": max(a["r_hat"] for a in attrs),
    } | {name: attrs[0][name] for name in ("seed", "device", "precision")}
