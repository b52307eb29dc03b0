"""The constants of ULA's theorems, from the terms. Each is a valid bound, if not the best."""

from collections.abc import Sequence

import numpy as np

from cusps.operators.base import Identity
from cusps.terms.capabilities import Convex
from cusps.terms.term import Term, normal_matrix

EXACT_LIMIT = 2000  # Past this size eigenvalues give way to cheap bounds.


def smallest_curvature(quadratics: Sequence[Term], size: int) -> float:
    """mu: no other loss is strongly convex, but all are convex, so they can only add to it."""
    if size > EXACT_LIMIT:
        plain = [term.weight for term in quadratics if isinstance(term.operator, Identity)]
        return float(sum(plain, np.zeros(size)).min())
    matrix = normal_matrix(quadratics, size)
    if not (scale := np.sqrt(np.diag(matrix))).all():
        return 0.0
    # Rank is judged at unit scale, so that columns of very different sizes do not hide it.
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    if values[0] < 1e-14 * size * values[-1]:
        return 0.0
    return float(np.linalg.norm(vectors / np.sqrt(values) / scale[:, None], 2) ** -2)


def largest_curvature(terms: Sequence[Convex], size: int) -> float:
    """A Lipschitz constant of the gradient between kinks."""
    terms = [term.times(term.largest_curvature) for term in terms]
    if size <= EXACT_LIMIT:
        return float(np.linalg.eigvalsh(normal_matrix(terms, size))[-1])
    row_sums = np.zeros(size)  # Gershgorin's bound
    for term in terms:
        absolute = abs(term.operator.matrix(size))
        row_sums += (term.per_row(term.weight) * (absolute @ np.ones(size))) @ absolute
    return float(row_sums.max())


def gradient_offset(terms: Sequence[Convex], size: int) -> float:
    """m in |grad U(x)| <= m + L |x|, where L is the largest curvature of the quadratic terms."""
    at_zero, bounded = np.zeros(size), 0.0
    for term in terms:
        matrix = term.operator.matrix(size)
        if np.isinf(term.largest_slope):
            at_zero += (term.weight * term.offset) @ matrix
        elif isinstance(term.operator, Identity):
            bounded += term.largest_slope * float(np.linalg.norm(term.weight))
        else:
            squares = (matrix**2 @ np.ones(size)).reshape(term.weight.size, -1)
            bounded += term.largest_slope * term.weight @ np.sqrt(squares.sum(1))
    return float(np.linalg.norm(at_zero) + bounded)
