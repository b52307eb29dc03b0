"""Posteriors written in PyMC: five from posteriordb, and six with kinks, as users write them."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Model:
    """`build(pm, **data)` fills a PyMC model. Its free variables are compared, in order."""

    build: Callable
    data: dict

    def model(self):
        import pymc as pm

        with pm.Model() as model:
            self.build(pm, **self.data)
        return model


def eight_schools(pm, y, sigma, **_):
    z, mu, tau = pm.Normal("z", shape=8), pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    pm.Normal("y", mu + tau * z, sigma, observed=y)


def blr(pm, X, y, **_):
    beta, sigma = pm.Normal("beta", 0, 10, shape=5), pm.HalfNormal("sigma", 10)
    pm.Normal("y", X @ beta, sigma, observed=y)


def kidiq(pm, kid_score, mom_iq, **_):
    beta, sigma = pm.Flat("beta", shape=2), pm.HalfCauchy("sigma", 2.5)
    pm.Normal("y", beta[0] + beta[1] * mom_iq, sigma, observed=kid_score)


def ark(pm, y, **_):
    alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 10, shape=5)
    lags = np.column_stack([y[5 - k : -k] for k in range(1, 6)])
    pm.Normal("y", alpha + lags @ beta, pm.HalfCauchy("sigma", 2.5), observed=y[5:])


def garch(pm, y, sigma1, **_):
    import pytensor

    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat_on_the_triangle", pm.math.log(1 - alpha1))
    first = pytensor.tensor.constant(np.float64(sigma1**2))
    later = pytensor.scan(
        lambda shock, variance, beta1: shock + beta1 * variance,
        alpha0 + alpha1 * (y[:-1] - mu) ** 2,
        first,
        beta1,
        return_updates=False,
    )
    pm.Normal("y", mu, pm.math.concatenate([first[None], later]) ** 0.5, observed=y)


def laplace_regression(pm, X, y):
    beta, sigma = pm.Laplace("beta", 0, 0.2, shape=X.shape[1]), pm.HalfNormal("sigma", 2)
    pm.Normal("y", X @ beta, sigma, observed=y)


def quantile_regression(pm, X, y):
    centre = pm.Normal("a", 0, 10) + X @ pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.AsymmetricLaplace("y", q=0.9, mu=centre, b=1 / pm.HalfNormal("scale", 5), observed=y)


def group_effects(pm, X, y, group):
    effects = pm.Normal("z", shape=len(set(group))) * pm.HalfNormal("tau", 2)
    centre = pm.Normal("a", 0, 10) + X @ pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.Normal("y", centre + effects[group], pm.HalfNormal("sigma", 5), observed=y)


def horseshoe(pm, X, y):
    """Piironen and Vehtari's regularised one, non-centred."""
    local = pm.HalfCauchy("local", 1, shape=X.shape[1]) * pm.HalfCauchy("tau", 0.01)
    beta = pm.Normal("z", shape=X.shape[1]) * 2 * local / pm.math.sqrt(4 + local**2)
    pm.Normal("y", X @ beta, pm.HalfNormal("sigma", 2), observed=y)


def sparse_logistic(pm, X, y):
    beta = pm.Laplace("beta", 0, 0.3, shape=X.shape[1])
    pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 3) + X @ beta, observed=y)


def laplace_trend(pm, y):
    steps = pm.Laplace("steps", 0, pm.HalfNormal("scale", 1), shape=len(y))
    pm.Normal("y", pm.Normal("a", 0, 10) + steps.cumsum(), pm.HalfNormal("sigma", 2), observed=y)


def simulated():
    random = np.random.default_rng(0)
    X, group = random.normal(size=(20_000, 40)), random.integers(400, size=6000)
    signal, noise = X[:, :4].sum(1), random.normal(size=len(X))
    levels = signal[:6000] + random.normal(size=400)[group] + noise[:6000]
    wide = random.normal(size=(100, 200))
    return {
        "pymc-quantile": Model(quantile_regression, {"X": X[:, :10], "y": signal + noise}),
        "pymc-groups": Model(group_effects, {"X": X[:6000, :4], "y": levels, "group": group}),
        "pymc-horseshoe": Model(horseshoe, {"X": wide, "y": wide[:, :4].sum(1) + noise[:100]}),
        "pymc-logistic": Model(
            sparse_logistic, {"X": X[:2000], "y": (signal + 2 * noise)[:2000] > 0}
        ),
        "pymc-trend": Model(laplace_trend, {"y": np.repeat([0, 3, 1], 100) + noise[:300]}),
    }


POSTERIORDB = {
    "eight_schools-eight_schools_noncentered": eight_schools,
    "sblrc-blr": blr,
    "kidiq-kidscore_momiq": kidiq,
    "arK-arK": ark,
    "garch-garch11": garch,
}


def stored(name, kind):
    return json.loads(Path(os.environ["CUSPS_DATA"], f"posteriordb/{name}.{kind}.json").read_text())


def posteriordb(name):
    data = {key: np.array(value, float) for key, value in stored(name, "data").items()}
    return Model(POSTERIORDB[name], data)


def main():
    """Default calls against posteriordb's reference moments, in standard errors of the gap."""
    from arviz_stats.base import array_stats
    from tables import header, row

    import cusps

    header("posterior", "converged", "largest gap of a mean", "of an sd")
    for name in POSTERIORDB:
        trace = cusps.sample(cusps.from_pymc(posteriordb(name).model()), seed=0)
        draws, gaps = trace.posterior.to_dataset(), []
        if "z" in draws:
            draws["theta"] = draws["mu"] + draws["tau"] * draws["z"]
        for label, reference in stored(name, "reference")["parameters"].items():
            variable, _, index = label.strip("]").partition("[")
            x = draws[variable].values[..., int(index) - 1] if index else draws[variable].values
            squares = (x - x.mean()) ** 2  # The reference has 10,000 nearly independent draws.
            errors = (
                np.hypot(array_stats.mcse(x), reference["mcse_mean"]),
                np.hypot(array_stats.mcse(squares), squares.std() / 100) / (2 * x.std()),
            )
            gap = x.mean() - reference["mean"], x.std() - reference["sd"]
            gaps.append(np.abs(gap) / errors)
        row(name, trace.attrs["converged"], *(f"{gap:.1f}" for gap in np.max(gaps, axis=0)))
