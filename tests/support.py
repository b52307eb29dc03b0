"""Independent answers, and comparison with them within Monte Carlo error."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from cusps import terms

# U = |x| + (x - 1)^2 / 2, by closed form.
KINK_MEAN, KINK_VARIANCE, KINK_POSITIVE = 0.503223, 0.558957, 0.748389
ERRORS = 4.5  # standard errors; a right sampler exceeds them about once in 100,000 comparisons


def slow(*values):
    """A longer or a further case of a test, for `pytest -m slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def kink():
    return terms.L1() + terms.Quadratic(offset=1.0)


def draws_of(trace):
    return trace.posterior["x"].values


def assert_mean(values, expected, allowance=0.0):
    """The mean over (chain, draw) of each remaining entry is `expected`, within its error."""
    values = np.moveaxis(np.asarray(values, float), (0, 1), (-2, -1))
    scale = values.std((-2, -1))
    error = scale * array_stats.mcse(values / scale[..., None, None])
    gap = np.abs(values.mean((-2, -1)) - expected)
    assert (gap <= ERRORS * error + allowance).all(), f"off by {gap}, standard error {error}"


def assert_moments(x, mean, variance, share=0.0):
    """Means within `share` of an sd and sds within that share, beyond Monte Carlo error."""
    assert_mean(x, mean, share * np.sqrt(variance))
    assert_mean((x - mean) ** 2, variance, 2 * share * np.asarray(variance))


def grid_moments(potential, *axes):
    """Means and variances of exp(-potential(points)), for points of shape (n, len(axes))."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))
    energy = potential(points)
    weights = np.exp(energy.min() - energy)
    weights /= weights.sum()
    mean = weights @ points
    return mean, weights @ (points - mean) ** 2


def ula_law(gradient, step_size, grid, inverse_temperature=1.0):
    """ULA's stationary probabilities on a grid, as the fixed point of its transition matrix."""
    centres = grid - step_size * gradient(grid)
    moves = np.exp(-((grid[:, None] - centres) ** 2) * inverse_temperature / (4 * step_size))
    return stationary(moves / moves.sum(0))


def stationary(transition):
    system = transition - np.eye(len(transition))
    system[-1] = 1
    return np.linalg.solve(system, np.eye(len(transition))[-1])


def example_5_1():
    """Laplace observations with b = 2 and a N(0, 1) prior: the target and its moments."""
    y = np.array([-0.8, 0.1, 0.4, 1.3, 2.9, 3.0, 4.2])
    target = terms.L1(np.ones((y.size, 1)), offset=y, weight=1 / 2) + terms.Quadratic()
    grid = np.linspace(-8, 8, 20001)
    return target, *grid_moments(lambda x: np.abs(x - y).sum(1) / 2 + x[:, 0] ** 2 / 2, grid)


def example_5_2():
    """The same in two dimensions, with the Euclidean norm and a correlated prior."""
    from cusps import operators

    Y = np.array([[0.0, 0.0], [1.0, 2.0], [-0.5, 1.5], [2.0, 0.3], [0.7, 0.8]])
    root = np.array([[1.0, 0.6], [0.0, 1.2]])
    target = terms.Norms(operators.Repeat(len(Y)), offset=Y, weight=1 / 2) + terms.Quadratic(root)

    def potential(x):
        return np.linalg.norm(x[:, None] - Y, axis=2).sum(1) / 2 + ((x @ root.T) ** 2).sum(1) / 2

    return target, *grid_moments(potential, *[np.linspace(-7, 7, 701)] * 2)


def diabetes():
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True)
    return X / X.std(0), (y - y.mean()) / 54


def lasso_moments(X, y, weight, chains=2000, sweeps=300):
    """Moments of the lasso posterior by Park and Casella's Gibbs sampler in plain NumPy."""
    random, size = np.random.default_rng(0), X.shape[1]
    x, kept = np.ones((chains, size)), []
    for _ in range(sweeps):
        precision = X.T @ X + random.wald(weight / np.abs(x), weight**2)[:, None] * np.eye(size)
        noise = np.linalg.cholesky(precision) @ random.normal(size=(chains, size, 1))
        x = np.linalg.solve(precision, (X.T @ y)[:, None] + noise)[..., 0]
        kept.append(x)
    return np.mean(kept[30:], (0, 1)), np.var(kept[30:], (0, 1))
