import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.datasets import grunfeld
from statsmodels.formula.api import mixedlm
from support import assert_mean, slow

import cusps
from cusps.data.design import Design

# Davies' dyestuff yields, as in lme4: five samples from each of six batches.
DYESTUFF = [
    1545,
    1440,
    1440,
    1520,
    1580,
    1540,
    1555,
    1490,
    1560,
    1495,
    1595,
    1550,
    1605,
    1510,
    1560,
]
DYESTUFF += [
    1445,
    1440,
    1595,
    1465,
    1545,
    1595,
    1630,
    1515,
    1635,
    1625,
    1520,
    1455,
    1450,
    1480,
    1445,
]


def grouped(random, groups, size, noise):
    g = np.arange(groups).repeat(size)
    x, w = random.normal(size=g.size), random.normal(size=groups)[g]
    y = x + w + random.normal(size=groups)[g] + noise.rvs(g.size, random_state=random)
    return pd.DataFrame({"g": g, "x": x, "w": w, "y": y, "h": np.arange(g.size) % 3})


TABLE = grouped(np.random.default_rng(0), 20, 6, stats.norm())


@pytest.mark.parametrize(
    ("written", "ordinary", "effects"),
    [
        ("(1 | g) + x", "Intercept x", ["1 | g"]),
        ("(1|g)", "Intercept", ["1 | g"]),
        ("0 + x + (1 + x | g) + (1 | C(h))", "x", ["1 | g", "x | g", "1 | h"]),
        ("(0 + log(abs(x)) | g) + (x || g) - 1 + w", "w", ["log(abs(x)) | g", "1 | g", "x | g"]),
        (". + (1 | g/h)", "Intercept x w", ["1 | g", "1 | g:h"]),
        ("s(x) + x + s(w * 2)", "Intercept x I(w * 2)", ["s(x)", "s(I(w * 2))"]),
        ("0 + s(x, by=C(h > 0))", None, ["s(x, by=C(h > 0))"]),
    ],
)
def test_formulas(written, ordinary, effects):
    design = Design(f"y ~ {written}", TABLE)
    assert ordinary in (None, " ".join(design.names))
    assert [effect.name for effect in design.effects] == effects
    again = design.predictors(TABLE[::-7])
    for new, old in zip(again.effects, design.fitted.effects, strict=True):
        np.testing.assert_allclose(new.toarray(), old.toarray()[::-7], atol=1e-12)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("(1 | one)", "only one level"),
        ("(1 | w:x)", "a level for every row"),
        ("(1 | absent)", "absent"),
        ("(1 | g > 2)", "formula"),
        ("(1 + C(h) | g)", "one column of numbers"),
        ("(1 + one | g)", "does not vary"),
        ("x | g", "only in a group effect"),
        ("s(h)", "four distinct values"),
        ("s(x, by=h)", r"by=C\(h\)"),
        ("s(x, w)", r"a smooth is s\(x\)"),
        ("w * s(x)", "summand of its own"),
    ],
)
def test_refusals(written, message):
    with pytest.raises(ValueError, match=message):
        Design(f"y ~ {written}", TABLE.assign(one=1))


