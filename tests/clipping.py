"""The clipped-gradient theorem's quantities by quadrature, in plain NumPy."""

import numpy as np
from support import stationary


def midpoints(count):
    return (np.arange(count) + 0.5) / count


def normal_nodes(count, size):
    """Points and weights for the standard normal in `size` dimensions."""
    axis = 12 * midpoints(count) - 6
    points = np.stack(np.meshgrid(*[axis] * size, indexing="ij"), -1).reshape(-1, size)
    weights = np.exp(-(points**2).sum(1) / 2)
    return points, weights / weights.sum()


def estimator_means(grad, x, h, g, eta, bound, nodes=200):
    """For each row of x, the means over (r, z) of W, of its clipped value, and of its excess."""
    z, weights = normal_nodes(nodes, x.shape[1])
    z, shift, total = np.sqrt(eta) * z, (x - h)[:, None], 0
    for angle in np.pi / 2 * midpoints(32):
        arc = h + np.sin(angle) * shift + np.cos(angle) * z
        velocity = np.pi / 2 * (np.cos(angle) * shift - np.sin(angle) * z)
        w = (velocity * (g - grad(arc))).sum(-1)
        total += np.array([w, np.clip(w, -bound, bound), np.maximum(abs(w) - bound, 0)]) @ weights
    return total / 32


def proximal_law(f, grad, eta, grid):
    """The stationary law on a 1-D grid of the proximal sampler with B = 1 and g = grad(y)."""
    second = np.zeros((grid.size, grid.size))
    for column, y in enumerate(grid):
        g = grad(y)
        h = y - eta * g
        near = np.abs(grid - h) < 6 * np.sqrt(eta)
        x = grid[near]
        # Only what clipping removes is integrated, so the error of the rule is small beside it.
        whole, clipped, _ = estimator_means(grad, x[:, None], h, g, eta, 1.0)
        second[near, column] = np.exp(
            g * (x - h) - f(x) + f(h) + clipped - whole - (x - h) ** 2 / (2 * eta)
        )
    first = np.exp(-((grid[:, None] - grid) ** 2) / (2 * eta))
    return stationary(second / second.sum(0) @ (first / first.sum(0)))
