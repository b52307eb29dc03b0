"""Collect draws: a fixed number, or until they have converged."""

import math
import time
from dataclasses import dataclass, field

import numpy as np
import psutil

from cusps.chains.chains import Chains, Interrupted
from cusps.chains.group import Draws
from cusps.run.diagnostics import Verdict, diagnose

INTERRUPTED = "it was interrupted"
_AMPLE_NUMBERS = 10**8  # Past this, keep little more than the ESS needs.
_FIRST_LOOK = 256  # draws a chain


def room_for_draws(chains: int, size: int, needed: int | None) -> int:
    """How many draws a chain fit in memory. It is an error if `needed` do not."""
    per_draw, available = 8 * chains * (size + 4), psutil.virtual_memory().available
    # A run of open length holds its draws twice while it joins them.
    room = int(0.8 * available / per_draw / (1 if needed else 2))
    needed = needed or _FIRST_LOOK
    if needed > room:
        raise MemoryError(
            f"{chains:,} chains of {needed:,} draws of {size:,} numbers need "
            f"{needed * per_draw / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB is free. Ask for "
            "fewer draws or chains"
        )
    return room


def _slabs(draws: np.ndarray) -> list[np.ndarray]:
    """Views of about a megabyte that cover (chain, draw, coordinate)."""
    chains, length, size = draws.shape
    across, along = max(2**17 // max(length * size, 1), 1), max(2**17 // size, 1)
    return [
        draws[chain : chain + across, draw : draw + along]
        for chain in range(0, chains, across)
        for draw in range(0, length, along)
    ]


@dataclass
class Collection:
    """The draws kept so far, as x. They are every `thin`-th iteration after warm-up."""

    chains: Chains
    draws: Draws = field(default_factory=dict)
    thin: int = 1
    stopped_by: str | None = None

    def __len__(self) -> int:
        return self.draws["position"].shape[1] if self.draws else 0

    def extend(self, more: int, deadline: float = math.inf) -> None:
        try:
            new = self.chains.advance(more * self.thin, thin=self.thin, deadline=deadline)
        except Interrupted as interrupt:
            new, self.stopped_by = interrupt.draws, INTERRUPTED
        if not new:
            return

        def to_x(z: np.ndarray) -> None:
            z[...] = self.chains.frame.to_x(z)

        self.chains.workers.map(to_x, _slabs(new["position"]))
        if self.draws:
            new = {name: np.concatenate([self.draws[name], new[name]], axis=1) for name in new}
        self.draws = new

    def halve(self) -> None:
        self.draws = {name: rows[:, 1 - len(self) % 2 :: 2] for name, rows in self.draws.items()}
        self.thin *= 2

    def judge(self, ess: float) -> Verdict:
        return diagnose(self.draws["position"], ess, self.chains.workers)

    def until_converged(
        self, ess: float, most_iterations: int, max_seconds: float, room: int
    ) -> Verdict | None:
        """Extend until the verdict is good and return it, or set `stopped_by`.

        Slow chains are thinned on the way, so memory follows `ess` and not the length of the run.
        """
        began, deadline = self.chains.iterations, time.monotonic() + max_seconds
        least, numbers = math.ceil(ess / self.chains.count), self.chains.frame.centre.size
        ample = min(max(4096, 16 * least), _AMPLE_NUMBERS // (numbers * self.chains.count))
        most_kept = min(room, max(ample, 4 * least, 2 * _FIRST_LOOK))
        length = min(max(_FIRST_LOOK, math.ceil(2 * ess / self.chains.count)), most_kept)
        while True:
            self.extend(length - len(self), deadline)
            if self.stopped_by:
                return None
            verdict = self.judge(ess)
            if verdict.converged:
                return verdict
            if time.monotonic() > deadline:
                self.stopped_by = f"it reached max_seconds={max_seconds:g}"
                return None
            if (iterations := self.chains.iterations - began) >= most_iterations:
                self.stopped_by = f"it gave up after {iterations:,} iterations a chain"
                return None
            if verdict.settling:
                self.draws = {name: rows[:, len(self) // 2 :] for name, rows in self.draws.items()}
                continue
            growth = min(max(1.2 * verdict.shortfall, 1.3), 4)
            while growth * len(self) > most_kept:
                self.halve()
            length = math.ceil(growth * len(self))
