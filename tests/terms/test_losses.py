import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from support import assert_moments, draws_of, grid_moments

import cusps
from cusps import terms
from cusps.terms.capabilities import Mixture
from cusps.terms.term import Elementwise

# Each loss again in plain NumPy, as a function of r = operator @ x - offset in the last axis.
LOSSES = {
    "Quadratic": ({}, lambda r: (r**2).sum(-1) / 2),
    "L1": ({}, lambda r: np.abs(r).sum(-1)),
    "Check": ({"tau": 0.8}, lambda r: (-r * (0.8 - (-r < 0))).sum(-1)),
    "Hinge": ({}, lambda r: np.maximum(0, 1 - r).sum(-1)),
    "Huber": (
        {"delta": 0.5},
        lambda r: np.where(np.abs(r) < 0.5, r**2 / 2, 0.5 * (np.abs(r) - 0.25)).sum(-1),
    ),
    "Logistic": ({}, lambda r: np.logaddexp(0, -r).sum(-1)),
    "Norms": ({}, lambda r: np.linalg.norm(r, axis=-1)),
    "BallDistance": ({"radius": 1.5}, lambda r: np.maximum(0, np.linalg.norm(r, axis=-1) - 1.5)),
}
MATRIX, OFFSET = np.array([[1.0, 0.5], [-0.3, 2.0], [0.0, 1.0]]), np.array([0.5, -1.0, 0.2])
# Halves put many of the examples exactly on a kink.
points = arrays(float, 3, elements=st.integers(-6, 6).map(lambda n: n / 2))


def make(name, *args, **options):
    return getattr(terms, name)(*args, **options, **LOSSES[name][0])


def test_every_loss_is_covered():
    assert set(LOSSES) == set(terms.__all__) - {
        "Constraint",
        "Poisson",
    }  # which have tests of their own


@pytest.mark.parametrize("name", LOSSES)
def test_posterior_matches_quadrature(name):
    target = make(name, MATRIX, offset=OFFSET, weight=1.7) + terms.Quadratic(weight=0.5)
    mean, variance = grid_moments(
        lambda x: 1.7 * LOSSES[name][1](x @ MATRIX.T - OFFSET) + (x**2).sum(1) / 4,
        *[np.linspace(-9, 9, 901)] * 2,
    )
    for sampler in [cusps.HMC()] + [cusps.Gibbs()] * isinstance(target.parts[0], Mixture):
        assert_moments(draws_of(cusps.sample(target, sampler, ess=20_000, seed=0)), mean, variance)


@pytest.mark.parametrize("name", LOSSES)
@given(x=points, other=points)
def test_value_and_subgradient(name, x, other):
    term, loss = make(name), LOSSES[name][1]
    assert term.value(x) == pytest.approx(loss(x))
    for y in other, x + 1e-4 * other, x - 1e-4 * other:
        assert loss(y) >= loss(x) + term.subgradient(x) @ (y - x) - 1e-12


@pytest.mark.parametrize("name", [n for n in LOSSES if issubclass(getattr(terms, n), Elementwise)])
def test_smoothed_moments_match_quadrature(name):
    mean, sd, z = np.array([-30, -1.0, 0.2, 2.5]), np.full(4, 0.7), np.linspace(-9, 9, 40001)
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    values = LOSSES[name][1]((mean[:, None] + 0.7 * z)[..., None])
    expected = [values @ (weights * h) for h in (1, z / 0.7, (z**2 - 1) / 0.49)]
    tolerance = 0.02 if name == "Logistic" else 1e-6  # MacKay's formula is an approximation.
    np.testing.assert_allclose(make(name).smoothed(mean, sd), expected, atol=tolerance)


@pytest.mark.parametrize("name", ["Quadratic", "L1", "Check", "Huber"])
def test_a_likelihood_integrates_to_one(name):
    r = np.linspace(-200, 200, 400_001)
    found = make(name).log_density(r, 1.5)
    assert np.exp(found).sum() / 1000 == pytest.approx(1)
    assert np.ptp(found + LOSSES[name][1](r[:, None] / 1.5)) < 1e-9


@pytest.mark.parametrize("name", LOSSES)
def test_sparse_and_dense_operators_agree(name):
    dense, thin = (make(name, m, offset=OFFSET) for m in (MATRIX, sparse.csr_matrix(MATRIX)))
    x = np.array([0.9, -1.4])
    assert thin.value(x) == pytest.approx(dense.value(x))
    np.testing.assert_allclose(thin.subgradient(x), dense.subgradient(x))


def test_labelled_groups_of_unequal_size():
    term = terms.Norms(groups=["b", "a", "b", "c"], weight=[1.0, 2.0, 3.0])
    x = np.array([3.0, -2.0, 4.0, 0.0])
    assert term.value(x) == pytest.approx(2 + 2 * 5)
    np.testing.assert_allclose(term.subgradient(x), [1.2, -1, 1.6, 0])


def test_check_fits_the_upper_quantile():
    y = np.linspace(0, 100, 1001)
    x = draws_of(cusps.sample(terms.Check(np.ones((1001, 1)), offset=y, tau=0.9), seed=0))
    assert x.mean() == pytest.approx(90, abs=0.1)