def test_lme4s_figures_and_new_groups(tmp_path):
    table = pd.DataFrame({"batch": np.repeat([*"ABCDEF"], 5), "y": DYESTUFF})
    cusps.lasso("y ~ (1 | batch)", table, 0, seed=0).save(tmp_path / "fit.nc")
    fit = cusps.load(tmp_path / "fit.nc")
    posterior = fit.trace.posterior
    assert_mean(posterior["coefficients"], 1527.5, 0.1)
    assert np.median(posterior["scales"]) == pytest.approx(42.00, rel=0.1)
    assert np.median(posterior["sigma"]) == pytest.approx(49.51, rel=0.05)
    found = fit.predict({"batch": ["E", "new", None]})
    assert found["mean"][0] - 1527.5 == pytest.approx(56.73, rel=0.1)
    assert found["mean"][1] == pytest.approx(1527.5, abs=2)
    assert np.diff(found.upper - found.lower)[0] > 100
    assert found.loc[2].isna().all()
    assert arviz_stats.loo(fit.log_likelihood()).p == pytest.approx(5.5, abs=1.5)
    replicated = fit.posterior_predictive(seed=0)
    assert replicated.observed_data["y"].values.tolist() == DYESTUFF
    noise = replicated.posterior_predictive["y"].values - posterior["coefficients"].values
    noise -= posterior["1 | batch"].values.repeat(5, 2)
    assert_mean(noise**2 / posterior["sigma"].values[..., None] ** 2, 1.0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("loss", ["gaussian", slow("huber")])
def test_crossed_effects_on_a_real_table_agree_with_reml(loss):
    table = np.log((data := grunfeld.load_pandas().data)[["invest", "value"]]).join(
        data[["firm", "year"]]
    )
    fit = cusps.lasso("invest ~ value + (1 | firm) + (1 | year)", table, 0, loss=loss, seed=0)
    parts = {name: f"0 + C({name})" for name in ("firm", "year")}
    peer = mixedlm("invest ~ value", table, groups=[0] * len(table), vc_formula=parts).fit()
    found = fit.summary()
    assert abs(found["mean"]["value"] - peer.params["value"]) < 0.5 * peer.bse["value"]
    np.testing.assert_allclose(found["mean"][2:], peer.vcomp**0.5, rtol=0.2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_logistic_lasso_with_every_kind_of_effect_against_pymc():
    import pymc as pm

    table = TABLE.assign(y=TABLE.y > 0, x=TABLE.x - TABLE.x.mean())
    fit = cusps.lasso("y ~ s(x) + (1 + x | g)", table, 3.0, loss="logistic", ess=3000, seed=0)
    x, curve = (
        table.x.to_numpy() / table.x.std(ddof=0),
        fit.design.fitted.effects[0] @ fit.design.effects[0].basis,
    )
    with pm.Model():
        scales = pm.Deterministic("scales", pm.Gamma("root", 2, 2, shape=3) ** 2)
        slope, u = pm.Normal("slope", 0, 5), pm.Normal("u", shape=(2, 20))
        pm.Potential("penalty", -3 * len(x) ** 0.5 * abs(slope))
        margin = pm.Normal("level", 0, 100) + (slope + scales[2] * u[1, table.g]) * x
        margin += scales[0] * (curve.toarray() @ pm.Normal("z", shape=curve.shape[1]))
        pm.Bernoulli("y", logit_p=margin + scales[1] * u[0, table.g], observed=table.y)
        peer = pm.sample(3000, chains=2, cores=1, target_accept=0.95, random_seed=0).posterior
    own = fit.trace.posterior["scales"].values * [1, 1, table.x.std(ddof=0)]
    error = arviz_stats.mcse(peer["scales"]).values
    assert_mean(own, peer["scales"].mean(["chain", "draw"]).values, 3 * error)


@pytest.mark.slow
@pytest.mark.parametrize("taus", [[0.5, 0.8], ([0.1, 0.5, 0.9])])
def test_quantile_curves_follow_a_dip_and_fan_out(taus):
    random = np.random.default_rng(0)
    x, g = random.uniform(0, 1, 400).round(2), random.choice(["a", "b"], 400)
    table = pd.DataFrame({"x": x, "g": g})

    def quantile(rows, level):
        dip = np.where(rows.g == "a", -4, 2) * np.exp(-(((rows.x - 0.4) / 0.12) ** 2))
        return dip + (0.3 + rows.x) * stats.t(3).ppf(level)

    table["y"] = quantile(table, random.random(400))
    table.loc[table.y.idxmax(), "y"] = 1e9
    fit = cusps.quantile_regression("y ~ s(x, by=g)", table, taus, ess=100, seed=0)
    found = fit.predict()
    truth = np.column_stack([quantile(table, tau) for tau in taus])
    assert ((found["lower"] < truth) & (truth < found["upper"])).to_numpy().mean() > 0.88
    assert np.sqrt(((found["mean"] - truth) ** 2).to_numpy().mean()) < 0.55
    under = (found["mean"].to_numpy() > table[["y"]].to_numpy()).mean(0)
    np.testing.assert_allclose(under, taus, atol=0.02)
    assert [axes.get_title() for axes in fit.plot().axes] == ["at g = a", "at g = b"]
    assert len(fit.plot("x", at={"g": "b"}).axes[0].lines[0].get_xdata()) == (g == "b").sum()
    assert f"{under[0]:.1%} at {taus[0]}" in fit.figures()[1][0]
    with pytest.raises(ValueError, match=r"tau=\[0.025, 0.975\]"):
        fit.predict(observation=True)
    with pytest.raises(ValueError, match="not joint across tau"):
        fit.contrast(*taus[:2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "tau", "noise", "fits"),
    [
        (100, 0.9, stats.norm(), 4),
        (15, 0.5, stats.t(3), 200),
        (100, 0.9, stats.norm(), 200),
    ],
)
def test_quantile_intervals_with_groups_are_calibrated(groups, tau, noise, fits):
    random, scores = np.random.default_rng(0), []
    for seed in range(fits):
        table = grouped(random, groups, 6, noise)
        found = cusps.quantile_regression("y ~ x + w + (1 | g)", table, tau, ess=100, seed=seed)
        summary = found.summary()[:3]
        scores.append((summary["mean"] - [noise.ppf(tau), 1, 1]) / summary.sd)
    assert (abs(np.mean(scores, 0)) < 0.3 + 3.5 / fits**0.5).all()
    if fits > 100:
        assert 0.92 < np.mean(np.abs(scores) < 1.96) < 0.98


@pytest.mark.parametrize("loss", ["gaussian", slow("laplace")])
def test_new_observations_are_covered_whatever_their_law(loss):
    random = np.random.default_rng(0)
    x = random.normal(size=6000)
    table = pd.DataFrame({"x": x, "y": x + random.lognormal(size=x.size)})
    found = cusps.lasso("y ~ x", table[:1000], loss=loss, seed=0).predict(table, observation=True)
    for missed in table.y < found.lower, table.y > found.upper:
        assert 0.01 < missed[1000:].mean() < 0.04
