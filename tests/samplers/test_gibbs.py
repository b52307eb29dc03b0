from itertools import product

import jax
import numpy as np
import pytest
import support
from scipy import sparse, stats
from support import assert_mean, assert_moments, draws_of, slow

import cusps
from cusps import HMC, Gibbs, terms, unknown
from cusps.geometry import solves
from cusps.geometry.arrow import Arrow
from cusps.geometry.solves import Banded, Tall, Wide, band_layout
from cusps.models.trend.places import differences
from cusps.terms.logistic import polya_gamma


def system(kind):
    random = np.random.default_rng(0)
    if kind is Banded:
        gaps = sparse.eye_array(9, format="csr")[[0, 1, 3, 4, 7, 8]]
        matrix = sparse.vstack([gaps, differences(np.sort(random.random(9)), 2)], "csr")
        matrix.sort_indices()
        return matrix, Banded(matrix, *band_layout(matrix))
    if isinstance(kind, str):
        rows = np.arange(120)
        codes = {"nested": rows // 24, "crossed": rows % 7, "slopes": rows // 6}[kind]
        slopes = np.eye(20)[codes] * random.normal(size=(120, 1)).round(1)
        design = np.hstack([random.normal(size=(120, 2)), np.eye(20)[rows // 6], slopes])
        matrix = sparse.csr_array(np.vstack([design, np.eye(42)[2:]]))
        return matrix, Arrow.of(matrix, 20, 10**4)
    rows = 4 if kind is Wide else 12
    matrix = sparse.csr_array(
        np.vstack([random.normal(size=(rows, 9)), 2 * np.eye(9), -np.eye(9)[:3]])
    )
    return matrix, kind(matrix)


@pytest.mark.parametrize(
    ("kind", "batched"),
    [
        *product([Banded, "nested", "slopes"], [False]),
        *product([Tall, Wide, "crossed"], [False, True]),
    ],
)
def test_each_solve_has_the_exact_mean_covariance_and_cost(kind, batched, monkeypatch):
    monkeypatch.setattr(solves, "accelerated", lambda: batched)
    monkeypatch.setattr(solves, "_GPU_BATCH_NUMBERS", 300)  # A few chains, and some left over.
    (matrix, solve), random = system(kind), np.random.default_rng(1)
    s, t = random.uniform(0.5, 2, matrix.shape[0]), random.normal(size=matrix.shape[0])
    noise = np.column_stack([np.zeros(solve.normals), np.eye(solve.normals)])
    columns = [np.tile(a[:, None], noise.shape[1]) for a in (s, t)]
    with jax.enable_x64():
        x, cost = map(np.asarray, jax.jit(lambda *a: type(solve).draw(*a))(solve, *columns, noise))
    scaled = s[:, None] * matrix.toarray()
    mean, least = np.linalg.lstsq(scaled, s * t)[:2]
    root = x[:, 1:] - x[:, :1]
    np.testing.assert_allclose(x[:, 0], mean, atol=1e-9)
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(scaled.T @ scaled), atol=1e-9)
    constant = isinstance(solve, Arrow)
    expected = np.linalg.slogdet(scaled.T @ scaled)[1] + least[0] + constant
    np.testing.assert_allclose(cost, expected / 2)


def test_polya_gamma_draws_have_their_laplace_transform():
    shape, r = (a.reshape(-1, 1) for a in np.meshgrid([0.1, 1.0, 2.5], [0.0, 1.0, 8.0, 200.0]))
    with jax.enable_x64():
        draws = np.array(polya_gamma(shape, r * np.ones(20_000), jax.numpy.uint32([1, 2])))
    for t in 0.5, 20:
        expected = (np.cosh(r / 2) / np.cosh(np.sqrt(r**2 / 4 + t / 2))) ** shape
        assert_mean(np.exp(-t * draws.T)[None], expected[:, 0])


def test_more_columns_than_rows_matches_an_independent_sampler():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(4, 8)), 3 * random.normal(size=4)
    trace = cusps.sample(terms.Quadratic(X, offset=y) + terms.L1(), Gibbs(), ess=10_000, seed=0)
    assert trace.attrs["solve"] == "wide"
    assert_moments(draws_of(trace), *support.lasso_moments(X, y, 1.0))


def test_a_long_chain_of_differences_is_banded_and_has_laplace_steps():
    anchor = terms.Quadratic(weight=np.eye(200)[0])
    trace = cusps.sample(anchor + terms.L1(differences(np.arange(200.0), 0), weight=2.0), seed=0)
    assert (trace.attrs["sampler"], trace.attrs["solve"]) == ("Gibbs", "banded")
    assert_moments(draws_of(trace)[..., ::40], 0.0, 1 + np.arange(0, 200, 40) / 2)


@pytest.mark.parametrize("sampler", [None, Gibbs(), HMC()], ids=str)
@pytest.mark.parametrize("term", ["L1", "Norms", "Quadratic"])
def test_with_no_data_the_prior_of_a_weight_comes_back(sampler, term):
    rate = unknown("rate", shape=20, rate=10)
    groups = {"groups": np.repeat([0, 1, 2], [30, 15, 5])} if term == "Norms" else {}
    trace = cusps.sample(
        getattr(terms, term)(weight=rate, **groups), sampler, init=np.zeros(50), seed=0
    )
    assert_moments(trace.posterior["rate"].values, 2.0, 0.2)


@pytest.mark.parametrize("sampler", [Gibbs(), HMC()], ids=str)
def test_an_unknown_scale_matches_quadrature(sampler):
    y = 40 + 30 * np.random.default_rng(0).normal(size=25)
    target = terms.Check(np.ones((25, 1)), offset=y, tau=0.8, weight=unknown("rate"))
    trace = cusps.sample(target, sampler, ess=5000, seed=0)
    # With the rate integrated out the density is loss^-25, and the rate's mean is 25 / loss.
    grid = np.linspace(0, 150, 3001)
    loss = ((y - grid[:, None]) * (0.8 - (y < grid[:, None]))).sum(1)
    law = (loss / loss.min()) ** -25 / ((loss / loss.min()) ** -25).sum()
    assert_moments(draws_of(trace), law @ grid, law @ (grid - law @ grid) ** 2)
    assert_mean(trace.posterior["rate"].values, law @ (25 / loss))


def simulated_lasso(random, precision, rate):
    X, x = random.normal(size=(6, 8)), random.laplace(size=8) / (rate * precision**0.5)
    y = X @ x + random.normal(size=6) / precision**0.5
    return x, terms.Quadratic(X, offset=y, weight=PRECISION) + terms.L1(
        weight=RATE * PRECISION**0.5
    )


def simulated_quantile(random, precision, rate):
    X, x = random.normal(size=(30, 2)), random.laplace(size=2) / rate
    y = X @ x + (random.exponential(size=30) / 0.8 - random.exponential(size=30) / 0.2) / precision
    return x, terms.Check(X, offset=y, tau=0.8, weight=PRECISION) + terms.L1(weight=RATE)


def simulated_trend(random, precision, rate):
    x = np.cumsum(np.concatenate([random.normal(size=1), random.laplace(size=19) / rate]))
    noise = terms.Quadratic(offset=x + random.normal(size=20) / precision**0.5, weight=PRECISION)
    prior = terms.L1(differences(np.arange(20.0), 0), weight=RATE) + terms.Quadratic(
        weight=np.eye(20)[0]
    )
    return x, noise + prior


PRECISION, RATE = unknown("precision", shape=4, rate=4), unknown("rate", shape=4, rate=2)


@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
@pytest.mark.parametrize(
    "simulate", [slow(simulated_lasso), simulated_quantile, slow(simulated_trend)]
)
@pytest.mark.parametrize("fits", [40, slow(400)])
def test_simulation_based_calibration(simulate, fits):
    random, ranks = np.random.default_rng(0), []
    for seed in range(fits):
        truth = {"precision": random.gamma(4) / 4, "rate": random.gamma(4) / 2}
        x, target = simulate(random, **truth)
        posterior = cusps.sample(target, draws=100, seed=seed).posterior
        shares = [(posterior[name].values < value).mean() for name, value in truth.items()]
        ranks.append([*shares, (posterior["x"].values[..., 1] < x[1]).mean()])
    assert stats.kstest(ranks, "uniform").pvalue.min() > 1e-4


def test_what_gibbs_cannot_do_is_named():
    with pytest.raises(TypeError, match="Huber is not"):
        cusps.sample(terms.Huber(), Gibbs())
    with pytest.raises(TypeError, match="cannot be unknown"):
        terms.Logistic(weight=RATE)
    with pytest.raises(cusps.DivergenceError, match="improper"):
        cusps.sample(terms.Quadratic(np.array([[1.0, 0.0]])), Gibbs(), seed=0)
