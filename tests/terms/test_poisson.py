import jax
import numpy as np
import pytest
from scipy import optimize
from support import assert_moments, draws_of

import cusps
from cusps import terms

COUNTS = np.array([0, 1, 0, 3, 40, 2000])


@pytest.mark.parametrize("sampler", [None, cusps.SpectralHMC()])
def test_each_rate_has_its_gamma_law(sampler):
    target = terms.Poisson(counts=COUNTS) + terms.Constraint(lower=0)
    trace = cusps.sample(target, sampler, init=COUNTS + 1.0, ess=4000, seed=0)
    assert_moments(draws_of(trace), COUNTS + 1, COUNTS + 1)
    assert "Poisson" in cusps.guarantee(target).reason


def test_the_dual_proximal_map_is_that_of_the_loss():
    """By Moreau's identity."""
    term, u, step = terms.Poisson(counts=[3], weight=2.0).bind((1,)), 0.7, 0.4
    found = optimize.minimize_scalar(
        lambda m: 2 * (m - 3 * np.log(m)) + step * (m - u / step) ** 2 / 2, bounds=(0, 50)
    )
    with jax.enable_x64():
        assert term.dual_prox(np.full((1, 1), u), step) == pytest.approx(u - step * found.x, 1e-4)


@pytest.mark.parametrize(
    "given", [{"counts": [-1]}, {"counts": [0.5]}, {"counts": [1], "background": -1}]
)
def test_what_no_detector_gives_is_refused(given):
    with pytest.raises(ValueError, match=r"whole number|background"):
        terms.Poisson(**given)
