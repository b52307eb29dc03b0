"""Collect draws: a fixed number, or until they have converged."""

import math
from dataclasses import dataclass

from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.chains.context import Clock, OutOfTime
from cusps.run.checkpoint import Checkpoint
from cusps.run.diagnostics import Verdict
from cusps.run.judge import Judge
from cusps.run.kept import KeptDraws
from cusps.run.plan import AMPLE_NUMBERS, FIRST_LOOK

INTERRUPTED = "it was interrupted"


def out_of_time(clock: Clock) -> str:
    whose = "its share of " if clock.reserved else ""
    return f"it reached {whose}max_seconds={clock.seconds:g}"


@dataclass
class Collector:
    """`goal` is the iteration at which a run of open length will next be judged."""

    chains: Chains
    kept: KeptDraws
    checkpoint: Checkpoint | None
    goal: int = 0
    stopped_by: str | None = None

    def extend(self, goal: int) -> None:
        chains, kept, checkpoint = self.chains, self.kept, self.checkpoint

        def take(lanes: slice, before: int, piece: Draws) -> None:
            kept.take(lanes, before, piece)
            if checkpoint:
                checkpoint.spill(lanes, before, piece)

        clock = chains.context.clock
        while kept.done < goal:
            if len(kept) and clock.left <= 0:
                self.stopped_by = out_of_time(clock)
                return
            most, before = kept.make_room(goal) - kept.done, chains.iterations
            try:
                chains.run_chunk(most, kept.stride, kept.done, take, as_x=True)
            except OutOfTime:
                if not len(kept):
                    raise
                self.stopped_by = out_of_time(clock)
                return
            finally:
                kept.done += chains.iterations - before
            if checkpoint and checkpoint.due:
                checkpoint.save(chains, kept, self.goal)

    def until_converged(self, judge: Judge, most_iterations: int, room: int) -> Verdict | None:
        """Extend until the verdict is good and return it, or else set `stopped_by`.

        Slow chains are thinned on the way, so memory follows `ess` and not the length of the run.
        """
        kept, count, ess = self.kept, self.chains.count, judge.wanted
        least, numbers = math.ceil(ess / count), self.chains.frame.centre.size
        first = max(FIRST_LOOK, math.ceil(2 * ess / count), judge.length or 0)
        ample = min(max(4096, 16 * least), AMPLE_NUMBERS // (numbers * count))
        most_kept = math.inf if kept.most else min(room, max(ample, 2 * first))
        self.goal = self.goal or int(min(first, most_kept))
        while True:
            self.extend(self.goal)
            if self.stopped_by:
                return None
            if (verdict := judge(final=False)).converged:
                return verdict
            if (iterations := kept.dropped + kept.done) >= most_iterations:
                self.stopped_by = f"it gave up after {iterations:,} iterations a chain"
                return None
            if verdict.settling and not kept.most:
                kept.drop_first_half()
                self.goal = max(kept.done, int(min(judge.length or 0, most_kept)) * kept.thin)
                continue
            growth = min(max(1.2 * verdict.shortfall, 1.3), 4)
            while growth * len(kept) > most_kept:
                if self.checkpoint:
                    self.checkpoint.wait()
                kept.halve()
            self.goal = math.ceil(growth * len(kept)) * kept.thin
