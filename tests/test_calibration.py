"""Simulation-based calibration: draw parameters from the prior, simulate data, and fit.

The truth is then one more draw from the posterior, so its rank among the draws is uniform. Each
case yields pairs of the truth and its draws, with one entry for each quantity that is ranked.
"""

import jax.numpy as jnp
import numpy as np
import pytest
from samplers.test_series import covariance, from_the_prior, short
from scipy import sparse, stats
from support import ERRORS, slow

import cusps
from cusps import terms
from cusps.bridges.foreign import ForeignModel
from cusps.bridges.function import LogDensity
from cusps.geometry.region import Plane
from cusps.terms.horseshoe import Horseshoe
from cusps.terms.target import Part
from cusps.terms.term import Term
from cusps.tuning.horseshoe import HorseshoeGibbs
from cusps.tuning.series import SeriesGibbs

pytestmark = pytest.mark.filterwarnings("ignore::cusps.CuspsWarning", "ignore::FutureWarning")

X = np.array([[1, 0.8, 0], [0.5, 1, 0.3], [0, 0.4, 1], [1, -1, 0.5], [0.2, 0.1, 0.9]])
QUICK, LONG = 30, 600  # fits
AT_ONCE = 4  # independent copies of an adapter's model, for each fit that is asked for


def fitted(random, target, sampler=None, **options):
    trace = cusps.sample(target, sampler, ess=100, seed=int(random.integers(2**32)), **options)
    return {k: a.values.reshape(-1, *a.shape[2:]) for k, a in trace.posterior.data_vars.items()}


def with_misfit(x, y):
    """x, and its distance from the data, whose rank shows errors that no coordinate's does."""
    return np.concatenate([x, np.linalg.norm(x @ X.T - y, axis=-1, keepdims=True)], -1)


def lasso(sampler, prior=None):
    def case(random, fits):
        for _ in range(fits):
            x = random.laplace(size=3)
            y = random.normal(X @ x)
            draws = fitted(random, terms.Quadratic(X, offset=y) + (prior or terms.L1()), sampler)
            yield with_misfit(x, y), with_misfit(draws["x"], y)

    return case


def unknown_weights(sampler):
    """Quantile noise of unknown rate, under a Gaussian prior of unknown precision."""

    def case(random, fits):
        rate, precision = (cusps.unknown(name, shape=4, rate=2) for name in ("rate", "precision"))
        for _ in range(fits):
            weights = random.gamma(4, 1 / 2, 2)
            x = random.normal(size=3) / weights[1] ** 0.5
            y = X @ x + [1 / 0.3, -1 / 0.7] @ random.exponential(1 / weights[0], (2, len(X)))
            target = terms.Check(X, offset=y, weight=rate, tau=0.3)
            draws = fitted(random, target + terms.Quadratic(weight=precision), sampler)
            yield [*x, *weights], np.column_stack([draws["x"], draws["rate"], draws["precision"]])

    return case


def constrained(constraint, from_prior):
    def case(random, fits):
        for _ in range(fits):
            x = from_prior(random.normal(size=3))
            y = random.normal(X @ x)
            draws = fitted(random, terms.Quadratic(X, offset=y) + terms.Quadratic() + constraint)
            yield with_misfit(x, y), with_misfit(draws["x"], y)

    return case


