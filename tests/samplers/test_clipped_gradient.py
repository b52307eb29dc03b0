"""Each statement of the clipped-gradient theorem, against quadrature."""

from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from clipping import estimator_means, midpoints, normal_nodes
from hypothesis import given
from hypothesis import strategies as st
from support import ERRORS, grid_moments, slow

import cusps
from cusps.samplers.clipped_gradient import RestrictedGaussian, estimator


@dataclass
class Case:
    f: object
    grad: object  # of x with coordinates last, and the array library
    x0: tuple
    x_plus: tuple
    eta: float
    bound: float = 1.0


def kinked(x):
    return (np.abs(x) + (x - 1) ** 2 / 2).sum(-1)


def kinked_grad(x, xp):
    return xp.sign(x) + x - 1


def wavy(x):
    return (2 * np.cos(2 * x)).sum(-1)


def wavy_grad(x, xp):
    return -4 * xp.sin(2 * x)


def cone(x):
    return 2 * np.sqrt(0.1 + (x**2).sum(-1))


def cone_grad(x, xp):
    return 2 * x / xp.sqrt(0.1 + (x**2).sum(-1, keepdims=True))


CASES = {
    "light clipping": Case(kinked, kinked_grad, (0.3,), (0.25,), 0.05),
    "heavy clipping": Case(kinked, kinked_grad, (0.3,), (0.25,), 2.0),
    "non-convex": Case(wavy, wavy_grad, (0.2,), (0.0,), 0.6, bound=0.5),
    "constant gradient": Case(
        lambda x: 3 * x[..., 0], lambda x, xp: 3 + 0 * x, (1.0,), (9.0,), 0.5, 2
    ),
    "poor x_plus": Case(kinked, kinked_grad, (0.5,), (-3.0,), 0.3, bound=2.0),
    "two dimensions": Case(cone, cone_grad, (0.8, -0.3), (0.4, 0.4), 0.7),
    "two, non-convex": Case(wavy, wavy_grad, (0.2, 1.0), (0.0, 1.4), 0.2, bound=1.5),
}
each_case = pytest.mark.parametrize("name", CASES)


@cache
def theory(name):
    """Nodes x with their weights under q, the ideal log-tilt, m and the expected excess."""
    case = CASES[name]
    size, g = len(case.x0), case.grad(np.array(case.x_plus), np)
    h = case.x0 - case.eta * g
    z, q = normal_nodes(400 if size == 1 else 36, size)
    x = h + np.sqrt(case.eta) * z
    nodes = 1000 if size == 1 else 30
    _, m, excess = estimator_means(lambda x: case.grad(x, np), x, h, g, case.eta, case.bound, nodes)
    return x, q, x @ g - case.f(x) + q @ case.f(x) - g @ h, m, excess


@cache
def draws(name):
    case = CASES[name]
    options = {"eta": case.eta, "bound": case.bound, "x_plus": case.x_plus}
    return cusps.restricted_gaussian(
        lambda x: case.grad(x, jnp), case.x0, size=200_000, seed=0, **options
    )


def errors(values, expected):
    """How many standard errors the mean of independent values lies from `expected`."""
    return np.abs(values.mean(0) - expected) / (values.std(0) / np.sqrt(len(values)))


def features(x):
    return np.column_stack([x, x**2, np.cos(2 * x), x.prod(1)])


@pytest.mark.parametrize("name", [slow(name) if "two" in name else name for name in CASES])
def test_output_is_the_proposal_tilted_by_the_clipped_mean(name):
    x, q, _, m, _ = theory(name)
    law = q * np.exp(m) / (q @ np.exp(m))
    assert errors(features(draws(name).x), law @ features(x)).max() < ERRORS


@pytest.mark.parametrize("name", ["heavy clipping", "poor x_plus", "two dimensions"])
def test_heavy_clipping_is_far_from_the_ideal_law(name):
    x, q, ideal, _, _ = theory(name)
    law = q * np.exp(ideal) / (q @ np.exp(ideal))
    assert errors(features(draws(name).x), law @ features(x)).max() > 50


