"""How many chains to run, and how many of their draws to hold in memory."""

from dataclasses import dataclass

import psutil

from cusps.run.options import Run
from cusps.run.variables import Variables

AMPLE_NUMBERS = 10**8  # Past this, keep little more than the ESS needs.
FIRST_LOOK = 256  # draws a chain, before the first verdict
_FEW_NUMBERS = 2**23  # are held beside a streamed summary


@dataclass(frozen=True)
class Plan:
    """A checkpoint keeps that of its first call. With `spill`, all draws go to disk."""

    chains: int
    draws: int | None
    keep: int | None
    spill: bool
    sampler: str  # by name, since the default may change from one release to the next
    as_terms: bool = False  # whether terms recovered from a model are sampled in its place


def make_plan(run: Run, sampler: str, chains: int, variables: Variables) -> Plan:
    keep, draws, spill = run.options.keep, run.options.draws, False
    numbers = chains * variables.numbers
    few = min(max(_FEW_NUMBERS // numbers, 32), 2 * FIRST_LOOK)
    keep = few if run.use.summary else keep
    if not (keep or run.use.in_memory):
        if not draws and not variables.mapped and 2 * FIRST_LOOK * numbers > AMPLE_NUMBERS:
            keep = few
        elif draws and run.archive:
            try:
                room_for_draws(chains, variables.numbers, draws)
            except MemoryError:
                keep, spill = few, True
    return Plan(chains, draws, keep and keep - keep % 2, spill, sampler, bool(variables.recognised))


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
