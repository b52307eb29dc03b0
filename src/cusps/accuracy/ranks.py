"""The rank-normalised R-hat and the bulk and tail ESS of Vehtari and others, as ArviZ gives them.

Many coordinates are measured at once, and their draws are sorted only once for all three figures.
"""

import math
from functools import lru_cache

import numpy as np
import scipy

from cusps.accuracy.r_hat import r_hat_of_halves


def ess_and_r_hat(draws: np.ndarray) -> np.ndarray:
    """The lesser ESS and the R-hat, in a row for each coordinate of (coordinate, chain, draw)."""
    if draws.shape[1] == 1:  # R-hat needs two chains.
        draws = draws[:, 0, draws.shape[2] % 2 :].reshape(len(draws), 2, -1)
    flat = draws.reshape(len(draws), -1)
    order = np.argsort(flat) + flat.shape[1] * np.arange(len(flat))[:, None]
    rising = flat.take(order)
    low, median, high = sorted_quantiles(rising, [0.05, 0.5, 0.95])[..., None]
    distances = np.abs(rising - median)
    outwards = np.argsort(distances, kind="stable")  # which only has to merge two runs
    outwards += flat.shape[1] * np.arange(len(flat))[:, None]
    scores = _normal_scores(rising, order)
    folded = _normal_scores(distances.take(outwards), order.take(outwards))
    bulk, folded, *tails = (
        _halves(a.reshape(draws.shape)) for a in (scores, folded, flat <= low, flat <= high)
    )
    ess = np.min([_ess(a) for a in (bulk, *tails)], 0)
    r_hat = np.maximum(
        *(r_hat_of_halves(a.mean(2).T, a.var(2).T, a.shape[2]) for a in (bulk, folded))
    )
    stuck = (np.ptp(draws, axis=2) == 0).any(1)  # ArviZ gives constant draws the largest ESS.
    return np.where(stuck[:, None], [0, math.inf], np.column_stack([ess, r_hat]))


def sorted_quantiles(rising: np.ndarray, levels: list[float]) -> np.ndarray:
    """`np.quantile` along a last axis that is sorted. With the sort, it is several times faster."""
    below, share = np.divmod(np.array(levels) * (rising.shape[-1] - 1), 1)
    low, high = (rising.take(below.astype(int) + i, -1, mode="clip") for i in (0, 1))
    return np.moveaxis(low + share * (high - low), -1, 0)


def _halves(draws: np.ndarray) -> np.ndarray:
    """Each chain as two, without its middle draw."""
    length, odd = divmod(draws.shape[2], 2)
    return (np.delete(draws, length, 2) if odd else draws).reshape(len(draws), -1, length)


def _ess(halves: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence of the sums of two autocorrelations."""
    length, total = halves.shape[2], halves[0].size
    means, size = halves.mean(2), scipy.fft.next_fast_len(2 * length, real=True)
    waves = scipy.fft.rfft(halves - means[..., None], size).view(float)
    power = np.einsum("ijk,ijk->ik", waves, waves).reshape(len(halves), -1, 2).sum(2)
    covariances = scipy.fft.irfft(power, size)[:, :length] / total
    whole = covariances[:, :1] + means.var(1, ddof=1, keepdims=True)
    within = covariances[:, :1] * length / (length - 1)
    correlations = 1 - (within - covariances) / np.where(whole > 0, whole, 1)
    correlations[:, 0] = 1
    count = max((length - 1) // 2, 1)
    pairs = correlations[:, : 2 * count].reshape(len(halves), count, 2)
    sums, rows = pairs.sum(2), np.arange(len(halves))
    ended = np.argmax((sums <= 0) | (np.arange(count) == count - 1), 1)
    time = 2 * (np.minimum.accumulate(sums, 1) * (np.arange(count) < ended[:, None])).sum(1) - 1
    time += pairs[rows, ended, 0] * ((pairs[rows, ended, 0] > 0) | (sums[rows, ended] >= 0))
    return np.where(whole[:, 0] > 0, total / np.maximum(time, 1 / math.log10(total)), total)


def _normal_scores(rising: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Normal quantiles of the ranks. Ties, which every rejection makes, share their mean rank."""
    count, new = rising.shape[1], np.ones(rising.shape, bool)
    new[:, 1:] = rising[:, 1:] != rising[:, :-1]
    scores, table = np.empty(rising.size), _score_table(count)
    if new.all():
        scores[places] = table[::2]
        return scores
    edges = np.flatnonzero(np.append(new, True))
    lengths = np.diff(edges)
    scores[places.ravel()] = np.repeat(table[2 * (edges[:-1] % count) + lengths - 1], lengths)
    return scores


@lru_cache(maxsize=1)
def _score_table(count: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ..., count."""
    return scipy.special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
