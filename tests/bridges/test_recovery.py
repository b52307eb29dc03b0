"""Terms recovered from another library's model have its density, and are sampled rightly."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro import sample as site
from scipy import stats
from support import assert_mean, assert_moments, slow

import cusps
from cusps.bridges.recovery import recover
from cusps.geometry.frame import Frame
from cusps.operators.named import NamedShape
from cusps.posterior import as_terms, bind

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

RANDOM = np.random.default_rng(0)
X, GROUP = RANDOM.normal(size=(240, 3)), np.arange(240) % 20
Y = X[:, 0] + 0.3 * RANDOM.normal(size=20)[GROUP] + RANDOM.normal(size=240)


def slopes(law=None):
    return site("b", (law or dist.Normal(1, 3)).expand([3]))


def scale(name="s"):
    return site(name, dist.HalfCauchy(2))


def non_centred():
    effects = site("z", dist.Normal().expand([20])) * scale("t")
    return X @ slopes() + effects[GROUP]


def running_sum():
    return site("a", dist.Normal()) + jnp.cumsum(
        site("d", dist.Laplace(0, scale("t")).expand([240]))
    )


def potential():
    b, s = slopes(), scale()
    gaps = (((Y - X @ b) / s) ** 2).sum() / 2 + 240 * jnp.log(s)
    numpyro.factor("y", -gaps - 3 * jnp.abs(jnp.diff(b)).sum() / s)


def with_a_bump():
    b = slopes()
    numpyro.factor("bump", jnp.where(jnp.abs(b[0] - 0.3) < 1e-4, 5.0, 0))
    site("y", dist.Normal(X @ b, scale()), obs=Y)


def seen(law, values=Y):
    return lambda: site("y", law(), obs=values)


def quantile():
    return dist.AsymmetricLaplaceQuantile(X @ slopes(), scale(), 0.9)


NUMPYRO = {
    "quantile": (seen(quantile), "y b"),
    "non-centred": (seen(lambda: dist.Normal(non_centred(), scale())), "y z b"),
    "running sum": (seen(lambda: dist.Normal(running_sum(), 1 + X[:, 0] ** 2)), "y d a"),
    "potential": (potential, "y b"),
    "bump": (with_a_bump, "y b"),
    "logit": (seen(lambda: dist.Bernoulli(logits=X @ slopes(dist.Laplace())), Y > 0), "y b"),
    "other prior": (seen(lambda: dist.Laplace(X @ slopes(dist.Cauchy(0, scale())), 2)), "y"),
    "student": (seen(lambda: dist.StudentT(4, X @ slopes(dist.StudentT(3)), scale())), "y b"),
    "walk": (seen(lambda: dist.Normal(site("w", dist.GaussianRandomWalk(scale(), 240)))), "y w"),
}
DISGUISED = {
    "clipped far out": lambda: dist.Normal(jnp.minimum(X @ slopes(), 1e9)),
    "a product": lambda: dist.Normal(X @ slopes() * site("c", dist.Normal())),
    "a slight product": lambda: dist.Normal(X @ slopes() * (1 + 1e-6 * site("c", dist.Normal()))),
    "a floor on the scale": lambda: dist.Normal(X @ slopes(), scale() + 1e-6),
    "a scale for each row": lambda: dist.Normal(X @ slopes(), scale() ** X[:, 0]),
    "a location from the scale": lambda: dist.Normal(X @ slopes() + (s := scale()), s),
    "an unknown skew": lambda: dist.AsymmetricLaplace(X @ slopes(), 1, scale()),
    "unknown tails": lambda: dist.StudentT(scale(), X @ slopes()),
    "masked": lambda: dist.Normal(X @ slopes()).mask(Y > 0),
}


def in_pymc(build):
    import pymc as pm

    with pm.Model() as model:
        build(pm, pm.Normal("b", 1, 3, shape=3), pm.HalfCauchy("s", 2))
    return cusps.from_pymc(model)


def walk(pm, b, s):
    steps = pm.Laplace.dist(0.1, s)
    level = pm.RandomWalk("w", init_dist=pm.Normal.dist(), innovation_dist=steps, steps=239)
    pm.Normal("y", level + X @ b, observed=Y)


PYMC = {
    "quantile": (
        lambda pm, b, s: pm.AsymmetricLaplace("y", q=0.2, mu=X @ b, b=s, observed=Y),
        "y b",
    ),
    "logit": (lambda pm, b, s: pm.Bernoulli("y", logit_p=X @ b, observed=Y > 0), "y b"),
    "student": (lambda pm, b, s: pm.StudentT("y", nu=4, mu=X @ b, sigma=s, observed=Y), "y b"),
    "walk": (walk, "y w b"),
    "potential": (lambda pm, b, s: pm.Potential("y", -abs(Y - X @ b).sum() / s), "y b"),
}


def assert_same_density(target, names):
    """At other points than those that chose the terms, with the Jacobian of the change."""
    posterior = bind(target)
    model, found = posterior.model, recover(posterior.model)
    assert found.model.recognised == names.split()
    terms = as_terms(posterior, found)
    points = np.random.default_rng(1).normal(size=(4, terms.size))
    points[0, -3:] = 0.3
    energy, shape = terms.energy(Frame.shifted(0 * points[0])), NamedShape.like(model.start)

    def theirs(position):
        volume = jnp.linalg.slogdet(jax.jacfwd(found.change)(position))[1]
        return model.log_density(shape.split(found.change(position))) + volume

    with jax.enable_x64():
        own = found.model.constant - jax.jit(lambda e: e(jnp.asarray(points.T))[0])(energy)
        np.testing.assert_allclose(own, jax.jit(jax.vmap(theirs))(points), rtol=1e-8)
        back = found.change.undone(np.array(found.change(jnp.asarray(points[1]))))
    np.testing.assert_allclose(back, points[1], atol=1e-9)
    return terms


@pytest.mark.parametrize("name", NUMPYRO)
def test_numpyro_terms_have_the_models_density(name):
    model, names = NUMPYRO[name]
    terms = assert_same_density(cusps.from_numpyro(model), names)
    assert terms.parts[-1].sees_weights == (name == "bump")
    if name == "running sum":
        assert terms.parts[0].operator.matrix(0).nnz == len(Y)


@pytest.mark.parametrize(
    "name", ["quantile", "walk", *map(slow, ["logit", "potential", "student"])]
)
def test_pymc_terms_have_the_models_density(name):
    assert_same_density(in_pymc(PYMC[name][0]), PYMC[name][1])


@pytest.mark.parametrize("name", DISGUISED)
def test_what_only_looks_like_a_term_is_left_alone(name):
    assert recover(cusps.from_numpyro(seen(DISGUISED[name])).read()) is None


def test_a_scaled_site_is_left_alone():
    model = numpyro.handlers.scale(seen(lambda: dist.Normal(X @ slopes())), 2.0)
    assert recover(cusps.from_numpyro(model).read()) is None


def test_non_centred_effects_match_quadrature_over_their_scales():
    trace = cusps.sample(cusps.from_numpyro(NUMPYRO["non-centred"][0]), ess=3000, seed=0)
    assert (trace.attrs["sampler"], trace.attrs["recognised"]) == ("Gibbs", "y, z, b")
    design, gap = np.hstack([3 * X, np.eye(20)[GROUP]]), Y - X.sum(1)
    t, s = (a.ravel() for a in np.meshgrid(np.arange(0.005, 1.2, 0.01), np.arange(0.7, 1.4, 0.01)))
    sds = np.column_stack([np.ones((t.size, 3)), np.tile(t[:, None], 20)]) / s[:, None]
    precision = np.eye(23) + sds[:, :, None] * (design.T @ design) * sds[:, None]
    pull = sds * (gap @ design) / s[:, None]
    mean = np.linalg.solve(precision, pull[..., None])[..., 0]
    logs = ((pull * mean).sum(1) - gap @ gap / s**2 - np.linalg.slogdet(precision)[1]) / 2
    logs += stats.halfcauchy.logpdf([t, s], scale=2).sum(0) - len(Y) * np.log(s)
    weights = np.exp(logs - logs.max())
    for name, values in {"t": t, "s": s, "z": mean[:, 3:], "b": 1 + 3 * mean[:, :3]}.items():
        assert_mean(trace.posterior[name], np.average(values, 0, weights))


def test_student_noise_in_a_hierarchy_matches_quadrature():
    """There is one wild value. Each group's effect is integrated out on a grid."""
    y, group = np.append(40, Y[1:24]), np.arange(24) // 6

    def model():
        effects = site("u", dist.Normal(0, scale("t")).expand([4]))
        site("y", dist.StudentT(3, effects[group], scale()), obs=y)

    trace = cusps.sample(cusps.from_numpyro(model), ess=3000, seed=0)
    assert trace.attrs["sampler"] == "Gibbs"
    t, s, z = np.geomspace(1e-4, 8, 120), np.geomspace(0.2, 4, 60), np.linspace(-6, 6, 241)
    u = (t[:, None] * z)[:, None, :, None]
    rows = stats.t.logpdf(y, 3, u, s[:, None, None]).reshape(120, 60, 241, 4, 6).sum(-1)
    weights = (np.exp(rows) * stats.norm.pdf(z)[:, None]).sum(2).prod(-1)
    weights *= np.outer(t / (4 + t**2), s / (4 + s**2))
    assert_mean(trace.posterior["s"], np.average(s, weights=weights.sum(0)))
    assert_mean(np.log(trace.posterior["t"]), np.average(np.log(t), weights=weights.sum(1)))


