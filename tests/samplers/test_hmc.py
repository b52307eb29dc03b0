import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from hypothesis import given
from hypothesis import strategies as st
from support import assert_moments, draws_of

import cusps
from cusps import Potential, terms
from cusps.samplers.hmc import Hamiltonian, State


def kinked(z):
    return (jnp.abs(z) + z**4 / 4).sum(0), jnp.sign(z) + z**3


kinked.walls, kinked.has_support = None, False


@jax.jit
def flow(point, frequency, steps=3):
    z, p = point[:2, None], point[2:, None]
    kernel = Hamiltonian(0.0, 0, frequency)
    end, p, _ = kernel.trajectory(kinked, State(z, *kinked(z)), p, jnp.array([0.2]), steps)
    return jnp.concatenate([end.position, -p])[:, 0]


@given(seed=st.integers(0, 10**6), frequency=st.sampled_from([0.0, 1.0]))
def test_trajectories_reverse_and_keep_volume(seed, frequency):
    point = np.random.default_rng(seed).normal(size=4)
    with jax.enable_x64():
        np.testing.assert_allclose(flow(flow(point, frequency), frequency), point, atol=1e-10)
        assert np.linalg.det(jax.jacfwd(flow)(point, frequency)) == pytest.approx(1)


def test_one_leapfrog_step_is_the_langevin_proposal():
    point = np.array([0.5, -1.0, 0.3, 0.7])
    with jax.enable_x64():
        moved = np.asarray(flow(point, 0.0, 1))[:2]
    z, p = point[:2], point[2:]
    np.testing.assert_allclose(moved, z - 0.02 * (np.sign(z) + z**3) + 0.2 * p)


def test_diabetes_lasso_matches_an_independent_gibbs_sampler():
    X, y = support.diabetes()
    moments = support.lasso_moments(X, y, 5.0)
    opaque = Potential(lambda x: ((X @ x - y) ** 2).sum() / 2 + 5 * jnp.abs(x).sum())
    for target in terms.Quadratic(X, offset=y) + terms.L1(weight=5.0), opaque:
        trace = cusps.sample(target, init=np.zeros(10), draws=3000, seed=0)
        assert_moments(draws_of(trace), *moments)
        lp = trace.sample_stats["lp"].values[0, -1]
        assert lp == pytest.approx(-target.value(draws_of(trace)[0, -1]))


def test_many_rows_match_quadrature():
    y = np.random.default_rng(0).normal(size=8000)
    target = terms.Check(np.ones((y.size, 1)), offset=y, tau=0.9)
    grid = np.quantile(y, 0.9) + np.linspace(-0.2, 0.2, 1001)
    moments = support.grid_moments(lambda x: ((y - x) * (0.9 - (y < x))).sum(1), grid)
    assert_moments(draws_of(cusps.sample(target, draws=3000, seed=0)), *moments)
