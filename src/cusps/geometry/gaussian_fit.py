"""Fit a Gaussian to a sum of terms, without sampling.

A kink has no Hessian, but its mean under a Gaussian has. The fit minimises
E U(x) - log det(factor) over x = centre + factor @ z, with z standard normal, by Newton steps.
Unknown weights are set to their likeliest values before each step.
"""

from collections.abc import Sequence

import numpy as np

from cusps.geometry.frame import DENSE_LIMIT, Frame
from cusps.geometry.shortcuts import Gram, collapses, framed
from cusps.terms.capabilities import Expansion, Smoothable
from cusps.terms.hyperparameters import Hyperparameters
from cusps.terms.quadratic import Quadratic
from cusps.terms.target import Part
from cusps.terms.term import Term, normal_matrix
from cusps.types import GoingOn

_MOST_ENTRIES = 10**8  # of the operators once they are dense
_TOLERANCE = 0.03  # in sds; warm-up mends a misfit of this size for nothing
_ITERATIONS, _BOLD_ITERATIONS = 80, 20  # A fit that has not settled by the second is oscillating.
_WILDEST_LOG_WEIGHT = 200  # Beyond it a weight is running off to zero or infinity.


def least_squares(terms: Sequence[Term], size: int) -> Frame:
    """The Gaussian in which each loss is a parabola of about its own width."""
    parabolas = [t if isinstance(t, Quadratic) else t.times(t.weight) for t in terms]
    precision = normal_matrix(parabolas, size)
    linear = sum((t.per_row(t.weight) * t.offset) @ t.operator.matrix(size) for t in parabolas)
    scale = np.sqrt(np.where(np.diag(precision) > 0, np.diag(precision), 1))
    correlation = precision / np.outer(scale, scale) + 1e-13 * size * np.eye(size)
    factor = _inverse_root(correlation) / scale[:, None]
    return Frame(factor @ (linear @ factor), factor)


def fit_gaussian(
    parts: Sequence[Part], hyper: Hyperparameters, size: int, going_on: GoingOn
) -> Frame | None:
    """Of x, of this size, and then theta. None if the parts allow no fit, or it does not settle."""
    terms = [part for part in parts if isinstance(part, Smoothable) and part.worth_fitting(size)]
    entries = size * sum(term.offset.size for term in terms)
    if len(terms) < len(parts) or size > DENSE_LIMIT or entries > _MOST_ENTRIES:
        return None
    frame, theta, identity = least_squares(terms, size), np.zeros(len(hyper)), np.eye(size)
    rows = [_Rows(term, frame) for term in terms]
    for iteration in range(_ITERATIONS):
        if not going_on():
            return None
        expansions = list(map(np.array, zip(*(row.expand(frame) for row in rows), strict=True)))
        if not np.isfinite(expansions[2]).all():
            return None
        before, (theta, of_theta) = theta, hyper.likeliest(expansions[0], theta)
        if not (np.abs(theta) < _WILDEST_LOG_WEIGHT).all():
            return None
        scales = hyper.scales(theta)
        value, gradient, hessian = (np.tensordot(scales, a, 1) for a in expansions)
        misfit = gradient, hessian - identity, theta - before
        settled = max(np.abs(a).max(initial=0) for a in misfit) < _TOLERANCE
        # Keeping some of the old precision bounds the growth of a direction with no curvature yet.
        damping = 0.1 if iteration < _BOLD_ITERATIONS else 0.6
        try:
            root = _inverse_root((1 - damping) * hessian + damping * identity)
        except np.linalg.LinAlgError:
            return None
        step, ceiling = -root @ (gradient @ root), value + 1e-12 * abs(value)
        for _ in range(40):
            if settled or scales @ [row.value_after(step) for row in rows] <= ceiling:
                break
            step /= 2
        for row in rows:
            row.move(step)
        frame = frame.then(Frame(step, root))
        if settled:
            factor = np.pad(frame.factor, (0, len(theta)))
            factor[size:, size:] = _inverse_root(of_theta)
            return Frame(np.append(frame.centre, theta), factor)
    return None


def aligned(fit: Frame, parts: Sequence[Part]) -> Frame:
    """The same Gaussian, turned so that the quadratic terms are diagonal and cost no product."""
    quadratics = [framed(part, fit) for part in parts if collapses(part, fit)]
    if not quadratics:
        return fit
    return Frame(fit.centre, fit.factor @ np.linalg.eigh(Gram(quadratics).matrix)[1])


def _inverse_root(precision: np.ndarray) -> np.ndarray:
    """R with R @ R.T = inverse(precision)."""
    return np.linalg.inv(np.linalg.cholesky(precision)).T


class _Rows:
    """One term's residuals under the current Gaussian.

    Far from the answer no kink lies within the Gaussian's reach and Newton's method is blind, so
    each row is blurred further by about the distance that it is still moving.
    """

    def __init__(self, term: Smoothable, frame: Frame) -> None:
        self.term, self.matrix = term, term.operator.matrix(frame.centre.size)
        self.mean = self.matrix @ frame.centre - term.offset
        self.blur = np.abs(self.mean) / 3

    def expand(self, frame: Frame) -> Expansion:
        """The smoothed term's value, and its gradient and Hessian in the frame's z."""
        self.framed = self.matrix @ frame.factor
        self.sd = np.sqrt(np.einsum("ij,ij->i", self.framed, self.framed) + self.blur**2 + 1e-200)
        return self.term.expansion(self.mean, self.sd, self.framed)

    def value_after(self, step: np.ndarray) -> float:
        return self.term.weight @ self.term.smoothed(self.mean + self.framed @ step, self.sd)[0]

    def move(self, step: np.ndarray) -> None:
        change = self.framed @ step
        self.mean = self.mean + change
        self.blur = np.maximum(self.blur / 4, np.abs(change) / 3)
