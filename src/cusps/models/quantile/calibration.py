"""From the working posterior of a quantile to draws that vary as its estimate does.

The estimate is the check loss's minimiser, and its error is the response of that minimiser to a
chance score. So the loss is tilted by 1.96 sds of the score, either way along each axis, and
minimised again. That is the sandwich H^-1 J H^-1 with H measured across the interval itself, and it
needs no bandwidth. The draws are mapped linearly to that centre and covariance.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import chdtri, ndtri

from cusps import terms
from cusps.models.check_loss import CheckLoss, typical_size
from cusps.models.quantile.scores import Rows, Score, jointly, power
from cusps.terms.target import Target

_Z = 1.96
_MOST_TILTED = 64  # terms; for more, H is taken from the posterior, which costs nothing
FEW_BEYOND = 5 - 1e-9  # rows
_PINNED = 0.02  # of the posterior's sd: the minimiser did not move
_PAST_THE_HEAP = 1.15  # The truth may be exactly the next value, so an interval must pass that.
_OUTERMOST = 1.5  # times the next residual
_FAR = 1e6  # working scales; a posterior has no mass there


class Quantile:
    """One tau: the minimiser `centre`, the working `rate`, and whether it lies in a `heap`."""

    def __init__(self, rows: Rows, y: np.ndarray, tau: float, penalties: np.ndarray) -> None:
        self.rows, self.tau, self.penalised = rows, tau, bool(penalties.any())
        loss = CheckLoss(rows.X, y, rows.counts * rows.weights, np.full(len(y), tau))
        self.centre = loss.with_penalty(penalties).minimiser()
        self.loss = replace(loss, y=loss.residuals(self.centre))  # of the shift from the centre
        self.score = Score(rows, tau, self.loss.y)
        self.observations = rows.counts.sum() / self.score.effect  # as good as independent
        self.heap = self._heaped(self.loss.y)
        sparsity = self._sparsity(self.loss.y) or self._sparsity(y - np.median(y))
        # Both are rounded, so that a checkpoint knows its target again on another machine.
        self.rate = float(f"{1 / (sparsity * tau * (1 - tau) * self.score.effect):.3g}")
        self._origin, self._y = np.round(self.centre * self.rate, 2), y
        self.moves: np.ndarray | None = None  # per sd of the score: (side, term, axis)
        self.reached = True  # unless the data cannot give a score of 1.96 sds

    @property
    def beyond(self) -> float:
        return self.observations * min(self.tau, 1 - self.tau)

    def working_posterior(self, penalties: np.ndarray) -> Target:
        """Of a multiple of the coefficients, which `shifts` maps back. Only the sign of a residual
        that is far counts, so that is drawn in."""
        X, origin = self.rows.X, self._origin
        offset = np.clip(self.rate * self._y - X @ origin, -_FAR, _FAR)
        check = terms.Check(X, offset=offset, weight=self.loss.weights, tau=self.tau)
        return check + terms.L1(offset=-origin, weight=penalties) if self.penalised else check

    def shifts(self, x: np.ndarray) -> np.ndarray:
        """Draws of the working posterior as coefficients less the centre."""
        return (x + self._origin) / self.rate - self.centre

    def tilt(self, going_on: Callable[[], bool]) -> bool:
        """Measure `moves`, where they are used; and say whether there was time."""
        size = len(self.centre)
        if self.penalised or size > _MOST_TILTED:
            return True
        residuals = np.clip(self.loss.y * self.rate, -_FAR, _FAR)
        for side in 1, -1:  # The size of the outermost row on each side is not to be trusted.
            second, first = np.argpartition(side * residuals, -2)[-2:]
            if side * residuals[second] > 0:
                residuals[first] = np.clip(_OUTERMOST * residuals[second], -_FAR, _FAR)
        loss, moves = replace(self.loss, y=residuals / _FAR), np.zeros((2, size, size))
        for side, axis in np.ndindex(2, size):
            for z in _Z * 0.7 ** np.arange(5):
                if not going_on():
                    return False
                moved = loss.tilted_minimiser((-z if side else z) * self.score.root[:, axis])
                if moved is not None:
                    moves[side, :, axis] = moved * _FAR / z / self.rate
                    self.heap |= self._heaped(loss.residuals(moved))
                    break
                self.reached = False
        self.moves = moves
        return True

    def standardised(self, shifts: np.ndarray, rate: float) -> tuple[np.ndarray, ...]:
        """From draws of the working posterior at `rate`, about the centre: the estimate, draws of
        mean zero and unit covariance, and the matrix that turns those into its errors."""
        flat = shifts.reshape(-1, shifts.shape[-1])
        mean, covariance = flat.mean(0), np.atleast_2d(np.cov(flat.T, bias=True))
        root, inverse = power(covariance, 0.5), power(covariance, -0.5)
        if self.moves is None:
            response = rate * covariance @ self.score.root
        else:
            response = (self.moves[0] - self.moves[1]) / 2
        pinned = np.linalg.svdvals(inverse @ response).min() < _PINNED and self.moves is not None
        self.heap |= pinned and self._tied(self.loss.y) > 1
        if self.heap and self.moves is not None:
            further = np.linalg.norm(inverse @ self.moves, axis=1).argmax(0)
            response = np.where(further, -self.moves[1], self.moves[0]) * _PAST_THE_HEAP
        # Where a heap, a penalty or too few rows hold the minimiser, the posterior may only widen.
        least = float(self.heap or self.penalised or pinned or not self.reached)
        left, stretches, right = np.linalg.svd(inverse @ response)
        if least and self.moves is not None:  # Both sides count, since they need not be opposite.
            both = np.hstack(list(inverse @ self.moves))
            floor = power(both @ both.T / 2, 0.5, least=1)
            stretches = np.maximum(stretches, np.einsum("ij,ik,kj->j", left, floor, left))
        unit = (shifts - mean) @ inverse @ left @ right
        centre = self.centre + mean * (self.penalised and not self.heap)
        return centre, unit, root @ (left * np.maximum(stretches, least)) @ right

    def _tied(self, residuals: np.ndarray) -> float:
        """How many more observations lie on a fit than the one for each term that it must."""
        return self.rows.counts @ (residuals == 0) - len(self.centre) * self.score.effect

    def _heaped(self, residuals: np.ndarray) -> bool:
        sd = self.score.effect * (self.observations * self.tau * (1 - self.tau)) ** 0.5
        return self._tied(residuals) > max(sd, 2)

    def _sparsity(self, residuals: np.ndarray) -> float:
        """1 / their density at the quantile, over Hall and Sheather's bandwidth or past a heap."""
        tau, z, weights = self.tau, ndtri(self.tau), self.loss.weights
        share = (1.5 * _Z**2 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1)) ** (1 / 3)
        share = min(share / self.observations ** (1 / 3), 0.6 * tau, 0.6 * (1 - tau))
        if (
            not self.heap and residuals.any()
        ):  # The fit was drawn to the rows that it passes through.
            residuals, weights = residuals[residuals != 0], weights[residuals != 0]
        while share < 1:
            levels = np.clip([tau - share, tau + share], 0, 1)
            low, high = np.quantile(residuals, levels, weights=weights, method="inverted_cdf")
            if high > low:
                return (high - low) / np.ptp(levels)
            share *= 1.3
        return typical_size(residuals)