def adapter(translate):
    """Two Laplace observations of each centre, with a scale of its own."""

    def case(random, fits):
        for copies in np.array_split(range(AT_ONCE * fits), 1 + fits // 50):
            centre, scale = random.normal(size=len(copies)), random.gamma(3, 1 / 3, len(copies))
            target = translate(random.laplace(centre, scale, (2, len(copies))))
            draws = fitted(random, target, draws=200)
            for i in range(len(copies)):
                yield [centre[i], scale[i]], np.c_[draws["centre"][:, i], draws["scale"][:, i]]

    return case


def in_pymc(y):
    import pymc as pm

    with pm.Model() as model:
        size = y.shape[1]
        centre, scale = pm.Normal("centre", shape=size), pm.Gamma("scale", 3, 3, shape=size)
        pm.Laplace("y", centre, scale, observed=y)
    return cusps.from_pymc(model)


def in_numpyro(y):
    import numpyro
    from numpyro import distributions as dist

    def model():
        with numpyro.plate("copy", y.shape[1]):
            centre = numpyro.sample("centre", dist.Normal())
            scale = numpyro.sample("scale", dist.Gamma(3, 3))
            numpyro.sample("y", dist.Laplace(centre, scale), obs=y)

    return cusps.from_numpyro(model)


def group_effects(random, fits):
    """A median regression with 14 groups, whose scale and whose noise are unknown."""
    design = sparse.csr_array(np.column_stack([np.tile(X[:3, 0], 14), np.eye(14).repeat(3, 0)]))
    groups = 1.0 * (np.arange(15) > 0)
    for _ in range(fits):
        rate, precision = random.gamma(3, 1 / 3, 2)
        x = random.normal(size=15) / np.sqrt(groups * precision + 1 - groups)
        y = random.laplace(design @ x, 1 / rate)
        target = terms.L1(design, offset=y, weight=cusps.unknown("rate", shape=3, rate=3))
        target += terms.Quadratic(weight=groups * cusps.unknown("precision", shape=3, rate=3))
        draws = fitted(random, target + terms.Quadratic(weight=1 - groups), cusps.Gibbs())
        yield (
            [*x[:2], rate, precision],
            np.column_stack([draws["x"][:, :2], draws["rate"], draws["precision"]]),
        )


def horseshoe(random, fits):
    design = np.random.default_rng(0).normal(size=(8, 61))
    shrunk = 1.0 * (np.arange(61) > 0)
    for _ in range(fits):
        rate, precision = random.gamma(3, [10, 1 / 3])
        local = np.tan(random.random(61) * np.arctan(3 * rate)) / rate
        x = random.normal(size=61) * (shrunk * local + 1 - shrunk)
        y = random.normal(design @ x, precision**-0.5)
        target = terms.Quadratic(
            design, offset=y, weight=cusps.unknown("precision", shape=3, rate=3)
        )
        target += Horseshoe(shrunk * cusps.unknown("rate", shape=3, rate=0.1), 3.0)
        draws = fitted(random, target + terms.Quadratic(weight=1 - shrunk), HorseshoeGibbs())
        found = [
            draws["x"][:, :2],
            abs(draws["x"][:, 1:]).max(1),
            draws["rate"],
            draws["precision"],
        ]
        yield [*x[:2], abs(x[1:]).max(), rate, precision], np.column_stack(found)


def series(random, fits):
    regressor = np.cos(2 * np.arange(8))
    for _ in range(fits):
        variances, errors, slope, _, noise = from_the_prior(
            short(1, np.zeros(8), regressor), random, 1
        )
        target = short(1, np.zeros(8), regressor)
        trend = np.linalg.cholesky(
            covariance(target.gaps, variances[0]) + 1e-8 * np.eye(8)
        ) @ random.normal(size=8)
        effect = random.normal(0, slope[0] ** 0.5)
        y = random.normal(trend + effect * regressor, errors[0] ** 0.5)
        start = np.append(y, np.zeros(target.implied_shape[0] - 8))[:, None]
        draws = fitted(
            random, short(1, y, regressor), SeriesGibbs(hold=False), init=start, draws=300
        )
        x = target.split(draws["x"][..., 0].T)
        yield (
            [*trend[[0, 4]], effect, np.log(noise[0])],
            np.column_stack([*x.trend[[0, 4]], *x.coefficients, x.scales[0]]),
        )


CASES = {
    "series": series,
    "group effects": group_effects,
    "horseshoe": horseshoe,
    "Gibbs": lasso(cusps.Gibbs()),
    "GradientHMC": lasso(cusps.GradientHMC(), cusps.Potential(grad=jnp.sign)),
    "HMC": lasso(cusps.HMC()),
    "MALA": lasso(cusps.MALA()),
    "MYULA": lasso(cusps.MYULA(0.02, smoothing=0.02)),
    "Proximal": lasso(cusps.Proximal()),
    "SKROCK": lasso(cusps.SKROCK(0.03, smoothing=0.02, stages=2)),
    "SpectralHMC": lasso(cusps.SpectralHMC()),
    "ULA": lasso(cusps.ULA(0.02, bias=False)),
    "unknown weights, Gibbs": unknown_weights(cusps.Gibbs()),
    "unknown weights, HMC": unknown_weights(cusps.HMC()),
    "bounds": constrained(terms.Constraint(lower=0), np.abs),
    "order": constrained(terms.Constraint(np.diff(np.eye(3), axis=0), lower=0), np.sort),
    "equality": constrained(
        terms.Constraint(np.ones((1, 3)), lower=3, upper=3), lambda x: x - x.mean() + 1
    ),
    "PyMC": adapter(in_pymc),
    "NumPyro": adapter(in_numpyro),
}


def worst_error(name, fits):
    """Of the ranks' location and spread, in standard errors."""
    random, ranks = np.random.default_rng(0), []
    for truth, draws in CASES[name](random, fits):
        ranks.append(((draws < truth).sum(0) + random.random(len(truth))) / (len(draws) + 1))
    scores = stats.norm.ppf(ranks)
    spread = stats.norm.ppf(stats.chi2.cdf((scores**2).sum(0), len(scores)))
    return max(np.abs(scores.sum(0)).max() / len(scores) ** 0.5, np.abs(spread).max())


ONLY_LONG = (
    "PyMC",
    "bounds",
    "series",
    "GradientHMC",
    "horseshoe",
    "MALA",
    "MYULA",
    "Proximal",
    "SKROCK",
    "ULA",
    "order",
    "NumPyro",
)  # Each has a close relative.


@pytest.mark.parametrize(
    ("name", "fits"),
    [(name, QUICK) for name in CASES if name not in ONLY_LONG] + [slow(n, LONG) for n in CASES],
)
def test_ranks_are_uniform(name, fits):
    assert worst_error(name, fits) < ERRORS


def weights_too_large(patch):
    patch.setattr(Part, "times", lambda part, beta: part.replace(weight=4 * part.weight))


def no_normalising_constant(patch):
    patch.setattr(Term, "normaliser", lambda *_: 0)


def plane_through_zero(patch):
    patch.setattr(Plane, "expand", lambda plane, u: u @ plane.basis.toarray().T)


def no_jacobian(patch):
    patch.setattr(ForeignModel, "part", lambda model, beta: LogDensity(model.without_jacobian))


@pytest.mark.parametrize(
    ("name", "bug"),
    [
        ("HMC", weights_too_large),
        ("unknown weights, Gibbs", no_normalising_constant),
        ("equality", plane_through_zero),
        slow("NumPyro", no_jacobian),
    ],
)
def test_a_planted_bug_is_caught(name, bug, monkeypatch):
    bug(monkeypatch)
    assert worst_error(name, QUICK) > ERRORS
