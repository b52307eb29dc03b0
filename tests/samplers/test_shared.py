"""What every sampler must do. A new sampler is added to SAMPLERS."""

import jax.numpy as jnp
import numpy as np
import pytest
import support
from support import assert_mean, assert_moments, draws_of, kink

import cusps
from cusps import Potential, terms
from cusps.tuning import choice

# Each sampler with the error it is allowed beyond Monte Carlo's, as a share of an sd.
SAMPLERS = {
    "Gibbs": (cusps.Gibbs(), 0.0),
    "GradientHMC": (cusps.GradientHMC(), 0.0),
    "HMC": (cusps.HMC(), 0.0),
    "MALA": (cusps.MALA(), 0.0),
    "MYULA": (cusps.MYULA(0.01, smoothing=0.01), 0.01),
    "SKROCK": (cusps.SKROCK(0.02, smoothing=0.01, stages=3), 0.01),
    "Proximal": (cusps.Proximal(), 0.01),
    "SpectralHMC": (cusps.SpectralHMC(), 0.0),
    "ULA": (cusps.ULA(step_size=0.01), 0.01),
}


@pytest.fixture(params=SAMPLERS)
def case(request):
    return SAMPLERS[request.param]


def skip_if_unsuited(sampler, target):
    if isinstance(sampler, cusps.Gibbs) and isinstance(target, Potential):
        with pytest.raises(TypeError, match="Potential is not"):
            cusps.sample(target, sampler, init=0.0)
        pytest.skip("refused by name")


def test_every_sampler_is_covered():
    assert {type(sampler) for sampler, _ in SAMPLERS.values()} == set(choice.SAMPLERS)


@pytest.mark.parametrize("target", [kink(), Potential(lambda x: jnp.abs(x) + (x - 1) ** 2 / 2)])
def test_one_kink_started_on_it(case, target):
    skip_if_unsuited(case[0], target)
    trace = cusps.sample(target, case[0], init=0.0, ess=10_000, seed=0)
    x = draws_of(trace)
    assert_moments(x, support.KINK_MEAN, support.KINK_VARIANCE, case[1])
    assert_mean(x > 0, support.KINK_POSITIVE, case[1] / 2)
    assert trace.attrs["sampler"] == type(case[0]).__name__
    assert trace.attrs["accuracy"] == ("approximate" if case[1] else "exact")
    assert trace.attrs["converged"] == 1


@pytest.mark.parametrize("target", [terms.Norms(), Potential(jnp.linalg.norm)])
def test_a_norm_started_at_its_tip(case, target):
    skip_if_unsuited(case[0], target)
    x = draws_of(cusps.sample(target, case[0], init=np.zeros(2), ess=3000, seed=0))
    assert_moments(x, 0.0, 3.0, case[1])
    assert_mean(np.linalg.norm(x, axis=-1), 2.0, case[1])


@pytest.mark.parametrize("example", [support.example_5_1, support.example_5_2])
def test_the_papers_examples(case, example):
    target, mean, variance = example()
    x = draws_of(cusps.sample(target, case[0], ess=5000, seed=0))
    assert_moments(x, mean, variance, case[1])


def test_inverse_temperature(case):
    x = draws_of(cusps.sample(kink(), case[0], inverse_temperature=3.0, ess=5000, seed=0))
    grid = np.linspace(-6, 6, 12001)
    moments = support.grid_moments(lambda x: 3 * (np.abs(x) + (x - 1) ** 2 / 2)[:, 0], grid)
    assert_moments(x[..., None], *moments, 2 * case[1])


@pytest.mark.filterwarnings("ignore::cusps.CuspsWarning")
@pytest.mark.parametrize("chains", [1, 3])
def test_counts_shapes_and_seeds(case, chains):
    target = terms.L1() + terms.Quadratic(offset=np.arange(6.0).reshape(2, 3))
    first, same, other = (
        cusps.sample(target, case[0], draws=37, warmup=200, chains=chains, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.posterior["x"].dims == ("chain", "draw", "x_dim_0", "x_dim_1")
    assert draws_of(first).shape == (chains, 37, 2, 3)
    assert draws_of(first).dtype == np.float64
    assert (first.attrs["warmup"], first.attrs["converged"]) == (200, 0)
    np.testing.assert_array_equal(draws_of(first), draws_of(same))
    assert not np.isin(draws_of(first), draws_of(other)).any()
    assert len(np.unique(draws_of(first)[:, -1, 0, 0])) == chains
