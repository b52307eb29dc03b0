"""A model's trace is what its own library expects."""

import numpy as np
import numpyro
import pandas as pd
import pytest
from arviz_stats import loo
from numpyro import distributions as dist
from scipy import stats
from support import assert_mean

import cusps

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(10, 1, 60)
Y = 2 * X + RANDOM.normal(size=60)


def line(y=None):
    slope, noise = (
        numpyro.sample("slope", dist.Normal(0, 5)),
        numpyro.sample("noise", dist.Gamma(2)),
    )
    with numpyro.plate("row", 60):
        numpyro.sample("y", dist.Normal(slope * X, noise), obs=y)


def pymc_line():
    import pymc as pm

    with pm.Model(coords={"row": range(60)}) as model:
        mean = pm.Normal("slope", 0, 5) * pm.Data("x", X, dims="row")
        pm.Normal("y", mean, pm.Gamma("noise", 2, 1), observed=Y, dims="row")
    return model


def checked_trace(target):
    trace = cusps.sample(target, chains=4, draws=1000, seed=0)
    target.add_log_likelihood(trace)
    slope, noise = (trace.posterior[name].values for name in ("slope", "noise"))
    rows = stats.norm.logpdf(Y, slope[..., None] * X, noise[..., None])
    assert trace["log_likelihood/y"].dims == ("chain", "draw", "row")
    np.testing.assert_allclose(trace["log_likelihood/y"], rows)
    priors = stats.norm.logpdf(slope, 0, 5) + stats.gamma.logpdf(noise, 2) + np.log(noise)
    np.testing.assert_allclose(trace["sample_stats/lp"], rows.sum(2) + priors, rtol=1e-7)
    assert_mean(trace["sample_stats/energy"] + trace["sample_stats/lp"], 1)  # two momenta
    assert not trace["sample_stats/diverging"].any()
    np.testing.assert_array_equal(trace["observed_data/y"].sel(row=slice(None)), Y)
    assert 1 < loo(trace).p < 3
    return trace


def test_pymc_takes_the_trace():
    import pymc as pm

    trace = checked_trace(cusps.from_pymc(model := pymc_line()))
    np.testing.assert_array_equal(trace["constant_data/x"], X)
    new = pm.sample_posterior_predictive(trace, model, random_seed=0, progressbar=False)
    assert_mean(new["posterior_predictive/y"][..., 0] - trace["posterior/slope"] * X[0], 0)


def test_numpyro_takes_the_trace():
    import jax

    trace = checked_trace(cusps.from_numpyro(line, Y))
    draws = {name: array.values for name, array in trace.posterior.items()}
    new = numpyro.infer.Predictive(line, draws, batch_ndims=2)(jax.random.key(0))["y"]
    assert_mean(new[..., 0] - draws["slope"] * X[0], 0)


@pytest.mark.parametrize("library", ["PyMC", "NumPyro"])
def test_init_is_on_the_models_own_scale(library):
    target = cusps.from_pymc(pymc_line()) if library == "PyMC" else cusps.from_numpyro(line, Y)
    with pytest.warns(cusps.ConvergenceWarning):
        trace = cusps.sample(
            target, cusps.ULA(1e-12, bias=False), init={"noise": 7}, warmup=0, draws=1, seed=0
        )
    np.testing.assert_allclose(trace.posterior["noise"], 7, 1e-3)
    with pytest.raises(ValueError, match="outside the support of noise"):
        cusps.sample(target, init={"noise": -1})
    with pytest.raises(TypeError, match="slope, noise"):
        cusps.sample(target, init={"nose": 1})


def test_keep_summarises_all_draws_on_the_models_own_scale():
    target, options = cusps.from_numpyro(line, Y), {"chains": 4, "draws": 1000, "seed": 0}
    whole, few = (cusps.sample(target, keep=keep, **options) for keep in (None, 32))
    assert few.posterior.sizes["draw"] <= 32
    for name, draws in whole.posterior.items():
        found = few["summary"][name].sel(statistic=["mean", "variance"])
        np.testing.assert_allclose(found, [draws.mean(), draws.var()], rtol=1e-6)


def test_bambi_gets_its_own_intercept_and_predicts():
    import bambi

    table = pd.DataFrame({"x": X, "y": Y + 5, "g": list("abcdef") * 10, "k": list("uuvvw") * 12})
    model = bambi.Model("y ~ x + k + (k | g)", table)
    target = cusps.from_bambi(model)
    trace = cusps.sample(target, chains=4, ess=400, seed=0)
    raw = cusps.sample(cusps.from_pymc(model.backend.model), chains=4, ess=400, seed=0)
    theirs = model.backend._clean_results(raw, True, False).posterior
    for name in theirs.data_vars.keys() - {"mu"}:
        assert trace.posterior[name].dims == theirs[name].dims
        np.testing.assert_allclose(trace.posterior[name], theirs[name], atol=1e-9)
    target.add_log_likelihood(trace)
    model.predict(trace)
    means = trace.posterior["mu"].mean(["chain", "draw"])
    assert np.std(table.y - means) < 1.2
    assert trace["log_likelihood/y"].shape[2] == len(table)
