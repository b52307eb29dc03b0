"""The Gaussian that some points and their gradients suggest.

With A the covariance of the points and B that of their gradients, its covariance S solves
S B S = A. For a Gaussian this is exact from any points that span the space, however far out they
lie, so the chains need not have mixed. Seyboldt, Carlson and Carpenter use it in nutpie.
"""

import numpy as np

from cusps.geometry.frame import Frame

_MOST_GROWTH = 10.0  # of a scale
_STEADY = 0.1  # the share of a steady gradient that counts as variation


def suggested_frame(
    z: np.ndarray, gradient: np.ndarray, dense: bool, far: bool = False, walled: bool = False
) -> tuple[Frame, float]:
    """The Gaussian that the points suggest, and the largest factor by which a scale changes.

    Between kinks the gradient does not vary, which alone would ask for an infinite scale. So a
    share of its size counts as variation, and a scale can grow only as the chains spread.
    Walls hold chains in without a gradient, so they count as a Gaussian as wide as the points.
    """
    centre, drift, tiny = z.mean(0), gradient.mean(0), 1e-100
    flat = ((gradient == 0).mean(0) > 0.5) & (z.std(0) > 0) & (not walled)
    z, gradient = z - centre, gradient - drift
    force = np.hypot(gradient.std(0), _STEADY * drift) + tiny
    scale = np.sqrt((z.std(0) + tiny) / np.hypot(force, walled / np.maximum(z.std(0), 0.01)))
    # On a plateau only the points say how wide it is.
    scale = np.minimum(np.where(flat, z.std(0), scale), np.maximum(2 * z.std(0), 1))
    scale = np.clip(scale, 1e-8, _MOST_GROWTH)
    change = max(scale.max(), 1 / scale.min())
    if not dense or flat.any():
        return Frame(centre, scale), change
    z, gradient = z / scale, gradient * scale
    spread, pull = z.T @ z / len(z), gradient.T @ gradient / len(z)
    # Directions that the points do not span keep their scale.
    ridge = (1e-7 * np.trace(spread) / len(spread) + tiny) * np.eye(len(spread))
    pull += np.diag((_STEADY * drift * scale) ** 2 + far * _STEADY**2 * np.diag(pull))
    if walled:
        pull += np.linalg.inv(spread + 0.02 * np.eye(len(spread)))
    root = np.linalg.cholesky(spread + ridge)
    values, vectors = np.linalg.eigh(root.T @ (pull + ridge) @ root)
    factor = (root @ vectors) / np.maximum(values, 1e-15 * values[-1] + tiny) ** 0.25
    variances, axes = np.linalg.eigh(factor @ factor.T)
    widest = np.clip(4 * (axes * (spread @ axes)).sum(0), 1, _MOST_GROWTH**2)
    scales = np.sqrt(np.clip(variances, 1e-8, widest))
    change = max(change, scales.max(), 1 / scales.min())
    return Frame(centre, scale[:, None] * (axes * scales) @ axes.T), change
