"""Summaries of draws that are not kept, in memory that does not grow with the run.

Moments are sums about a centre. ESS and R-hat come from the sums of batches, whose length doubles
whenever they run out, and the ESS also from the jumps between successive draws. Quantiles come from
a histogram whose bins widen away from the centre.
"""

import math
import threading
from dataclasses import replace

import numpy as np
import scipy

from cusps.accuracy.r_hat import r_hat_of_halves
from cusps.chains.threads import in_parallel
from cusps.run.diagnostics import R_HAT_LIMIT, Verdict, worst_of

LEVELS = 0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975
STATISTICS = "mean", "variance", *(f"{100 * level:g}%" for level in LEVELS), "ess", "r_hat"
_BINS, _REACH = 48, 3.6  # equal in asinh(distance / scale), out to 18 scales
_BLOCK = 2**13  # coordinates at a time
_MANY = 100  # coordinates; for fewer it is cheap to run until even the unluckiest passes


class RunningSummary:
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays, self._lock = arrays, threading.Lock()

    @classmethod
    def beginning_with(cls, x: np.ndarray) -> RunningSummary:
        """The first draws, of shape (chain, draw, coordinate), also set the centre and scale."""
        chains, _, size = x.shape
        centre = x.mean((0, 1))
        spread = sum((draw - centre) ** 2 for chain in x for draw in chain) / x[..., 0].size
        stream = cls(
            {
                "centre": centre,
                "scale": np.sqrt(spread) + 1e-30,
                "batches": np.zeros((chains, 2 * max(math.ceil(12 / chains), 2), 2, size)),
                "higher": np.zeros((chains, 2, size)),  # sums of third and fourth powers
                "jumps": np.zeros((chains, 1, size)),  # sums of their squares
                "last": x[:, 0].copy(),
                "counts": np.zeros((size, _BINS), np.uint32),
                "range": np.array([centre, centre]),
            }
        )
        for draw in range(x.shape[1]):
            stream.add(slice(None), draw, x[:, draw : draw + 1])
        return stream

    def add(self, chains: slice, before: int, x: np.ndarray) -> None:
        """Take the draws of some chains that follow their first `before`."""
        arrays, batches = self.arrays, self.arrays["batches"][chains]
        while x.shape[1]:
            length = self._batch_length(before + 1)
            if length > self._batch_length(before):
                for slot in range(batches.shape[1] // 2):
                    batches[:, slot] = batches[:, 2 * slot] + batches[:, 2 * slot + 1]
                batches[:, batches.shape[1] // 2 :] = 0
            now, x = np.split(x, [length - before % length], axis=1)
            powers = np.empty((now.shape[1], len(now), 5, now.shape[2]))
            np.subtract(now.swapaxes(0, 1), arrays["centre"], out=powers[:, :, 0])
            for power in 1, 2, 3:
                np.multiply(powers[:, :, power - 1], powers[:, :, 0], out=powers[:, :, power])
            jumps = np.diff(now, axis=1, prepend=arrays["last"][chains, None])
            np.square(jumps.swapaxes(0, 1), out=powers[:, :, 4])
            arrays["last"][chains] = now[:, -1]
            self._count(now, powers[:, :, 0])
            totals = batches[:, before // length], arrays["higher"][chains], arrays["jumps"][chains]
            for total, terms in zip(totals, np.split(powers, [2, 4], axis=2), strict=True):
                terms[0] += total  # Added in order, so that rounding does not depend on the pieces.
                terms.sum(0, out=total)
            before += now.shape[1]

    def table(self, draws: int) -> np.ndarray:
        """One row for each of `STATISTICS`."""

        def block(part: slice) -> np.ndarray:
            moments = self._moments(draws, part)
            return np.vstack([moments[:2], self._quantiles(part), moments[2:4].min(0), moments[4]])

        return np.hstack(in_parallel(block, self._blocks()))

    def verdict(self, draws: int, wanted: float, which: np.ndarray) -> Verdict:
        """The figures are the worst measured. But each rests on a few dozen batches, so of very
        many coordinates some look poor though they mix well.

        Each is therefore allowed what chance would do to one that does mix well: as well as its
        jumps suggest, which rest on every draw, and in any case well enough to pass.
        """
        moments = np.hstack(in_parallel(lambda part: self._moments(draws, part), self._blocks()))
        *_, ess, bound, r_hat = moments[:, which]
        plain = worst_of(np.minimum(ess, bound), r_hat, wanted)
        if ess.size <= _MANY or math.isinf(plain.r_hat):
            return plain
        chains, limit = len(self.arrays["batches"]), R_HAT_LIMIT - 1
        batches = chains * (draws // self._batch_length(draws))

        def luck(freedom: int) -> float:
            """The most that chance is likely to multiply any one of so many variances by."""
            return scipy.special.chdtri(freedom, 0.25 / ess.size) / freedom

        bound = np.minimum(bound, max(chains * draws, wanted))
        sound = np.maximum(bound * np.median(ess / bound), max(wanted, chains / limit))
        shortfalls = [
            np.minimum(wanted, sound / luck(batches - 1)) / ess,
            (r_hat - 1) / np.maximum(limit, luck(2 * chains - 1) * chains / sound),
            wanted / bound,
            np.full(ess.size, max(wanted / np.median(ess), np.median(r_hat - 1) / limit)),
        ]
        verdict = worst_of(ess, r_hat, wanted, np.max(shortfalls, 0))
        return replace(verdict, ess=plain.ess)

    def _batch_length(self, draws: int) -> int:
        return 1 << (max(draws - 1, 0) // self.arrays["batches"].shape[1]).bit_length()

    def _blocks(self) -> list[slice]:
        return [slice(at, at + _BLOCK) for at in range(0, self.arrays["centre"].size, _BLOCK)]

    def _count(self, x: np.ndarray, distance: np.ndarray) -> None:
        place = (distance / self.arrays["scale"]).clip(-99, 99).astype(np.float32)
        place = np.log(place + np.sqrt(place * place + 1))  # NumPy's own asinh is far slower.
        bins = ((place + _REACH) * (_BINS / 2 / _REACH)).clip(0, _BINS - 1).astype(np.intp)
        bins += np.arange(0, _BINS * x.shape[2], _BINS)
        low, high = self.arrays["range"]
        with self._lock:
            np.add.at(self.arrays["counts"].reshape(-1), bins.ravel(), np.uint32(1))
            np.minimum(low, x.min((0, 1)), out=low)
            np.maximum(high, x.max((0, 1)), out=high)

    def _moments(self, draws: int, part: slice) -> np.ndarray:
        """The mean, the variance, the lower ESS of those two, a bound on it, and the split R-hat.

        A reversible chain with lag-one correlation r has an ESS of at most n (1 - r) / (1 + r).
        """
        batches, length = self.arrays["batches"][..., part], self._batch_length(draws)
        total, full = len(batches) * draws, draws // length
        mean, second = batches.sum((0, 1)) / total
        third, fourth = self.arrays["higher"][..., part].sum(0) / total
        variance = np.maximum(second - mean**2, 0)
        kurtic = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4 - variance**2
        means, squares = np.moveaxis(batches[:, :full], 2, 0) / length
        moments = self.arrays["centre"][part] + mean, variance
        if full < 2:
            return np.array([*moments, 0 * mean, 0 * mean, np.inf + mean])

        cut = round(draws / length / 2)
        counts = np.repeat([cut * length, draws - cut * length], len(batches))[:, None]
        halves = np.vstack([batches[:, :cut].sum(1), batches[:, cut:].sum(1)])
        half_means, half_squares = np.moveaxis(halves, 1, 0) / counts
        with np.errstate(divide="ignore", invalid="ignore"):
            ess = np.minimum(
                variance / means.var((0, 1), ddof=1),
                kurtic / (squares - 2 * mean * means).var((0, 1), ddof=1),
            )
            jump = self.arrays["jumps"][:, 0, part].mean(0) / (draws - 1)
            bound = np.where(jump < 4 * variance, total * jump / (4 * variance - jump), np.inf)
            within = half_squares - half_means**2
            r_hat = r_hat_of_halves(half_means, within, draws / 2)
        stuck = ~(within > 1e-14 * half_squares).all(0)
        ess, r_hat = np.where(stuck, 0, ess * total / length), np.where(stuck, np.inf, r_hat)
        return np.array([*moments, ess, bound, r_hat])

    def _quantiles(self, part: slice) -> np.ndarray:
        """Within its bin, a quantile is placed as if the law were normal there."""
        counts = self.arrays["counts"][part].cumsum(1)
        total, rows = counts[0, -1], np.arange(len(counts))
        edges = np.sinh(np.linspace(-_REACH, _REACH, _BINS + 1))
        edges[[0, -1]] = -np.inf, np.inf
        quantiles = []
        for level in LEVELS:
            bin_ = (counts < level * total).sum(1)
            shares = np.array([np.where(bin_ > 0, counts[rows, bin_ - 1], 0), counts[rows, bin_]])
            ends = (
                self.arrays["centre"][part] + self.arrays["scale"][part] * edges[[bin_, bin_ + 1]]
            )
            (low, high), (a, b) = ends.clip(*self.arrays["range"][:, part]), shares / total
            inner, shares = (a > 0) & (b < 1), np.array(np.broadcast_arrays(a, b, level))
            a, b, at = np.where(inner, scipy.special.ndtri(np.where(inner, shares, 0.5)), shares)
            quantiles.append(low + (high - low) * (at - a) / (b - a))
        return np.array(quantiles)
