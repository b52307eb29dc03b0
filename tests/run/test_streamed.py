import tracemalloc

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from support import draws_of

import cusps
from cusps import terms
from cusps.run import plan
from cusps.run.streamed import LEVELS, RunningSummary

pytestmark = pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")


def streamed(x, cuts=()):
    stream = RunningSummary.beginning_with(x[:, :16])
    for start, end in zip([16, *cuts], [*cuts, x.shape[1]], strict=True):
        stream.add(slice(None), start, x[:, start:end])
    return stream


def autoregressive(correlation, size, draws=4000):
    noise = np.random.default_rng(0).normal(size=(4, draws + 500, size))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, 1)[:, 500:]


@pytest.mark.parametrize("shift", [0, 1e6])
def test_streamed_summaries_equal_those_of_stored_draws(shift):
    target = terms.L1(offset=shift + np.zeros((3, 2))) + terms.Quadratic(offset=shift + 1.0)
    x = draws_of(cusps.sample(target, draws=3001, seed=0))
    trace = cusps.sample(target, draws=3001, keep=20, seed=0)
    summary, thin = trace["summary/x"].values, trace.attrs["thin"]
    np.testing.assert_array_equal(draws_of(trace), x[:, thin - 1 :: thin])
    np.testing.assert_allclose(summary[0] - shift, (x - shift).mean((0, 1)), atol=1e-9)
    np.testing.assert_allclose(summary[1], x.var((0, 1)), rtol=1e-9)
    np.testing.assert_allclose(summary[2:9], np.quantile(x, LEVELS, (0, 1)), atol=0.02, rtol=0)
    assert trace.attrs["converged"]


@given(st.lists(st.integers(17, 299), max_size=5, unique=True))
def test_the_pieces_do_not_matter(cuts):
    x = autoregressive(0.5, 2, 300)
    for name, array in streamed(x, sorted(cuts)).arrays.items():
        np.testing.assert_array_equal(array, streamed(x).arrays[name])


def test_ess_and_r_hat_are_those_of_the_process():
    x = autoregressive(0.9, 200)
    *_, ess, r_hat = streamed(x).table(4000)
    verdict = streamed(x).verdict(4000, 400, slice(None))
    # The mean's ESS is n (1 - 0.9) / (1 + 0.9), and that of the squares twice as large.
    assert np.median(ess) == pytest.approx(16_000 / 19, rel=0.15)
    assert verdict.converged
    assert (verdict.ess, verdict.r_hat) == (ess.min(), r_hat.max())
    theirs = array_stats.rhat(np.moveaxis(x, 2, 0), method="split")
    assert np.mean(r_hat - 1) == pytest.approx(np.mean(theirs - 1), rel=0.25)
    for fault in x[0, :, 7] + 1, 0.5:
        x[0, :, 7] = fault
        verdict = streamed(x).verdict(4000, 400, slice(None))
        assert (verdict.converged, verdict.coordinate) == (False, 7)


def test_a_few_slow_coordinates_among_many_are_not_put_down_to_chance():
    x = np.dstack([autoregressive(0.0, 5000, 400)[:2], autoregressive(0.8, 20, 400)[:2]])
    assert not streamed(x).verdict(400, 200, slice(None)).converged
    assert streamed(x).verdict(400, 200, slice(5000)).converged


def test_one_coordinate_whose_chains_disagree_is_reported_as_measured():
    x = autoregressive(0.0, 1500, 2000)[:2]
    x[0, :, 77] += 0.6
    verdict = streamed(x).verdict(2000, 1000, slice(None))
    assert (verdict.converged, verdict.coordinate) == (False, 77)
    assert verdict.r_hat == pytest.approx(array_stats.rhat(x[..., 77], method="split"), abs=0.005)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_run():
    def peak(steps):
        tracemalloc.start()
        target, sampler = terms.Quadratic(offset=np.zeros((64, 64))), cusps.ULA(0.1, bias=False)
        cusps.sample(target, sampler, draws=steps, warmup=0, chains=2, keep=16, seed=0)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(20)
    assert peak(8000) < 1.3 * peak(1000)  # Stored, the longer run would take 0.5 GB.


def test_a_large_target_is_streamed_unasked(monkeypatch):
    monkeypatch.setattr(plan, "AMPLE_NUMBERS", 1000)
    trace = cusps.sample(terms.Quadratic(offset=np.arange(3.0)), ess=40_000, seed=0)
    assert trace.attrs["converged"]
    assert trace.posterior.sizes["draw"] <= 512
    np.testing.assert_allclose(trace["summary/x"].sel(statistic="mean"), [0, 1, 2], atol=0.0225)
