"""The exact minimiser of a check loss, which no response far from it can move."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

_REACH = 100.0  # typical residuals; of a larger one only the sign is used
_GAP = 1e-13  # left between the primal and the dual, in units of the reach
_TIED = 1e-7  # typical responses; a smaller residual is zero but for that gap
_FEW_ROWS = 4000  # Of several times as many, only those near the fit are visited.


@dataclass
class CheckLoss:
    """sum_i weights_i * e_i (tau_i - [e_i < 0]) with e = y - X b. The weights are positive."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    tau: np.ndarray

    def rows(self, index: np.ndarray) -> CheckLoss:
        return CheckLoss(self.X[index], self.y[index], self.weights[index], self.tau[index])

    def with_rows(self, X: np.ndarray, y: np.ndarray | float, slopes: np.ndarray) -> CheckLoss:
        """Plus sum_i slopes_i |y_i - X_i b|."""
        weights, tau = (
            np.append(self.weights, 2 * slopes),
            np.append(self.tau, np.full(len(X), 0.5)),
        )
        return CheckLoss(np.vstack([self.X, X]), np.append(self.y, y), weights, tau)

    def with_penalty(self, penalties: np.ndarray) -> CheckLoss:
        """Plus sum_j penalties_j |b_j|."""
        some = penalties > 0
        if not some.any():
            return self
        return self.with_rows(np.eye(len(some))[some], np.zeros(some.sum()), penalties[some])

    def residuals(self, b: np.ndarray) -> np.ndarray:
        """Exactly zero in the rows that a minimiser passes through."""
        found = self.y - self.X @ b
        sizes = np.abs(found)
        rounding = 1e-12 * np.abs(self.y) + _TIED / 100 * self._typical_response
        return np.where(
            sizes > rounding + _TIED * typical_size(sizes[sizes > rounding]), found, 0.0
        )

    def minimiser(self) -> np.ndarray:
        (count, size), near = self.X.shape, _FEW_ROWS + int(12 * self.X.size**0.5)
        b, widened = np.zeros(size), _REACH
        if count > 3 * near:
            b = self.rows(np.random.default_rng(0).integers(count, size=count // 6)).minimiser()
        for _ in range(100):
            residuals = self.residuals(b)
            if not (reach := widened * typical_size(residuals)):
                break
            scaled = np.clip(residuals / reach, -1, 1)
            step = replace(self, y=scaled)._screened(self._near(scaled, near), np.zeros(size))
            b = b + reach * step
            # The answer is exact once it stays clear of the rows that were drawn in.
            clear = np.abs(self.X @ step)[np.abs(scaled) == 1].max(initial=0) < 0.5
            if clear and widened * typical_size(self.residuals(b)) > reach / 100:
                break
            widened *= 1 if clear else 10
        return b

    def tilted_minimiser(self, tilt: np.ndarray) -> np.ndarray | None:
        """Of the loss less tilt . b, for a loss that is least at zero and has no response larger
        than 1; or None if the fit goes a hundredth as far, as it does where there is no bound."""
        b = self._screened(self._near_zero.copy(), tilt)
        return b if np.abs(self.X @ b).max() < 0.01 else None

    @property
    def value(self) -> float:
        """At zero."""
        return float(self.weights @ (self.y * (self.tau - (self.y < 0))))

    @cached_property
    def _near_zero(self) -> np.ndarray:
        return self._near(
            self.y, _FEW_ROWS // 20 + 4 * self.X.shape[1] + int(6 * len(self.y) ** 0.5)
        )

    @cached_property
    def _typical_response(self) -> float:
        return typical_size(self.y)

    def _near(self, residuals: np.ndarray, count: int) -> np.ndarray:
        """About so many rows, those that a fit meets first as it moves; or else all."""
        if len(residuals) <= 3 * count:
            return np.ones(len(residuals), bool)
        lengths = np.sqrt(np.einsum("ij,ij->i", self.X, self.X))
        distances = np.abs(residuals) / (lengths + 1e-300)
        return distances <= np.partition(distances, count)[count]

    def _screened(self, near: np.ndarray, tilt: np.ndarray) -> np.ndarray:
        """Portnoy and Koenker's device: rows that stay on their side add up to one row a side.

        No response may be larger than 1. The tilt is one more row, which is met if nothing else is.
        """
        while True:
            few, sides = self.rows(np.flatnonzero(near)), np.sign(self.y) * ~near
            for side in (1, -1) if sides.any() else ():
                slopes = self.weights * np.abs(self.tau - (side < 0)) * (sides == side)
                if total := slopes.sum():
                    few = few.with_rows(
                        slopes[None] @ self.X / total, slopes @ self.y / total, total
                    )
            if total := np.abs(tilt).max() / np.abs(few.X).max():
                few = few.with_rows(tilt[None] / total, 1.0, total)
            b = few._interior_point()
            crossed = (self.y - self.X @ b) * sides < 0
            if not crossed.any():
                return b
            near[crossed] = True

    def _interior_point(self) -> np.ndarray:
        """Mehrotra's predictor and corrector, on the dual: X'(a - (1 - tau) weights) = 0 with
        0 <= a <= weights. `above` and `below` are the two parts of the residuals."""
        X, weights = self.X, self.weights / self.weights.mean()
        b, a, slack = np.zeros(X.shape[1]), (1 - self.tau) * weights, self.tau * weights
        above, below = np.maximum(self.y, 0) + 1 / _REACH, np.maximum(-self.y, 0) + 1 / _REACH
        for _ in range(200):
            if (gap := (a @ below + slack @ above) / len(a)) < _GAP:
                break
            ease = 1 / (below / a + above / slack)
            normal = (X.T * ease) @ X
            normal[np.diag_indices_from(normal)] *= 1 + 1e-13 * len(normal)
            factor = linalg.cho_factor(normal + 1e-300 * np.eye(len(normal)), check_finite=False)
            low = high = 0.0  # what a * below and slack * above are to become
            for predicting in True, False:
                pull = above - below + low / a - high / slack
                d_b = linalg.cho_solve(factor, (ease * pull) @ X, check_finite=False)
                d_a = ease * (pull - X @ d_b)
                d_below, d_above = (
                    (low - below * d_a) / a - below,
                    (high + above * d_a) / slack - above,
                )
                primal = 1 / max((-d_a / a).max(), (d_a / slack).max(), 0.9995) * 0.9995
                dual = 1 / max((-d_below / below).max(), (-d_above / above).max(), 0.9995) * 0.9995
                new = (
                    a + primal * d_a,
                    slack - primal * d_a,
                    below + dual * d_below,
                    above + dual * d_above,
                )
                if predicting:
                    aim = ((new[0] @ new[2] + new[1] @ new[3]) / len(a) / gap) ** 3 * gap / 2
                    low, high = aim - d_a * d_below, aim + d_a * d_above
            (a, slack, below, above), b = new, b + dual * d_b
        return b


def typical_size(values: np.ndarray) -> float:
    """The median size of those that are not zero."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes)) if sizes.size else 0.0
