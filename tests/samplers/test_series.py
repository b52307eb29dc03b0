"""The smoother against dense algebra, and the sweep against importance sampling."""

import math

import jax
import numpy as np
import pytest
from scipy import special, stats
from support import assert_mean, slow

import cusps
from cusps.geometry import smoother
from cusps.samplers.series import jump_range
from cusps.terms.series import Series
from cusps.tuning.series import SeriesGibbs


def covariance(gaps, variances):
    """Of the levels, for variances of shape (..., point, component)."""
    x, size = np.cumsum(gaps), variances.shape[-1]
    since = (x[:, None] - x)[..., None] ** np.arange(size) / special.factorial(np.arange(size))
    response = since * np.tri(len(x))[..., None]
    return np.einsum("ijk,ljk,...jk->...il", response, response, variances, optimize=True)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_smoother_agrees_with_dense_algebra(size):
    random, gaps = np.random.default_rng(0), np.array([0, 1, 0.3, 0, 2, 1, 1.5])
    variances, y = random.random((7, size)), random.normal(size=7)
    weights, columns = random.uniform(0.5, 2, 7) * (np.arange(7) != 2), random.normal(size=(7, 2))
    normal = np.hstack([np.zeros((7 * size, 1)), np.eye(7 * size)]).reshape(7, size, -1)
    lanes = (np.repeat(a[..., None], normal.shape[2], -1) for a in (variances, weights, y))
    chain = smoother.Chain(gaps, *lanes)
    with jax.enable_x64():
        found = jax.jit(
            lambda c: (smoother.cost(c), smoother.draw(c, normal), smoother.whitened(c, columns))
        )
        cost, (states, _), white = jax.tree.map(np.asarray, found(chain))
    prior, seen = covariance(gaps, variances), weights > 0
    whole = (prior + np.diag(1 / np.where(seen, weights, 1)))[np.ix_(seen, seen)]
    density = stats.multivariate_normal(cov=whole).logpdf(y[seen])
    np.testing.assert_allclose(-cost + np.log(weights[seen] / 2 / math.pi).sum() / 2, density)
    gain, root = prior[:, seen] @ np.linalg.inv(whole), states[:, 0, 1:] - states[:, 0, :1]
    np.testing.assert_allclose(states[:, 0, 0], gain @ y[seen], atol=1e-10)
    np.testing.assert_allclose(root @ root.T, prior - gain @ prior[seen], atol=1e-9)
    both = np.column_stack([columns, y])[seen]
    np.testing.assert_allclose(white[0].T @ white[0], both.T @ np.linalg.solve(whole, both))


def short(order, y, regressor):
    one, columns = np.ones(1), (np.reshape(regressor, (-1, 1)), np.full(1, 0.1), np.ones((1, 1)))
    gaps = np.array([0, 1, 1, 0.5, 1.5, 1, 1, 1])
    return Series(gaps, np.array(y)[:, None], order, columns, 0 * one, 0.01 * one, 20 * one)


def from_the_prior(series, random, count):
    """The variances of the states' noise, and those of y's and of the coefficient."""
    points, size = len(series.y), series.order + 1
    variances = (
        series.gaps[:, None] * np.maximum(random.normal(-0.5, 0.6, (count, 1, size)), 0) ** 8
    )
    jumps = random.random((count, points)) < random.beta(1, points / 2, (count, 1))
    jumps = (jumps & series.may_jump[:, 0])[..., None] & (
        random.integers(size, size=(count, points, 1)) == range(size)
    )
    low, high = (edge[:, 0] for edge in jump_range(series, series.reach))
    variances += jumps * np.exp(2 * random.uniform(low, high, jumps.shape))
    variances[:, 0] = 100 * 20**2
    wild = random.random((count, points)) < random.beta(1, 20, (count, 1))
    noise = random.gamma(2, 1, (count, 1)) ** 2
    errors = (noise**2 + 0.01**2) * np.where(wild, 9 / random.chisquare(1, wild.shape), 1)
    return variances, errors, (2 * 0.1 * random.exponential(1, count) ** 2) ** 2, jumps, noise[:, 0]


@pytest.mark.parametrize("order", [slow(0), 1])
def test_the_law_against_importance_sampling(order):
    y, regressor = np.array([0.3, -0.5, 0.1, 6.0, 5.2, 12, 5.9, 6.4]), np.cos(2 * np.arange(8))
    series = short(order, y, regressor)
    variances, errors, slope, jumps, noise = from_the_prior(
        series, np.random.default_rng(0), 600_000
    )
    prior = covariance(series.gaps, variances)
    whole = (
        prior
        + errors[..., None] * np.eye(8)
        + slope[:, None, None] * np.outer(regressor, regressor)
    )
    pull = np.linalg.solve(whole, y[:, None])
    weights = special.softmax(-(np.linalg.slogdet(whole)[1] + pull[..., 0] @ y) / 2)
    effect = slope * (pull[..., 0] @ regressor)
    each = np.column_stack(
        [(prior @ pull)[..., 0], effect, np.log(noise), jumps.sum(1), jumps[:, 3, 0]]
    )
    mean = weights @ each
    start = np.append(y, np.zeros(series.implied_shape[0] - 8))[:, None]
    trace = cusps.sample(series, SeriesGibbs(hold=False), init=start, draws=6000, chains=16, seed=0)
    x = series.split(np.moveaxis(trace.posterior["x"].values[..., 0], 2, 0))
    kind = np.moveaxis(trace.sample_stats["kind"].values, 2, 0)
    counts = [(kind == k + 1).sum(0) for k in range(order + 1)]
    found = np.dstack([*x.trend, *x.coefficients, x.scales[0], *counts, kind[3] == 1])
    assert_mean(found, mean, 3 * np.sqrt(weights**2 @ (each - mean) ** 2))
