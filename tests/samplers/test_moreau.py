import numpy as np
import pytest
from scipy.special import huber
from support import assert_moments, draws_of, kink, ula_law

import cusps
from cusps import terms

pytestmark = pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")


def test_myula_is_ula_on_the_envelope():
    grid, sampler = np.linspace(-7, 8, 1501), cusps.MYULA()
    trace = cusps.sample(kink(), sampler, ess=50_000, seed=0)
    assert (trace.attrs["smoothing"], trace.attrs["step_size"]) == (1, 0.5)
    law = ula_law(lambda x: x - 1 + np.clip(x, -1, 1), 0.5, grid)
    assert_moments(draws_of(trace), law @ grid, law @ grid**2 - (law @ grid) ** 2)


def test_the_dual_iterations_find_the_envelope_of_a_difference():
    # Along (x2 - x1) / sqrt 2 the term is |u|, whose envelope is Huber's loss.
    target = terms.Quadratic(offset=[0, 2**0.5]) + terms.L1([[-1, 1]], weight=2**-0.5)
    x = draws_of(cusps.sample(target, cusps.SKROCK(0.02, 2.0, stages=2), ess=20_000, seed=0))
    grid = np.linspace(-7, 8, 3001)
    law = np.exp(-huber(2, grid) / 2 - (grid - 1) ** 2 / 2)
    law /= law.sum()
    assert_moments(np.diff(x) / 2**0.5, law @ grid, law @ grid**2 - (law @ grid) ** 2, 0.005)


def test_skrock_on_a_gaussian_has_the_variance_of_its_chebyshev_polynomials():
    from scipy.special import eval_chebyt, eval_chebyu

    stages, rates = 5, np.array([1.0, 0.3, 0.01])
    trace = cusps.sample(
        terms.Quadratic(weight=rates), cusps.SKROCK(stages=stages), ess=9000, seed=0
    )
    step, w0 = trace.attrs["step_size"], 1 + 0.05 / stages**2
    assert step == pytest.approx((4.5**2 * (2 - 0.2 / 3) - 1.5) / 2, rel=0.02)
    w1 = eval_chebyt(stages, w0) / (stages * eval_chebyu(stages - 1, w0))
    at = w0 - w1 * step * rates
    kept = eval_chebyt(stages, at) / eval_chebyt(stages, w0)
    added = eval_chebyu(stages - 1, at) / eval_chebyu(stages - 1, w0) * (1 - w1 * step * rates / 2)
    assert_moments(draws_of(trace), 0.0, 2 * step * added**2 / (1 - kept**2))


def test_what_cannot_be_set_from_norms_is_asked_for():
    with pytest.raises(ValueError, match="its smoothing"):
        cusps.sample(terms.L1(), cusps.MYULA())
    with pytest.raises(TypeError, match="step_size and smoothing"):
        cusps.sample(cusps.Potential(abs), cusps.SKROCK(), init=0.0)