def calibrated(
    quantiles: list[Quantile], shifts: np.ndarray, rates: list[float], random: np.random.Generator
) -> np.ndarray:
    """Joint draws (chain, draw, tau, term), from each one's working posterior about its centre."""
    each = [q.standardised(shifts[:, :, i], rates[i]) for i, q in enumerate(quantiles)]
    centres, units, responses = zip(*each, strict=True)
    unit = np.stack(units, 2)
    # Beside a heap or the end of the data, the posterior's skew says nothing of the estimate's.
    even = [q.heap or q.beyond < FEW_BEYOND for q in quantiles]
    unit *= np.where(even, random.choice([-1, 1], unit.shape[:3]), 1)[..., None]
    unit = jointly([q.score for q in quantiles], unit)
    levels = random.random(unit.shape[:2])
    for i, quantile in enumerate(quantiles):
        # The width is itself measured from the rows beyond the quantile.
        few = quantile.beyond if quantile.beyond < FEW_BEYOND else quantile.beyond**2 / 2
        if (freedom := min(quantile.score.freedom, few)) < 1000:
            unit[:, :, i] *= np.sqrt(freedom / chdtri(freedom, levels))[..., None]
    errors = [unit[:, :, i] @ response.T for i, response in enumerate(responses)]
    return np.array(centres) + np.stack(errors, 2)
