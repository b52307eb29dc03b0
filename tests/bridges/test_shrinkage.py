"""Horseshoes as users write them are recognised, and keep their law."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro import sample as site
from scipy import stats
from support import assert_mean, slow

import cusps
from cusps.posterior import bind
from cusps.terms.horseshoe import Horseshoe
from cusps.tuning.choice import best_form

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

ROWS, COLUMNS = 6, 60
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, COLUMNS)) * np.geomspace(0.5, 2, COLUMNS)
Y = 3 + X[:, -1] + RANDOM.normal(size=ROWS)


def softly(u, square):
    return u * (square / (square + u**2)) ** 0.5


def as_in_the_gallery():
    """Half-Student local scales, a global one in units of the noise, and an unknown slab."""
    import pymc as pm

    with pm.Model() as model:
        sigma, square = pm.HalfNormal("sigma", 1), pm.InverseGamma("square", 3, 1)
        u = pm.HalfStudentT("tau", 2, sigma=0.1 * sigma) * pm.HalfStudentT("l", 3, shape=COLUMNS)
        b = pm.Deterministic("b", pm.Normal("z", shape=COLUMNS) * softly(u, square))
        pm.Normal("y", pm.Normal("a", 2, 1.5) + X @ b, sigma, observed=Y)
    return cusps.from_pymc(model)


def in_numpyro(spoil=lambda u: u, local=lambda tau: dist.HalfCauchy(tau)):
    """Centred, with no slab, and with the global scale inside the local ones' law."""

    def model():
        tau = site("tau", dist.HalfNormal(0.1))
        b = site("b", dist.Normal(0, spoil(site("l", local(tau).expand([COLUMNS])))))
        mean = site("a", dist.Normal(2, 1.5)) + X @ b
        site("y", dist.Normal(mean, site("sigma", dist.HalfNormal(1))), obs=Y)

    return cusps.from_numpyro(model)


def by_importance(centred, count=200_000):
    """Means and their errors, with the scales from their priors and the rest exact."""
    random = np.random.default_rng(1)
    sigma, square = abs(random.normal(size=count)), 1 / random.gamma(3, size=count)
    if centred:
        tau = 0.1 * abs(random.normal(size=count))
        sd = local = tau[:, None] * abs(random.standard_cauchy((count, COLUMNS)))
    else:
        tau = 0.1 * sigma * abs(random.standard_t(2, count))
        local = abs(random.standard_t(3, (count, COLUMNS)))
        sd = softly(tau[:, None] * local, square[:, None])
    covariance = (sd**2 @ np.einsum("ij,kj->jik", X, X).reshape(COLUMNS, -1)).reshape(-1, 6, 6)
    covariance += 1.5**2 + sigma[:, None, None] ** 2 * np.eye(ROWS)
    pull = np.linalg.solve(covariance, Y[:, None] - 2)[..., 0]
    weights = np.exp(-(np.linalg.slogdet(covariance)[1] + pull @ (Y - 2)) / 2)
    found = {"sigma": sigma, "tau": tau, "l": local[:, -3:], "square": square}
    found = {name: np.log(values) for name, values in found.items()}
    found |= {"a": 2 + 1.5**2 * pull.sum(1), "b": (sd**2 * (pull @ X))[:, -3:]}
    weights /= weights.sum()
    means = {name: weights @ values for name, values in found.items()}
    return {k: (m, np.sqrt(weights**2 @ (found[k] - m) ** 2)) for k, m in means.items()}


@pytest.mark.parametrize("centred", [False, slow(True)])
def test_the_law_against_importance_sampling(centred):
    trace = cusps.sample(in_numpyro() if centred else as_in_the_gallery(), seed=0)
    assert "l" in trace.attrs["recognised"].split(", ")
    for name, (mean, error) in by_importance(centred).items():
        if name in trace.posterior:
            x = trace.posterior[name].values
            x = x[..., -3:] if x.ndim > 2 else x
            assert_mean(x if name in ("a", "b") else np.log(x), mean, 3 * error)
    if not centred:  # The data hardly feel the first column, so its z has about its prior.
        assert_mean(trace.posterior["z"].values[..., 0] > 1, stats.norm.sf(1), 0.02)


@pytest.mark.parametrize(
    "change",
    [
        {"spoil": lambda u: jnp.minimum(u, 2)},
        {"spoil": lambda u: softly(u, 1 + 1e-2 * jnp.arange(COLUMNS))},
        {"spoil": lambda u: jnp.sqrt(u)},
        {"local": lambda tau: dist.InverseGamma(1, tau)},
    ],
)
def test_what_only_looks_like_one_is_left_alone(change):
    assert not best_form(bind(in_numpyro(**change))).having(Horseshoe)
