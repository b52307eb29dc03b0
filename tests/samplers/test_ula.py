import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_mean, assert_moments, draws_of, kink, ula_law

import cusps
from cusps import ULA, Potential, terms
from cusps.samplers.base import Position
from cusps.samplers.ula import Langevin

pytestmark = pytest.mark.filterwarnings("ignore::cusps.BiasWarning")


def test_one_step_is_equation_two():
    x, z = np.array([[0.5, -2.0]]), np.array([[1.0, -0.3]])
    with jax.enable_x64():
        # A kernel is given the energy beta U.
        state, _ = Langevin(0.1, 4.0).step(lambda x: (None, 4 * (jnp.sign(x) + x)), Position(x), z)
    np.testing.assert_allclose(state.position, x - 0.1 * (np.sign(x) + x) + np.sqrt(0.2 / 4) * z)


@pytest.mark.filterwarnings("ignore::cusps.CuspsWarning")
def test_thousands_of_chains_leave_init_by_equation_two():
    trace = cusps.sample(kink(), ULA(0.3), init=2.0, draws=1, warmup=0, chains=5000, seed=0)
    assert_moments(draws_of(trace).reshape(4, -1), 2 - 0.3 * 2, 0.6)


@pytest.mark.parametrize(("step_size", "beta"), [(0.4, 1.0), (0.1, 1.0), (0.2, 3.0)])
def test_stationary_law_on_a_grid(step_size, beta):
    grid = np.linspace(-7, 7, 1400)
    law = ula_law(lambda x: np.sign(x) + x - 1, step_size, grid, beta)
    trace = cusps.sample(kink(), ULA(step_size), inverse_temperature=beta, draws=20_000, seed=0)
    x, mean = draws_of(trace), law @ grid
    assert_moments(x, mean, law @ (grid - mean) ** 2)
    assert_mean(x > 0, law[grid > 0].sum())


def test_gaussian_variance_is_inflated_and_marked():
    with pytest.warns(cusps.BiasWarning, match="step_size=0.5"):
        trace = cusps.sample(terms.Quadratic(), ULA(0.5), draws=10_000, seed=0)
    assert_moments(draws_of(trace), 0.0, 4 / 3)
    assert trace.attrs["accuracy"] == "approximate"


@pytest.mark.parametrize("draws", [None, 100])
def test_an_unstable_step_is_named_with_its_iteration(draws):
    with pytest.raises(cusps.DivergenceError, match=r"iteration \d+.*step_size=2.5"):
        cusps.sample(terms.Quadratic(), ULA(2.5), draws=draws, seed=0)


def test_leaving_the_support_is_an_error():
    with pytest.raises(cusps.DivergenceError, match="not finite"):
        cusps.sample(Potential(lambda x: x - jnp.log(x)), ULA(0.3), init=1.0, seed=0)
