"""The verdict on a set of draws: from the R-hat and the ESS of each coordinate."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cusps.accuracy.r_hat import split_r_hat
from cusps.accuracy.ranks import ess_and_r_hat
from cusps.chains.context import Clock
from cusps.chains.threads import in_parallel

R_HAT_LIMIT = 1.01  # as Vehtari and others advise
_SUSPECTS = 16  # coordinates that are measured first, since most early verdicts fail on them
_NUMBERS_IN_CACHE = 2**16
_NUMBERS_AT_A_TIME = 2**21  # The clock is looked at between them.


@dataclass(frozen=True)
class Verdict:
    """The worst ESS and R-hat over coordinates, against the ESS that was asked for.

    `shortfall` is about how many times longer the run has to be, and at most 1 if it need not.
    """

    ess: float
    r_hat: float
    wanted: float
    coordinate: int  # the one that falls furthest short
    shortfall: float
    name: str = ""  # of that coordinate
    settling: bool = False
    complete: bool = True  # unless the time ran out before every coordinate was measured

    @property
    def converged(self) -> bool:
        return self.shortfall <= 1 and self.complete and not self.settling


def worst_of(
    ess: np.ndarray, r_hat: np.ndarray, wanted: float, shortfalls: np.ndarray | None = None
) -> Verdict:
    if shortfalls is None:
        shortfalls = np.maximum(wanted / np.maximum(ess, 1e-9), (r_hat - 1) / (R_HAT_LIMIT - 1))
    figures = float(ess.min()), float(r_hat.max())
    return Verdict(*figures, wanted, int(shortfalls.argmax()), float(shortfalls.max()))


def diagnose(x: np.ndarray, wanted: float, clock: Clock, final: bool = True) -> Verdict:
    """Judge draws of shape (chain, draw, coordinate).

    The coordinates whose chains agree least go first. Unless the verdict is `final`, the rest are
    skipped once it has failed.
    """
    if x.shape[1] < 8:
        return Verdict(0.0, math.inf, wanted, 0, math.inf)
    order = np.argsort(-split_r_hat(x[:, :: max(x.shape[1] // 256, 1)]))
    block, found = max(_NUMBERS_AT_A_TIME // x[..., 0].size, _SUSPECTS), []
    order[_SUSPECTS:].sort()  # Neighbours in memory are gathered faster.
    for coordinates in np.split(order, range(_SUSPECTS, len(order), block)):
        found += measure(x, coordinates).tolist()
        ess, r_hat = np.transpose(found)
        verdict = worst_of(ess, r_hat, wanted)
        # The verdict is worth a second past the grace that the chains have.
        if not (final or verdict.converged) or not clock.allows(-1):
            break
    return replace(verdict, coordinate=order[verdict.coordinate], complete=len(found) == len(order))


def is_settling(x: np.ndarray) -> bool:
    """Whether the run began far outside where it ended. Ranks hide that, yet it spoils means.

    Among thousands of heavy tails some are that far out in any draw, so none of the second quarter
    may have more.
    """
    if (half := x.shape[1] // 2) < 4:
        return False
    low, high = x[:, half:].min((0, 1)), x[:, half:].max((0, 1))

    def outside(draw: int) -> int:
        return int((np.abs(x[:, draw] - (low + high) / 2) > 1.5 * (high - low)).sum())

    later = range(half // 2, half, half // 256 + 1)
    return (first := outside(0)) > 0 and first >= max(map(outside, later))


def measure(x: np.ndarray, coordinates: np.ndarray | None = None) -> np.ndarray:
    """The ESS and R-hat of some or all coordinates of (chain, draw, coordinate), one a row."""
    which = np.arange(x.shape[2]) if coordinates is None else coordinates
    step = max(_NUMBERS_IN_CACHE // x[..., 0].size, 1)

    def block(start: int) -> np.ndarray:
        draws = np.moveaxis(x[..., which[start : start + step]], 2, 0)
        return ess_and_r_hat(np.ascontiguousarray(draws, float))

    return np.vstack(in_parallel(block, range(0, len(which), step)))