@each_case
def test_the_clipped_mean_is_bounded_and_errs_by_the_excess_at_most(name):
    """This integrates the library's own estimator, and holds it against the theorem's m."""
    case, (x, q, ideal, m, excess) = CASES[name], theory(name)
    size, g = len(case.x0), case.grad(np.array(case.x_plus), np)
    z, weights = normal_nodes(1000 if size == 1 else 30, size)
    sine = np.sin(np.pi / 2 * midpoints(32))[:, None, None]
    for i in np.flatnonzero(q > 0.01 * q.max())[::23]:
        with jax.enable_x64():
            arc, v = map(
                np.asarray, estimator(case.x0 - case.eta * g, x[i], case.eta**0.5 * z, sine)
            )
        w = (v * (g - case.grad(arc, np))).sum(-1)
        assert w.mean(0) @ weights == pytest.approx(ideal[i], abs=0.01)
        own = np.clip(w, -case.bound, case.bound).mean(0) @ weights
        assert own == pytest.approx(m[i])
        assert abs(own) <= case.bound
        assert abs(own - ideal[i]) <= excess[i] + 0.01  # the error of the quadrature


@each_case
def test_acceptance_probability(name):
    bound, (_, q, _, m, _) = CASES[name].bound, theory(name)
    normaliser = q @ np.exp(m)
    assert np.exp(-bound) <= normaliser <= np.exp(bound)
    assert errors(draws(name).attempts, np.exp(bound) / normaliser) < ERRORS
    assert 1 / draws(name).attempts.mean() >= np.exp(-2 * bound)


@each_case
def test_expected_queries(name):
    bound, (_, q, _, m, _), result = CASES[name].bound, theory(name), draws(name)
    assert errors(result.queries, 2 * bound * np.exp(bound) / (q @ np.exp(m))) < ERRORS
    assert result.queries.mean() <= 2 * bound * np.exp(2 * bound)
    assert (result.clipped <= result.gradient_calls).all()
    assert (result.gradient_calls <= result.queries).all()
    assert result.gradient_calls.mean() < 0.9 * result.queries.mean()


def test_a_constant_gradient_is_never_clipped():
    assert not draws("constant gradient").clipped.any()
    assert draws("heavy clipping").clipped.mean() > 1


@given(bound=st.floats(1e-3, 14))
def test_the_poisson_table_loses_no_mass(bound):
    assert 1 - RestrictedGaussian(None, None, 1.0, bound).batch_cdf[-1] < 2**-52


def test_the_centre_is_found_on_a_kink_and_far_away():
    x0, eta = np.array([0.0, 0.01, 1e4]), 0.02
    result = cusps.restricted_gaussian(
        lambda x: kinked_grad(x, jnp), x0, eta=eta, size=50_000, seed=0
    )
    np.testing.assert_allclose(result.centre, [0, 0.01 / 1.02, 1e4 / 1.02], atol=1e-3)
    grid = np.linspace(-2, 2, 4001)
    mean, variance = grid_moments(lambda x: kinked(x) + x[:, 0] ** 2 / (2 * eta), grid)
    assert errors(result.x[:, :1], mean) < ERRORS
    assert errors((result.x[:, :1] - mean) ** 2, variance) < ERRORS


def test_one_draw_from_a_numpy_gradient_is_the_traced_one():
    options = {"x0": [0.5, 2.0], "eta": 0.3, "seed": 4}
    traced = cusps.restricted_gaussian(lambda x: kinked_grad(x, jnp), **options)
    plain = cusps.restricted_gaussian(lambda x: kinked_grad(x, np), numpy=True, **options)
    assert plain.x.shape == (1, 2)
    np.testing.assert_allclose(plain.x, traced.x, rtol=1e-12)


def test_a_gradient_that_is_not_finite_gives_no_draw():
    with pytest.raises(cusps.DivergenceError, match="not finite"):
        cusps.restricted_gaussian(jnp.sqrt, 1.0, eta=1.0, x_plus=0.1, size=100, seed=0)
