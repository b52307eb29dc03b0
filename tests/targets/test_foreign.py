import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import assert_mean, assert_moments

import cusps

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

COUNTS, LABELS = np.array([3, 0, 7]), ["a", "b", "c"]


def check(trace):
    """Both models are conjugate: a Gamma rate for each count, and Dirichlet shares."""
    posterior = trace.posterior
    assert set(posterior.data_vars) == {"rate", "shares", "total"}
    assert posterior["rate"].dims == ("chain", "draw", "group")
    assert_moments(posterior["rate"].values, (2 + COUNTS) / 2, (2 + COUNTS) / 4)
    law = stats.dirichlet(1.0 + COUNTS)
    assert_moments(posterior["shares"].values, law.mean(), law.var())
    assert_mean(posterior["total"], 8)


def test_pymc():
    import pymc as pm

    with pm.Model(coords={"group": LABELS}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="group")
        pm.Poisson("counts", rate, observed=COUNTS)
        pm.Multinomial("tally", 10, pm.Dirichlet("shares", np.ones(3)), observed=COUNTS)
        pm.Deterministic("total", rate.sum())
    trace = cusps.sample(cusps.from_pymc(model), ess=4000, seed=0)
    check(trace)
    assert list(trace.posterior["group"].values) == LABELS
    with pytest.raises(TypeError, match="no other term"):
        cusps.sample(cusps.from_pymc(model) + cusps.terms.L1())
    with model:
        pm.Bernoulli("switch", 0.5)
    with pytest.raises(ValueError, match=r"discrete.*switch"):
        cusps.from_pymc(model)


def test_pymc_leaves_jax_as_it_was():
    code = """
import os, jax, pymc as pm, cusps
with pm.Model() as model:
    pm.Normal("a")
flags = os.environ.get("XLA_FLAGS")
cusps.from_pymc(model)
assert not jax.config.jax_enable_x64 and jax.device_count() == 1
assert os.environ.get("XLA_FLAGS") == flags
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_numpyro():
    import numpyro
    from numpyro import distributions as dist

    def model(counts, switch=False):
        with numpyro.plate("group", 3):
            rate = numpyro.sample("rate", dist.Gamma(2, 1))
            numpyro.sample("counts", dist.Poisson(rate), obs=counts)
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
        numpyro.sample("tally", dist.Multinomial(10, shares), obs=counts)
        numpyro.deterministic("total", rate.sum())
        if switch:
            numpyro.sample("switch", dist.Bernoulli(0.5))

    check(cusps.sample(cusps.from_numpyro(model, COUNTS), ess=4000, seed=0))
    with pytest.raises(ValueError, match=r"discrete.*switch"):
        cusps.from_numpyro(model, COUNTS, switch=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"b": ["k"]}}, "'b'"),
        ({"dims": {"a": ["j", "k"]}}, "does not fit"),
        ({"dims": {"a": "k"}, "coords": {"k": [1, 2, 3]}}, "conflicting sizes"),
    ],
)
def test_names_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        cusps.sample(cusps.terms.Quadratic("a"), init={"a": np.zeros(2)}, **options)
