import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import assert_mean, assert_moments, draws_of, grid_moments

import cusps
from cusps import terms
from cusps.geometry.walls import Box, Polytope
from cusps.terms import Constraint


def draws(target, **options):
    trace = cusps.sample(target, ess=5000, seed=0, **options)
    assert (trace.attrs["converged"], trace.attrs["accuracy"]) == (1, "exact")
    return draws_of(trace)


@pytest.mark.parametrize("width", [1e-6, 1, 1e6])
def test_uniform(width):
    x = draws(Constraint(lower=0, upper=width)) / width
    assert 0 <= x.min() < x.max() <= 1
    assert_moments(x, 1 / 2, 1 / 12)


@pytest.mark.parametrize(("lower", "mean"), [(5.5, 5.671410), (20, 20.049753)])
@pytest.mark.parametrize("normal", [terms.Quadratic(), cusps.Potential(lambda x: x**2 / 2)])
def test_a_far_tail(normal, lower, mean):
    x = draws(normal + Constraint(lower=lower), init=0.0)
    assert x.min() >= lower
    assert_moments(x, mean, stats.truncnorm(lower, np.inf).var())


@pytest.mark.parametrize("sampler", [None, cusps.MALA()])
def test_ordered(sampler):
    x = draws(terms.Quadratic() + Constraint([[1, -1]], upper=0), sampler=sampler)
    assert (x[..., 0] <= x[..., 1]).all()
    assert_moments(x, np.array([-0.564190, 0.564190]), 1 - 1 / np.pi)


def test_uniform_on_the_simplex():
    x = draws(Constraint(lower=0) + Constraint(np.ones((1, 3)), lower=1, upper=1))
    assert x.min() >= 0
    np.testing.assert_allclose(x.sum(2), 1, rtol=1e-14)
    assert_moments(x, 1 / 3, 1 / 18)


def test_a_box_cut_by_a_plane():
    lower, upper = [0.1, 0.3, 0.1, 30], [0.6, 0.7, 0.7, 700]
    x = draws(Constraint(lower=lower, upper=upper) + Constraint([[1, 1, 1, 0]], lower=1, upper=1))
    assert ((x >= lower) & (x <= upper)).all()
    np.testing.assert_allclose(x[..., :3].sum(2), 1, rtol=1e-14)
    assert_moments(x[..., 3], 365, 670**2 / 12)


@pytest.mark.parametrize("opaque", [False, True])
def test_a_kink_on_a_line_in_the_plane(opaque):
    target = terms.L1(offset=[1.0, 0.0]) + terms.Quadratic([[1.0, 2.0]])
    if opaque:
        target = cusps.Potential(lambda x: abs(x[0] - 1) + abs(x[1]) + (x[0] + 2 * x[1]) ** 2 / 2)
    twice = Constraint([[1, 1], [2, 2]], lower=[2, 4], upper=[2, 4])
    x = draws(target + twice + Constraint(upper=[3.5, np.inf]))
    grid = np.linspace(-6, 3.5, 20001)
    moments = grid_moments(lambda t: (abs(t - 1) + abs(2 - t) + (4 - t) ** 2 / 2)[:, 0], grid)
    assert_moments(x[..., :1], *moments)


@pytest.mark.slow
def test_bounds_past_the_dense_limit():
    centres = np.linspace(-2, 2, 1100)
    trace = cusps.sample(terms.Quadratic(offset=centres) + Constraint(lower=0), ess=400, seed=0)
    law = stats.truncnorm(-centres[::100], np.inf, centres[::100])
    assert_moments(draws_of(trace)[..., ::100], law.mean(), law.var())


def test_beside_an_unknown_weight():
    y = np.random.default_rng(0).normal(-0.2, 1, 12)
    target = terms.Quadratic(np.ones((12, 1)), offset=y, weight=cusps.unknown("precision"))
    grid = np.linspace(0, 6, 60001)
    moments = grid_moments(lambda x: 6 * np.log(((x - y) ** 2).sum(1)), grid)
    assert_moments(draws(target + Constraint(lower=0)), *moments)


def test_named_parameters():
    X = np.array([[1.0, -1.0]])
    target = cusps.Potential(lambda p: (p["pair"] ** 2).sum() / 2 + p["scale"])
    target += Constraint("scale", lower=0) + Constraint(X @ cusps.operators.Select("pair"), upper=0)
    trace = cusps.sample(
        target + terms.L1("scale"),
        init={"scale": 1.0, "pair": np.zeros(2)},
        dims={"pair": ["side"]},
        coords={"side": ["low", "high"]},
        ess=4000,
        seed=0,
    )
    assert_mean(trace.posterior["pair"].sel(side="high"), 0.564190)
    assert_moments(trace.posterior["scale"].values, 1 / 2, 1 / 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Constraint(lower=1, upper=0), "no x is feasible"),
        (lambda: Constraint(lower=1) + Constraint(upper=0), "no x is feasible"),
        (lambda: Constraint(lower=0) + Constraint([[1, 1]], upper=-1), "no x is feasible"),
        (lambda: Constraint([[1, 1], [1, 1]], lower=[0, 1], upper=[0, 1]), "no x is feasible"),
        (lambda: Constraint(lower=0) + Constraint([[1, 1]], upper=0), "force an equality"),
        (lambda: Constraint(lower=1, upper=1), "only one x"),
        (lambda: Constraint(lower=[0, np.nan]), "NaN"),
        (lambda: Constraint(np.eye(2), lower=np.zeros(3)), r"have shape \(3,\)"),
        (lambda: Constraint("scale", lower=0), "init must be a dict"),
    ],
)
def test_bad_constraints_fail_before_sampling(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cusps.sample(call())


@pytest.mark.parametrize("sampler", [cusps.ULA(), cusps.Gibbs(), cusps.Proximal(), cusps.MYULA()])
def test_a_sampler_that_cannot_honour_one_says_so(sampler):
    with pytest.raises(TypeError, match="cannot honour a Constraint"):
        cusps.sample(terms.Quadratic() + Constraint(lower=0), sampler)


FLY = jax.jit(lambda walls, *state: walls.fly(*state))


@given(st.integers(0, 2**32 - 1), st.floats(0.01, 6))
def test_flight_is_reversible_and_a_box_is_a_polytope(seed, time):
    random = np.random.default_rng(seed)
    lower, upper = -0.3 - random.random(3), 0.3 + random.random(3)
    z, p = random.uniform(-0.05, 0.05, (3, 4)), random.normal(size=(3, 4))
    same = Polytope(np.vstack([np.eye(3), -np.eye(3)]), np.concatenate([-lower, upper]))
    slanted = Polytope(random.normal(size=(15, 3)), 1 + random.random(15))
    with jax.enable_x64():
        np.testing.assert_allclose(
            FLY(Box(lower, upper), z, p, time), FLY(same, z, p, time), atol=1e-9
        )
        there, speed = FLY(slanted, z, p, time)
        assert slanted.inside(there).all()
        np.testing.assert_allclose(FLY(slanted, there, -speed, time), jnp.array([z, -p]), atol=1e-7)
