import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from cusps.chains.context import Clock
from cusps.run.diagnostics import diagnose, is_settling


def judge(x, wanted=1000):
    return diagnose(x, wanted, Clock())


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@given(
    st.integers(0, 10**6),
    st.sampled_from([8, 10, 200]),
    st.floats(-0.9, 1),
    st.sampled_from([1, 12]),
)
def test_agrees_with_arviz_also_on_ties(seed, draws, memory, digits):
    x = np.random.default_rng(seed).standard_t(3, size=(4, draws))
    x = signal.lfilter([1], [1, -memory], x).round(digits)
    verdict = judge(x[..., None])
    tail = array_stats.ess(x, method="tail", prob=(0.05, 0.95))
    assert verdict.ess == pytest.approx(min(array_stats.ess(x), tail))
    assert verdict.r_hat == pytest.approx(array_stats.rhat(x))


@pytest.mark.parametrize("chains", [1, 4, 200])
def test_independent_draws_pass(chains):
    assert judge(noise(chains, 3000, 6)).converged


@pytest.mark.parametrize("stuck", [0, slice(None)], ids=["one chain", "all draws"])
def test_stuck_chains_have_no_ess(stuck):
    x = noise(4, 2000, 9)
    x[stuck, :, 7] = 0.0
    verdict = judge(x)
    assert not verdict.converged
    assert (verdict.ess, verdict.coordinate) == (0, 7)


def test_a_chain_with_the_wrong_spread_fails():
    x = noise(4, 2000, 9)
    x[2, :, 5] *= 0.3
    assert not judge(x).converged


def test_a_short_wild_start_fails():
    x = noise(4, 2000, 1)
    assert not is_settling(x)
    x[:, :2] += 1e4
    assert is_settling(x)


def test_a_start_that_first_drifts_further_out_is_still_settling():
    x = noise(4, 400, 3)
    x[0, :3], x[1, 1:3] = 50, 50
    assert is_settling(x)


def test_thousands_of_heavy_tails_seldom_pass_for_a_start():
    runs = (np.random.default_rng(seed).standard_cauchy((4, 400, 2000)) for seed in range(10))
    assert sum(map(is_settling, runs)) <= 1
