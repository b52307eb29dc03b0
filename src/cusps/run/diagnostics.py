"""The verdict on a set of draws: ArviZ's rank-normalised R-hat and bulk and tail ESS."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import scipy

from cusps.accuracy.r_hat import split_r_hat
from cusps.chains.context import Clock
from cusps.chains.threads import in_parallel

R_HAT_LIMIT = 1.01  # as Vehtari and others advise
_SUSPECTS = 4  # coordinates that are measured first, since most early verdicts fail on them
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
    for coordinates in np.split(order, range(_SUSPECTS, len(order), block)):
        found += measure_each([x[:, :, j] for j in coordinates])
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


def measure_each(coordinates: list[np.ndarray]) -> list[tuple[float, float]]:
    # ArviZ silences all warnings for a moment, which threads that overlap would make permanent.
    with warnings.catch_warnings():
        return in_parallel(measure, coordinates)


def measure(draws: np.ndarray) -> tuple[float, float]:
    """The ESS and R-hat of one coordinate, as in ArviZ but ranking the draws only once for both."""
    from arviz_stats.base import array_stats

    if len(draws) == 1:  # R-hat needs two chains.
        draws = draws[0, draws.size % 2 :].reshape(2, -1)
    draws = np.ascontiguousarray(draws)
    if (np.ptp(draws, axis=1) == 0).any():  # ArviZ gives constant draws the largest ESS.
        return 0.0, math.inf
    order = np.argsort(draws, axis=None)
    rising = draws.ravel()[order]
    low, median, high = sorted_quantiles(rising, [0.05, 0.5, 0.95])
    distances = np.abs(rising - median)
    outwards = np.argsort(distances, kind="stable")  # which only has to merge two runs
    scores = _normal_scores(rising, order).reshape(draws.shape)
    folded = _normal_scores(distances[outwards], order[outwards]).reshape(draws.shape)
    tails = draws <= low, draws <= high
    ess = array_stats.ess(np.array([scores, *tails]), method="mean").min()
    return float(ess), float(max(split_r_hat(scores), split_r_hat(folded)))


def sorted_quantiles(rising: np.ndarray, levels: list[float]) -> np.ndarray:
    """`np.quantile` along a last axis that is sorted. With the sort, it is several times faster."""
    below, share = np.divmod(np.array(levels) * (rising.shape[-1] - 1), 1)
    low, high = (rising.take(below.astype(int) + i, -1, mode="clip") for i in (0, 1))
    return np.moveaxis(low + share * (high - low), -1, 0)


def _normal_scores(rising: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Normal quantiles of the ranks. Ties, which every rejection makes, share their mean rank."""
    edges = np.flatnonzero(np.diff(rising, prepend=np.inf, append=np.inf))
    scores, table = np.empty(rising.size), _score_table(rising.size)
    scores[places] = np.repeat(table[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores


@lru_cache(maxsize=1)
def _score_table(count: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ..., count."""
    return scipy.special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
