"""The adapters' log densities against each library's own, inside and outside the support.

Each distribution's parameters are free, so random points make some of them invalid.
"""

import inspect

import jax
import numpy as np
import pytest

import cusps

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::RuntimeWarning")

POINTS = 24

# Name: its arguments, each near a valid value.
PYMC = {
    "Normal": {"mu": 0, "sigma": 1},
    "Beta": {"alpha": 1, "beta": 1},
    "Uniform": {"lower": 0, "upper": 1},
    "Gamma": {"alpha": 1, "beta": 1},
    "AsymmetricLaplace": {"kappa": 1, "mu": 0, "b": 1},
    "Cauchy": {"alpha": 0, "beta": 1},
    "ChiSquared": {"nu": 1},
    "ExGaussian": {"mu": 0, "sigma": 1, "nu": 1},
    "Exponential": {"lam": 1},
    "Gumbel": {"mu": 0, "beta": 1},
    "HalfCauchy": {"beta": 1},
    "HalfNormal": {"sigma": 1},
    "HalfStudentT": {"nu": 1, "sigma": 1},
    "InverseGamma": {"alpha": 1, "beta": 1},
    "Kumaraswamy": {"a": 1, "b": 1},
    "Laplace": {"mu": 0, "b": 1},
    "Logistic": {"mu": 0, "s": 1},
    "LogitNormal": {"mu": 0, "sigma": 1},
    "LogNormal": {"mu": 0, "sigma": 1},
    "Moyal": {"mu": 0, "sigma": 1},
    "Pareto": {"alpha": 1, "m": 0.3},
    "Rice": {"nu": 1, "sigma": 1},
    "SkewNormal": {"mu": 0, "sigma": 1, "alpha": 0},
    "SkewStudentT": {"a": 1, "b": 1, "mu": 0, "sigma": 1},
    "StudentT": {"nu": 1, "mu": 0, "sigma": 1},
    "Triangular": {"lower": -0.5, "c": 0.5, "upper": 1.5},
    "TruncatedNormal": {"mu": 0, "sigma": 1, "lower": -0.5, "upper": 1.5},
    "VonMises": {"mu": 0, "kappa": 1},
    "Wald": {"mu": 1, "lam": 1},
    "Weibull": {"alpha": 1, "beta": 1},
}
NUMPYRO = {
    "Normal": (0, 1),
    "Beta": (1, 1),
    "Gamma": (1, 1),
    "AsymmetricLaplace": (0, 1, 1),
    "AsymmetricLaplaceQuantile": (0, 1, 0.5),
    "Cauchy": (0, 1),
    "Chi2": (1,),
    "Exponential": (1,),
    "Gompertz": (1, 1),
    "Gumbel": (0, 1),
    "HalfCauchy": (1,),
    "HalfNormal": (1,),
    "InverseGamma": (1, 1),
    "Kumaraswamy": (1, 1),
    "Laplace": (0, 1),
    "Logistic": (0, 1),
    "LogNormal": (0, 1),
    "Pareto": (0.3, 1),
    "SoftLaplace": (0, 1),
    "StudentT": (1, 0, 1),
    "VonMises": (0, 1),
    "Weibull": (1, 1),
}


def quick(names, count):
    """The first so many run by default."""
    slow = pytest.mark.slow
    return [pytest.param(name, marks=[slow] * (i >= count)) for i, name in enumerate(names)]


def compare(target, theirs, both_sides=True):
    """`theirs` gives minus infinity, or NaN, where there is no density."""
    model, random, found = target.read(), np.random.default_rng(0), []
    with jax.enable_x64():
        own = jax.jit(model.log_density)
        for spread in np.geomspace(0.1, 3, POINTS):
            point = {k: a + spread * random.normal(size=a.shape) for k, a in model.start.items()}
            found.append([own(point), theirs(point)])
    ours, expected = np.nan_to_num(np.array(found, float).T, nan=-np.inf, neginf=-np.inf)
    np.testing.assert_allclose(ours, expected, rtol=1e-6)
    assert np.isfinite(expected).any()
    assert np.isinf(expected).any() == both_sides


def compare_pymc(model, **options):
    compare(cusps.from_pymc(model), model.compile_logp(mode="FAST_COMPILE"), **options)


@pytest.mark.parametrize("name", quick(PYMC, 3))
def test_pymc_distributions(name):
    import pymc as pm

    with pm.Model() as model:
        given = {k: pm.Normal(k, value) for k, value in PYMC[name].items()}
        getattr(pm, name)("transformed", **given)
        getattr(pm, name)("plain", **given, default_transform=None, initval=0.5)
        getattr(pm, name)("seen", **given, observed=0.5)
    compare_pymc(model)


@pytest.mark.slow
def test_pymc_transforms():
    import pymc as pm
    from pymc.distributions import transforms

    with pm.Model() as model:
        pm.Dirichlet("simplex", [1, 2, 3])
        pm.Normal("ordered", shape=3, transform=transforms.ordered, initval=[-1, 0, 1])
        pm.ZeroSumNormal("zero_sum", shape=3)
        pm.HalfNormal("softplus", default_transform=transforms.log_exp_m1)
        root, *_ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("pair", np.zeros(2), chol=root)
    compare_pymc(model, both_sides=False)


def compare_numpyro(model, **options):
    """Outside `jit`, NumPyro raises an error for an invalid parameter."""
    import numpyro
    from numpyro.infer.util import potential_energy

    def theirs(point):
        try:
            with numpyro.validation_enabled():
                return -potential_energy(model, (), {}, point)
        except ValueError:
            return -np.inf

    compare(cusps.from_numpyro(model), theirs, **options)


@pytest.mark.filterwarnings("ignore:Out-of-support")
@pytest.mark.parametrize("name", quick(NUMPYRO, 3))
def test_numpyro_distributions(name):
    import numpyro
    from numpyro import distributions as dist

    def model():
        names = inspect.signature(getattr(dist, name)).parameters
        given = [v + numpyro.sample(k, dist.Normal()) for k, v in zip(names, NUMPYRO[name])]  # noqa: B905
        numpyro.sample("transformed", getattr(dist, name)(*given))
        numpyro.sample("seen", getattr(dist, name)(*given), obs=0.5)

    compare_numpyro(model)


@pytest.mark.slow
def test_numpyro_transforms():
    import numpyro
    from numpyro import distributions as dist

    def model():
        numpyro.sample("simplex", dist.Dirichlet(np.array([1.0, 2, 3])))
        numpyro.sample("root", dist.LKJCholesky(3, 2.0))
        numpyro.sample("zero_sum", dist.ZeroSumNormal(1.0, (3,)))
        numpyro.sample("ordered", dist.ImproperUniform(dist.constraints.ordered_vector, (), (3,)))
        upper = numpyro.sample("upper", dist.Exponential())
        numpyro.sample("between", dist.TruncatedNormal(low=0.0, high=upper))

    compare_numpyro(model, both_sides=False)
