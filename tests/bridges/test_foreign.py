import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import assert_mean, assert_moments, grid_moments, slow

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


@pytest.mark.slow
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


def pymc_target(build):
    import pymc as pm

    with pm.Model() as model:
        build(pm)
    return cusps.from_pymc(model)


def numpyro_target(build):
    import numpyro

    return cusps.from_numpyro(lambda: build(numpyro, numpyro.distributions))


@pytest.mark.parametrize("library", ["PyMC", slow("NumPyro")])
def test_a_probability_stays_between_0_and_1(library):
    if library == "PyMC":
        target = pymc_target(
            lambda pm: pm.Bernoulli("y", pm.Normal("p", 0.5, 1), observed=[1, 1, 1])
        )
    else:
        target = numpyro_target(
            lambda n, d: n.sample("y", d.Bernoulli(n.sample("p", d.Normal(0.5))), obs=np.ones(3))
        )
    moments = grid_moments(
        lambda p: ((p - 0.5) ** 2 / 2 - 3 * np.log(p))[:, 0], np.arange(0.5, 9999.6) / 1e4
    )
    assert moments[0] == pytest.approx(0.7943, abs=1e-4)
    assert_moments(cusps.sample(target, seed=0).posterior["p"].values[..., None], *moments)


@pytest.mark.parametrize("library", ["PyMC", "NumPyro"])
def test_tempering_leaves_the_jacobian_alone(library):
    """The square root of the density of Gamma(3, 1) is that of Gamma(2, 1/2)."""
    if library == "PyMC":
        target = pymc_target(lambda pm: pm.Gamma("x", 3, 1))
    else:
        target = numpyro_target(lambda n, d: n.sample("x", d.Gamma(3, 1)))
    assert_moments(
        cusps.sample(target, inverse_temperature=0.5, seed=0).posterior["x"].values, 4, 8
    )


def test_pymc_follows_set_data_and_keeps_a_multiindex():
    import pandas as pd
    import pymc as pm

    cells = pd.MultiIndex.from_product([["a", "b"], [1, 2]])
    with pm.Model(coords={"cell": cells}) as model:
        pm.Normal("x", pm.Data("centre", np.zeros(4)), dims="cell")
    target = cusps.from_pymc(model)
    for centre in np.zeros(4), np.arange(4.0):
        pm.set_data({"centre": centre}, model)
        x = cusps.sample(target, seed=0).posterior["x"]
        assert_moments(x.values, centre, 1)
    assert x.indexes["cell"].tolist() == cells.tolist()


def test_numpyro_sample_shapes_and_scopes(tmp_path):
    def build(numpyro, dist):
        with numpyro.handlers.scope(prefix="inner"), numpyro.plate("k", 3):
            numpyro.sample("x", dist.Normal(jnp.arange(3.0)), sample_shape=(2,))

    trace = cusps.sample(numpyro_target(build), seed=0)
    assert_moments(trace.posterior["inner.x"].values, np.tile([0, 1, 2], (2, 1)), 1)
    trace.to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
