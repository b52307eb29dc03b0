import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LassoCV
from support import assert_mean, assert_moments, slow

import cusps


def wide(rows, columns, strong=4):
    random = np.random.default_rng(0)
    X, truth = random.normal(size=(rows + 1000, columns)), np.zeros(columns)
    X[:, 1:] = 0.5 * X[:, :-1] + 0.75**0.5 * X[:, 1:]
    truth[:: columns // strong] = 2.5 * (-1) ** np.arange(strong)
    table = pd.DataFrame(np.column_stack([X, X @ truth + random.normal(size=len(X))]))
    table = table.set_axis([*(f"x{j}" for j in range(columns)), "y"], axis=1)
    return table[:rows], table[rows:], truth


def by_importance(table, group=None, count=400_000):
    """Moments of the documented Gaussian model: its scales from their priors, the rest exactly."""
    random, y, X = np.random.default_rng(0), table.y.to_numpy(), table.filter(like="x").to_numpy()
    (n, p), unit = X.shape, np.abs(y - np.median(y)).mean()
    X = X - X.mean(0)
    sigma = unit * random.gamma(4, 1 / 4, count) ** 2
    expected = min(5, p / 2)
    tau = expected / (p - expected) * sigma / n**0.5 * random.gamma(2, 1 / 2, count) ** 2
    local = tau[:, None] * np.tan(random.random((count, p)) * np.arctan(3 * unit / tau)[:, None])
    outer = np.einsum("ij,kj->jik", X / X.std(0), X / X.std(0)).reshape(p, -1)
    covariance = (local**2 @ outer).reshape(-1, n, n) + (30 * unit) ** 2
    covariance += sigma[:, None, None] ** 2 * np.eye(n)
    spread = unit * random.gamma(2, 1 / 2, count) ** 2
    if group is not None:
        covariance += spread[:, None, None] ** 2 * (group[:, None] == group)
    y = y - np.median(y)
    pull = np.linalg.solve(covariance, y[:, None])[..., 0]
    logs = -(np.linalg.slogdet(covariance)[1] + pull @ y) / 2
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    slopes = local**2 * (pull @ (X / X.var(0)))
    found = np.column_stack([np.log(sigma), np.log(tau), np.log(spread), slopes])
    mean = weights @ found
    return mean, np.sqrt(weights**2 @ (found - mean) ** 2)


@pytest.mark.parametrize(("rows", "columns", "grouped"), [(7, 70, False), (9, 3, True)])
def test_the_law_against_importance_sampling(rows, columns, grouped):
    table = wide(rows, columns, strong=1)[0].assign(g=np.arange(rows) // 3)
    formula = "y ~ . + (1 | g)" if grouped else "y ~ . - g"
    posterior = cusps.horseshoe(formula, table, ess=4000, seed=0).trace.posterior
    mean, error = by_importance(table, table.g.to_numpy() if grouped else None)
    logs = [np.log(posterior[name]) for name in ("sigma", "global_scale")]
    logs.append(np.log(posterior["scales"][..., 0]) if grouped else logs[0])
    found = np.dstack([*logs, posterior["coefficients"][..., 1:]])
    kept = np.arange(len(mean)) != (-1 if grouped else 2)
    assert_mean(found[..., kept], mean[kept], 3 * error[kept])


@pytest.mark.parametrize("loss", ["logistic", slow("laplace"), slow("hinge")])
def test_other_losses_and_weights_against_quadrature(loss):
    random = np.random.default_rng(1)
    x, w = random.normal(size=16), random.uniform(0.2, 3, 16)
    y = 3 * x + random.logistic(size=16)  # With no effect, a wrong pull would not show.
    table, w = pd.DataFrame({"x": x, "y": y if loss == "laplace" else y > 0, "w": w}), w / w.mean()
    fit = cusps.horseshoe("y ~ 0 + x", table, loss=loss, weights="w", ess=5000, seed=0)
    unit = np.average(abs(y), weights=w) if loss == "laplace" else 1.0
    b, levels = np.sinh(np.linspace(-9.5, 9.5, 600)) / 1000, (np.arange(150) + 0.5) / 150
    sigma = (
        unit * stats.gamma(4, scale=1 / 4).ppf(levels[2::5]) ** 2 if loss == "laplace" else [2.0]
    )
    density, effect = 0, b * np.average(x**2, weights=w) ** 0.5
    for s in sigma:
        tau = s / 4 * stats.gamma(2, scale=1 / 2).ppf(levels[2::5, None]) ** 2
        local = (tau * np.tan(levels * np.arctan(3 * unit / tau))).ravel()
        margins = np.outer(b, np.sign(y) * x)
        losses = {"logistic": np.logaddexp(0, -margins), "hinge": np.maximum(1 - margins, 0)}
        losses["laplace"] = abs(y - np.outer(b, x)) / s + np.log(s)
        prior = stats.norm.pdf(effect[:, None], scale=local).mean(1)
        density += prior * np.exp(-losses[loss] @ w)
    mass, mean, square = (integrate.trapezoid(density * b**k, b) for k in range(3))
    draws = fit.trace.posterior["coefficients"].values[..., 0]
    assert_moments(draws, mean / mass, square / mass - (mean / mass) ** 2, share=0.02)


@pytest.mark.parametrize("shape", [(50, 200), slow((71, 4088)), slow((200, 5000))])
def test_few_strong_effects_among_many(shape):
    table, new, truth = wide(*shape)
    fit = cusps.horseshoe("y ~ .", table, ess=300, seed=0)
    strong, summary = [f"x{j}" for j in np.flatnonzero(truth)], fit.summary()
    assert set(summary.index[:4]) == set(strong)
    assert (summary.matters[:4] > 0.99).all()
    assert (abs(summary["mean"][strong] - truth[truth != 0]) < 3 * summary.sd[strong]).all()
    assert len(repr(fit).splitlines()) < 35
    predicted, X = fit.predict(new, observation=True), new.drop(columns="y")
    peer = LassoCV().fit(table.drop(columns="y"), table.y).predict(X)
    errors = [((found - X @ truth) ** 2).mean() for found in (predicted["mean"], peer)]
    assert errors[0] < 0.6 * errors[1]
    assert 0.9 < new.y.between(predicted.lower, predicted.upper).mean() < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["laplace", ("huber")])
def test_a_real_table_with_a_wild_value_and_a_term_left_alone(loss, tmp_path):
    table = load_diabetes(as_frame=True).frame
    clean = cusps.horseshoe("target ~ .", table, loss=loss, ess=200, seed=0).summary()
    table.loc[table.target.idxmax(), "target"] = 1e7
    fit = cusps.horseshoe("target ~ .", table, loss=loss, unpenalised=["s6"], ess=200, seed=0)
    summary = fit.summary()
    assert set(summary.index[:3]) == {"bmi", "bp", "s5"}
    assert abs(summary["mean"]["bmi"] - clean["mean"]["bmi"]) < 0.5 * clean.sd["bmi"]
    assert summary.sd["s6"] > 1.1 * clean.sd["s6"]
    fit.save(tmp_path / "fit.nc")
    again = cusps.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(again.summary(), summary)
    assert np.isfinite(again.log_likelihood().log_likelihood["y"]).all()


@pytest.mark.parametrize("model", [slow(cusps.horseshoe), cusps.lasso])
def test_separated_classes_have_a_finite_answer(model):
    table = load_breast_cancer(as_frame=True).frame.iloc[::10, :3].set_axis([*"abc"], axis=1)
    fit = model("y ~ .", table.assign(y=table.a > 13), loss="logistic", seed=0)
    assert fit.converged
    assert 0 < fit.summary()["mean"]["a"] * table.a.std() < 15


def test_what_it_cannot_take():
    table = wide(9, 3, 1)[0]
    with pytest.raises(ValueError, match="no term to shrink"):
        cusps.horseshoe("y ~ x0", table, unpenalised=["x0"])
    with pytest.raises(ValueError, match="unpenalised must be a list of the formula's terms"):
        cusps.horseshoe("y ~ x0", table, unpenalised=["x1"])
    with pytest.raises(TypeError, match="sampler of its own"):
        cusps.horseshoe("y ~ .", table, sampler=cusps.HMC())
