"""Targets on which warm-up is apt to fail, all with default settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from support import assert_moments, draws_of, grid_moments, slow

import cusps
from cusps import LogDensity, Potential, terms
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame, LowRankFrame
from cusps.geometry.gaussian_fit import aligned, fit_gaussian
from cusps.posterior import bind


@pytest.mark.parametrize("target", [terms.L1(offset=1000), Potential(lambda x: jnp.abs(x - 1000))])
def test_a_far_kink_with_a_constant_gradient(target):
    assert_moments(draws_of(cusps.sample(target, init=0.0, seed=0)), 1000.0, 2.0)


@pytest.mark.parametrize("sd", [1e-6, 1.0, 1e6, np.array([1e-6, 1.0, 1e6])], ids=str)
def test_any_scale(sd):
    for target, variance in [
        (terms.Quadratic(weight=sd**-2), sd**2),
        (Potential(lambda x: jnp.sum((x / sd) ** 2) / 2), sd**2),
        (Potential(lambda x: jnp.sum(jnp.abs(x / sd))), 2 * sd**2),
    ]:
        assert_moments(draws_of(cusps.sample(target, init=0 * sd, seed=0)), 0.0, variance)


def test_a_median_near_1e8_leaves_single_precision_alone():
    y = 1e8 + np.random.default_rng(0).normal(size=1000)
    for target in terms.L1(np.ones((1000, 1)), offset=y), Potential(lambda x: jnp.abs(x - y).sum()):
        x = draws_of(cusps.sample(target, init=np.zeros(1), seed=0))
        assert abs(x.mean() - 1e8) < 0.2
        assert 0.02 < x.std() < 0.06
    assert not jax.config.jax_enable_x64
    assert jnp.ones(1).dtype == np.float32


@pytest.mark.parametrize("seed", [0, *map(slow, (1, 2, 3, 4))])
def test_far_kinks_and_plateaus_are_not_taken_for_improper(seed):
    far = cusps.sample(Potential(lambda x: jnp.abs(x - 1e4).sum()), init=np.zeros(30), seed=seed)
    assert_moments(draws_of(far)[..., :3], 1e4, 2.0)
    box = Potential(lambda x: 20 * jnp.maximum(jnp.abs(x) - 5, 0).sum())
    moments = grid_moments(lambda x: 20 * np.maximum(abs(x[:, 0]) - 5, 0), np.linspace(-7, 7, 9001))
    assert_moments(draws_of(cusps.sample(box, init=np.zeros(2), seed=seed)), *moments)


def test_nan_outside_the_support():
    x = draws_of(cusps.sample(Potential(lambda x: x - jnp.log(x)), init=1.0, seed=0))
    assert x.min() > 0
    assert_moments(x, 2.0, 2.0)


@pytest.mark.parametrize(
    ("target", "init"),
    [
        (Potential(lambda x: jnp.maximum(0, x)), 0.0),
        (terms.Hinge(), 0.0),
        (terms.Quadratic(np.ones((1, 2))), None),
    ],
)
def test_an_improper_target_is_called_so(target, init):
    with pytest.warns(cusps.ConvergenceWarning, match="looks improper"):
        trace = cusps.sample(target, init=init, seed=0)
    assert trace.attrs["converged"] == 0
    assert np.isfinite(draws_of(trace)).all()


def test_spread_starts_expose_two_modes_to_a_sampler_that_does_not_hop():
    target = LogDensity(lambda x: jnp.logaddexp(-jnp.sum((x - 9) ** 2), -jnp.sum((x + 9) ** 2)))
    with pytest.warns(cusps.ConvergenceWarning, match="several modes"):
        trace = cusps.sample(target, cusps.MALA(), init=np.zeros(4), seed=0, draws=2000)
    assert trace.attrs["converged"] == 0


def test_strong_correlation_in_a_function():
    random = np.random.default_rng(0)
    root = np.linalg.qr(random.normal(size=(12, 12)))[0] * np.logspace(-2, 2, 12)
    trace = cusps.sample(
        Potential(lambda x: jnp.abs(x @ root - 5).sum()), init=np.zeros(12), seed=0
    )
    assert_moments(draws_of(trace) @ root, 5.0, 2.0)


def test_past_the_dense_limit_with_a_sparse_operator():
    scales = np.geomspace(0.01, 100, 1100)
    target = terms.Quadratic(sparse.diags_array(1 / scales), offset=3.0)
    z = draws_of(cusps.sample(target, cusps.HMC(), seed=0)) / scales - 3
    assert_moments(z[..., ::100], 0.0, 1.0)


def test_the_gaussian_fit_solves_its_equations():
    # For U = |x|, E U'' = 2 pdf(0) / sd = 1 / sd^2.
    fit = fitted(terms.L1(offset=7.0))
    assert (fit.centre[0], fit.sd[0]) == pytest.approx((7, np.sqrt(np.pi / 2)), rel=0.02)


def test_groups_are_fitted_and_sampled():
    # In k dimensions, exp(-w |x|) has the variance (k + 1) / w^2 in each.
    target = terms.Norms(groups=[0, 1, 1, 0, 1, 1], offset=np.arange(6.0), weight=[2.0, 50.0])
    variance = np.array([3 / 4, 5 / 2500])[[0, 1, 1, 0, 1, 1]]
    fit = fitted(target)
    np.testing.assert_allclose(fit.centre, np.arange(6), atol=0.01)
    np.testing.assert_allclose(fit.sd, np.sqrt(variance), rtol=0.25)
    assert_moments(draws_of(cusps.sample(target, seed=0)), np.arange(6), variance)


def test_an_aligned_fit_is_the_same_gaussian_with_diagonal_quadratics():
    X, z = np.split(np.random.default_rng(0).normal(size=(14, 4)), [10])
    target = terms.Quadratic(X, offset=X[:, 0]) + terms.L1(weight=np.arange(1.0, 5))
    parts = [part.bind((4,)) for part in target.parts]
    fit = fitted(target)
    turned = aligned(fit, parts)
    np.testing.assert_allclose(turned.factor @ turned.factor.T, fit.factor @ fit.factor.T)
    energy = Energy(parts, turned, fitted=True)
    assert energy.of_z[0].matrix.shape == (4, 1)
    with jax.enable_x64():
        np.testing.assert_allclose(energy(z.T)[0], list(map(target.value, turned.to_x(z))))


def test_a_tiny_gram_matrix_is_not_taken_for_diagonal():
    """Under an unknown precision its scale is the noise variance, in the user's units."""
    X = 1e-7 * np.random.default_rng(0).normal(size=(12, 3))
    frame = Frame(np.zeros(3), np.eye(3))
    energy = Energy([terms.Quadratic(X).bind((3,))], frame, fitted=True)
    with jax.enable_x64():
        np.testing.assert_allclose(energy(np.eye(3))[1], X.T @ X)


