"""The sparse mode of a penalised regression, by ADMM."""

from collections.abc import Callable

import numpy as np

from cusps.targets.term import Elementwise

_ITERATIONS = 20_000


def sparse_mode(
    likelihood: Elementwise,
    groups: np.ndarray,
    weights: np.ndarray,
    ridge: np.ndarray,
    start: np.ndarray,
    tolerance: float,
    going_on: Callable[[], bool],
) -> np.ndarray | None:
    """Minimise a bound term + sum_g weights_g |x_g| + sum_j ridge_j x_j^2 / 2. Zeros are exact."""
    A, offset = likelihood.operator.matrix(0), likelihood.offset
    _, values, axes = np.linalg.svd(A, full_matrices=False)
    x, residual, penalty = start, A @ start - offset, float(likelihood.weight.mean())
    dual_x, dual_residual = np.zeros_like(x), np.zeros_like(residual)
    for iteration in range(_ITERATIONS):
        right = (residual + offset - dual_residual) @ A + x - dual_x
        joint = right - (axes @ right * values**2 / (1 + values**2)) @ axes  # (A'A + I)^-1 right
        fitted, before = A @ joint - offset, np.concatenate([x, residual])
        residual = likelihood.prox(fitted + dual_residual, likelihood.weight / penalty)
        norms = np.sqrt(np.bincount(groups, (joint + dual_x) ** 2)) + 1e-300
        kept = np.maximum(1 - weights / penalty / np.maximum(norms, 1e-100), 0)[groups]
        x = kept * (joint + dual_x) / (1 + ridge / penalty)
        dual_x, dual_residual = dual_x + joint - x, dual_residual + fitted - residual
        apart = np.linalg.norm(np.concatenate([joint - x, fitted - residual]))
        moved = np.linalg.norm(np.concatenate([x, residual]) - before)
        if max(apart, moved) < tolerance:
            return x + 0.0  # no negative zeros
        if not going_on():
            break
        if iteration % 25 == 0 and iteration < 2000 and not 0.2 * moved < apart < 5 * moved:
            factor = 2.0 if apart > moved else 0.5
            penalty, dual_x, dual_residual = (
                penalty * factor,
                dual_x / factor,
                dual_residual / factor,
            )
    return None
