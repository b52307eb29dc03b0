"""Fit a Gaussian to a sum of terms, without sampling.

A kink has no Hessian, but its mean under a Gaussian has. The fit minimises
E U(x) - log det(factor) over x = centre + factor @ z, with z standard normal, by Newton steps.
Unknown weights are set to their likeliest values before each step.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cusps.chains.clock import Clock
from cusps.targets.frame import DENSE_LIMIT, Frame
from cusps.targets.losses.norms import Norms
from cusps.targets.losses.quadratic import Quadratic
from cusps.targets.scaled import Scaled
from cusps.targets.shortcuts import Gram, collapses, framed
from cusps.targets.target import Part
from cusps.targets.term import Elementwise, Term, normal_matrix

_MOST_ENTRIES = 10**8  # of the operators once they are dense
_ITERATIONS = 80
_TOLERANCE = 0.03


def least_squares(terms: Sequence[Term], size: int) -> Frame:
    """The Gaussian in which each loss is a parabola of about its own width."""
    precision, linear = np.zeros((size, size)), np.zeros(size)
    for term in terms:
        curvature = term.weight if isinstance(term, Quadratic) else term.weight**2
        precision += normal_matrix(term, curvature, size)
        linear += (term.per_row(curvature) * term.offset) @ term.operator.matrix(size)
    scale = np.sqrt(np.where(np.diag(precision) > 0, np.diag(precision), 1))
    correlation = precision / np.outer(scale, scale) + 1e-13 * size * np.eye(size)
    factor = _inverse_root(correlation) / scale[:, None]
    return Frame(factor @ (linear @ factor), factor)


def fit_gaussian(parts: Sequence[Part], size: int, clock: Clock | None = None) -> Frame | None:
    """The fit, or None if the parts do not allow one or it does not settle in time."""
    scaled = parts[0] if isinstance(parts[0], Scaled) else None
    if scaled:
        parts, size = scaled.pieces, size - len(scaled.names)
    theta = np.zeros(len(scaled.names) if scaled else 0)
    terms: Any = [part for part in parts if isinstance(part, Elementwise) or _few_norms(part, size)]
    entries = size * sum(term.offset.size for term in terms)
    if len(terms) < len(parts) or size > DENSE_LIMIT or entries > _MOST_ENTRIES:
        return None
    frame = least_squares(terms, size)
    rows = [(_Groups if isinstance(term, Norms) else _Rows)(term, frame) for term in terms]
    identity = np.eye(size)
    for iteration in range(_ITERATIONS):
        if clock and not clock.allows():
            return None
        values, gradients, hessians = map(
            np.array, zip(*(r.expand(frame) for r in rows), strict=True)
        )
        if not np.isfinite(hessians).all():
            return None
        scales, before = np.ones(len(rows)), theta
        if scaled:
            theta, of_theta = scaled.likeliest(values, theta)
            if np.abs(theta).max() > 200:
                return None
            scales = np.exp(scaled.powers @ theta)
        value, gradient, hessian = (
            np.tensordot(scales, a, 1) for a in (values, gradients, hessians)
        )
        misfit = gradient, hessian - identity, theta - before
        settled = max(np.abs(a).max(initial=0) for a in misfit) < _TOLERANCE
        # Keeping some of the old precision bounds the growth of a direction with no curvature yet.
        damping = 0.1 if iteration < 20 else 0.6
        try:
            root = _inverse_root((1 - damping) * hessian + damping * identity)
        except np.linalg.LinAlgError:
            return None
        step = -root @ (gradient @ root)
        for _ in range(40):
            if settled or scales @ [r.value_after(step) for r in rows] <= value + 1e-12 * abs(
                value
            ):
                break
            step /= 2
        for row in rows:
            row.move(step)
        frame = frame.then(Frame(step, root))
        if settled and scaled:
            from scipy.linalg import block_diag

            factor = block_diag(frame.factor, _inverse_root(of_theta))
            return Frame(np.concatenate([frame.centre, theta]), factor)
        if settled:
            return frame
    return None


def aligned(fit: Frame, parts: Sequence[Part]) -> Frame:
    """The same Gaussian, turned so that the quadratic terms are diagonal and cost no product."""
    quadratics = [framed(part, fit) for part in parts if collapses(part, fit)]
    if not quadratics:
        return fit
    return Frame(fit.centre, fit.factor @ np.linalg.eigh(Gram(quadratics).matrix)[1])


def _few_norms(part: Part, size: int) -> bool:
    """Whether it is a penalty on groups. Of many more rows, the chains learn a frame sooner."""
    return isinstance(part, Norms) and not part.operator.matrix_free and part.offset.size < 8 * size


def _inverse_root(precision: np.ndarray) -> np.ndarray:
    """R with R @ R.T = inverse(precision)."""
    return np.linalg.inv(np.linalg.cholesky(precision)).T


class _Rows:
    """One term's residuals under the current Gaussian.

    Far from the answer no kink lies within the Gaussian's reach and Newton's method is blind, so
    each row is blurred further by about the distance that it is still moving.
    """

    def __init__(self, term: Any, frame: Frame) -> None:
        self.term, self.matrix = term, term.operator.matrix(frame.centre.size)
        self.mean = self.matrix @ frame.centre - term.offset
        self.blur = np.abs(self.mean) / 3

    def expand(self, frame: Frame) -> tuple[float, Any, Any]:
        """The smoothed term's value, and its gradient and Hessian in the frame's z."""
        self.framed = self.matrix @ frame.factor
        self.sd = np.sqrt(np.einsum("ij,ij->i", self.framed, self.framed) + self.blur**2 + 1e-200)
        return self.derivatives()

    def derivatives(self) -> tuple[float, Any, Any]:
        value, slope, curvature = self.term.smoothed(self.mean, self.sd)
        weight = self.term.weight
        hessian = (self.framed.T * (weight * curvature)) @ self.framed
        return weight @ value, (weight * slope) @ self.framed, hessian

    def value_after(self, step: np.ndarray) -> float:
        return self.term.weight @ self.term.smoothed(self.mean + self.framed @ step, self.sd)[0]

    def move(self, step: np.ndarray) -> None:
        change = self.framed @ step
        self.mean = self.mean + change
        self.blur = np.maximum(self.blur / 4, np.abs(change) / 3)


class _Groups(_Rows):
    """The same for Norms, with the mean of a group's norm taken as the root of its mean square."""

    def derivatives(self) -> tuple[float, Any, Any]:
        lengths, weight = self._lengths(self.mean), self.term.weight
        pulls = (self.mean[:, None] * self.framed).reshape(len(weight), -1, self.framed.shape[1])
        pulls = pulls.sum(1) / lengths[:, None]
        hessian = (self.framed.T * self.term.per_row(weight / lengths)) @ self.framed
        return weight @ lengths, weight @ pulls, hessian - (pulls.T * (weight / lengths)) @ pulls

    def value_after(self, step: np.ndarray) -> float:
        return self.term.weight @ self._lengths(self.mean + self.framed @ step)

    def _lengths(self, mean: np.ndarray) -> np.ndarray:
        return np.sqrt((mean**2 + self.sd**2).reshape(self.term.weight.size, -1).sum(1))
