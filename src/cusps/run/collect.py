"""Collect draws: a fixed number, or until they have converged."""

import math
import time
from dataclasses import dataclass

import psutil

from cusps.chains.chains import Chains
from cusps.chains.sheet import Draws
from cusps.run.checkpoint import Checkpoint
from cusps.run.diagnostics import Verdict
from cusps.run.kept import Kept

INTERRUPTED = "it was interrupted"
AMPLE_NUMBERS = 10**8  # Past this, keep little more than the ESS needs.
FIRST_LOOK = 256  # draws a chain


def room_for_draws(chains: int, size: int, needed: int | None, advice: str = "") -> int:
    """How many draws a chain fit in memory. It is an error if `needed` do not."""
    per_draw, available = 8 * chains * (size + 4), psutil.virtual_memory().available
    # A run of open length holds its draws twice while it makes room for more.
    room = int(0.8 * available / per_draw / (1 if needed else 2))
    needed = needed or FIRST_LOOK
    if needed > room:
        raise MemoryError(
            f"{chains:,} chains of {needed:,} draws of {size:,} numbers need "
            f"{needed * per_draw / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB is free. Ask for "
            f"fewer draws or chains{advice}"
        )
    return room


@dataclass
class Collector:
    """`goal` is the iteration at which a run of open length will next be judged."""

    chains: Chains
    kept: Kept
    checkpoint: Checkpoint | None
    goal: int = 0
    stopped_by: str | None = None

    def extend(self, goal: int, deadline: float = math.inf) -> None:
        chains, kept, checkpoint = self.chains, self.kept, self.checkpoint

        def take(lanes: slice, before: int, piece: Draws) -> None:
            kept.take(lanes, before, piece)
            if checkpoint:
                checkpoint.spill(lanes, before, piece)

        while kept.done < goal and (not len(kept) or time.monotonic() < deadline):
            most, before = kept.make_room(goal) - kept.done, chains.iterations
            try:
                chains.run_chunk(most, kept.stride, kept.done, take, as_x=True)
            finally:
                kept.done += chains.iterations - before
            if checkpoint and checkpoint.due:
                checkpoint.save(chains, kept, self.goal)

    def until_converged(
        self, ess: float, most_iterations: int, max_seconds: float, room: int
    ) -> Verdict | None:
        """Extend until the verdict is good and return it, or set `stopped_by`.

        Slow chains are thinned on the way, so memory follows `ess` and not the length of the run.
        """
        kept, count, deadline = self.kept, self.chains.count, time.monotonic() + max_seconds
        least, numbers = math.ceil(ess / count), self.chains.frame.centre.size
        ample = min(max(4096, 16 * least), AMPLE_NUMBERS // (numbers * count))
        most_kept = math.inf if kept.most else min(room, max(ample, 4 * least, 2 * FIRST_LOOK))
        self.goal = self.goal or int(min(max(FIRST_LOOK, math.ceil(2 * ess / count)), most_kept))
        while True:
            self.extend(self.goal, deadline)
            verdict = kept.judge(ess, self.chains.workers)
            if verdict.converged:
                return verdict
            if time.monotonic() > deadline:
                self.stopped_by = f"it reached max_seconds={max_seconds:g}"
                return verdict
            if (iterations := kept.dropped + kept.done) >= most_iterations:
                self.stopped_by = f"it gave up after {iterations:,} iterations a chain"
                return verdict
            if verdict.settling and not kept.most:
                kept.drop_first_half()
                self.goal = kept.done
                continue
            growth = min(max(1.2 * verdict.shortfall, 1.3), 4)
            while growth * len(kept) > most_kept:
                if self.checkpoint:
                    self.checkpoint.wait()
                kept.halve()
            self.goal = math.ceil(growth * len(kept)) * kept.thin
