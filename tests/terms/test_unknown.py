"""Arithmetic on unknown weights, and their law under tempering."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_moments

import cusps
from cusps import terms

STEPS = {
    "times a number": lambda w: 2 * w,
    "times an array": lambda w: np.array([1.0, 3.0]) * w,
    "squared": lambda w: w**2,
    "times another": lambda w: w * cusps.unknown("other"),
    "after another": lambda w: cusps.unknown("other") * w,
}


@given(st.lists(st.sampled_from(list(STEPS)), max_size=4), st.integers(0, 4))
def test_a_count_may_be_given_at_any_step(names, place):
    weight = cusps.unknown("w")
    for name in names[:place]:
        weight = STEPS[name](weight)
    weight = weight.counting(10)
    for name in names[place:]:
        weight = STEPS[name](weight)
    assert weight.count == 10


def test_two_counts_that_disagree_are_refused():
    with pytest.raises(ValueError, match="counts 3 and the other 4"):
        cusps.unknown("a").counting(3) * cusps.unknown("b").counting(4)


@pytest.mark.parametrize("sampler", [cusps.HMC(), cusps.Gibbs()], ids=repr)
@pytest.mark.parametrize("beta", [1.0, 0.5])
def test_the_law_of_a_counted_weight(sampler, beta):
    """(w^10 exp(-2 w |x|) w^2 exp(-w))^beta, with x integrated out, is Gamma(12 beta, beta)."""
    weight = 2 * cusps.unknown("w", shape=3, rate=1).counting(10)
    trace = cusps.sample(
        terms.L1(weight=weight), sampler, inverse_temperature=beta, ess=4000, seed=0
    )
    assert_moments(trace.posterior["w"].values, 12, 12 / beta)
