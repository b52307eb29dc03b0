"""The verdict on a set of draws: ArviZ's rank-normalised R-hat and bulk and tail ESS."""

import math
import warnings
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cusps.chains.workers import Workers
from cusps.tuning.burn_in import spread_ratio

R_HAT_LIMIT = 1.01
_SUSPECTS = 4
_FEW_CHAINS = 32  # of very many, enough to pass the coordinates that are not suspect


@dataclass(frozen=True)
class Verdict:
    """The worst ESS and R-hat over coordinates, against the ESS that was asked for."""

    ess: float
    r_hat: float
    wanted: float
    coordinate: int  # the one with the largest R-hat
    settling: bool = False

    @property
    def converged(self) -> bool:
        return self.ess >= self.wanted and self.r_hat < R_HAT_LIMIT and not self.settling

    @property
    def shortfall(self) -> float:
        """About how many times longer the run has to be."""
        return max(self.wanted / max(self.ess, 1), (self.r_hat - 1) / (R_HAT_LIMIT - 1))


def diagnose(x: np.ndarray, wanted: float, workers: Workers) -> Verdict:
    """Judge draws of shape (chain, draw, coordinate).

    Ranking a draw costs more than making it, so the work stops once the verdict is clear. A long
    run is first judged by evenly spaced draws, which can only understate its ESS. The coordinates
    whose chains agree least go first, and the rest are skipped if those fail.
    """
    chains, draws, _ = x.shape
    if draws < 8:
        return Verdict(0.0, math.inf, wanted, 0)
    stride, few = max(1, int(draws // max(256, 4 * wanted / chains))), _FEW_CHAINS
    while True:
        spaced = x[:, ::stride]
        order, settling = np.argsort(-spread_ratio(spaced)), _settling(spaced)
        found = []
        for used, coordinates in (spaced, order[:_SUSPECTS]), (spaced[:few], order[_SUSPECTS:]):
            found += measure_each([used[:, :, j] for j in coordinates], workers)
            ess, r_hat = np.transpose(found)
            worst = order[r_hat.argmax()]
            verdict = Verdict(float(ess.min()), float(r_hat.max()), wanted, worst, settling)
            if not verdict.converged:
                break
        # More draws cannot mend an R-hat that is this far off.
        hopeless = settling or verdict.r_hat > 1.1
        if verdict.converged or hopeless or (stride == 1 and len(used) == chains):
            return verdict
        stride, few = max(1, stride // 4), 4 * few


def _settling(x: np.ndarray) -> bool:
    """Whether the run began far outside where it ended. Ranks hide that, yet it spoils means."""
    late = x[:, x.shape[1] // 2 :]
    low, high = late.min((0, 1)), late.max((0, 1))
    return bool((np.abs(x[:, 0] - (low + high) / 2) > 1.5 * (high - low)).any())


def measure_each(coordinates: list[np.ndarray], workers: Workers) -> list[tuple[float, float]]:
    # ArviZ silences all warnings for a moment, which threads that overlap would make permanent.
    with warnings.catch_warnings():
        return workers.map(measure, coordinates)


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
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = array_stats.rhat(np.array([scores, folded]), method="split").max()
    return float(ess), math.inf if math.isnan(r_hat) else float(r_hat)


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
    from scipy.special import ndtri

    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