def test_a_centred_funnel_has_its_far_ends():
    def funnel():
        site("x", dist.Normal(0, jnp.exp(site("v", dist.Normal(0, 3)) / 2)).expand([9]))

    v = cusps.sample(cusps.from_numpyro(funnel), ess=8000, seed=0).posterior["v"].values
    assert_moments(v, 0, 9)
    assert_mean(v < -7, stats.norm.cdf(-7 / 3))


def test_data_far_from_the_prior_are_blamed_on_the_scale():
    """The mode at the data's mean is e^70 times lighter."""
    y = 30 + 0.3 * stats.zscore(Y[:80])
    target = cusps.from_numpyro(seen(lambda: dist.Normal(site("m", dist.Normal()), scale()), y))
    m, s = np.meshgrid(np.linspace(-6, 34, 801), np.geomspace(0.1, 100, 801))
    logs = -(m**2) / 2 - np.log1p(s**2 / 4) - 79 * np.log(s) - 40 * ((m - 30) ** 2 + 0.09) / s**2
    expected = np.average(m, weights=np.exp(logs - logs.max()))
    assert_mean(cusps.sample(target, seed=0).posterior["m"], expected)


@pytest.mark.slow
def test_a_checkpoint_goes_on_in_the_form_that_it_began_in(tmp_path, monkeypatch):
    target = cusps.from_numpyro(seen(lambda: dist.Normal(scale=scale(), loc=X @ slopes())))
    for name, recognised in ("terms", "y, b"), ("whole", ""):
        options = {"seed": 0, "checkpoint": tmp_path / name}
        with monkeypatch.context() as patch:
            if not recognised:
                patch.setattr("cusps.tuning.choice.recover", lambda *_: None)
            first = cusps.sample(target, draws=500, **options)
        longer = cusps.sample(target, draws=1000, **options)
        assert longer.attrs["recognised"] == recognised
        np.testing.assert_array_equal(longer.posterior["s"][:, :500], first.posterior["s"])