def fitted(target):
    posterior = bind(target)
    return fit_gaussian(posterior.parts, posterior.hyper, posterior.size, lambda: True)


@pytest.mark.parametrize("size", [70, 1200])
def test_a_diagonal_frame_is_mended_where_coordinates_are_correlated(size):
    """Along their sum they are a hundred times narrower, and along another line thirty wider."""
    sd, turns = np.geomspace(0.1, 10, size), (-1.0) ** np.arange(size)

    def potential(x):
        y = x / sd
        return (y @ y + (9999 * y.sum() ** 2 - (1 - 1 / 900) * (y @ turns) ** 2) / size) / 2

    trace = cusps.sample(cusps.Potential(potential), init=np.zeros(size), seed=0)
    assert trace.attrs["leapfrog_steps"] < 10
    y = draws_of(trace) / sd
    assert_moments(y.sum(2), 0.0, size / 10_000)
    assert_moments(y @ turns, 0.0, 900 * size)


def test_a_frame_of_low_rank_is_the_matrix_that_it_stands_for():
    random = np.random.default_rng(0)
    axes, z = np.linalg.qr(random.normal(size=(9, 2)))[0].T, random.normal(size=(4, 9))
    frame = LowRankFrame(z[0], random.exponential(size=9), axes, np.array([0.01, 30]))
    whole = Frame(z[0], frame.factor[:, None] * (np.eye(9) + axes.T * (frame.scales - 1) @ axes))
    for method in "to_x", "to_z", "pull", "row_sd":
        np.testing.assert_allclose(getattr(frame, method)(z), getattr(whole, method)(z))
    np.testing.assert_allclose(frame.sd, whole.sd)
    np.testing.assert_allclose(frame.push(frame.pull(z)), z)
