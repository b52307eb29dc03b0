"""The horseshoe and group effects beside nutpie; their growth; the coverage of group quantiles."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
from contestants import CORES
from scipy import stats
from tables import header, row

import cusps
from cusps.run.diagnostics import measure

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from models.test_effects import grouped
from models.test_horseshoe import wide

GROUPS = "y ~ x + w + (1 | g)"


def own(model, *given):
    """Seconds and ESS a second of the default call, once compiled."""
    model(*given, draws=1, warmup=0, ess=10)
    began = time.perf_counter()
    fit = model(*given, seed=0)
    seconds = time.perf_counter() - began
    return seconds, fit.converged * fit.trace.attrs["ess"] / seconds


def peer(model, names, draws):
    """ESS a second and R-hat, without compiling."""
    compiled, began = nutpie.compile_pymc_model(model), time.perf_counter()
    options = {"chains": CORES, "seed": 0, "progress_bar": False, "save_warmup": False}
    posterior = nutpie.sample(compiled, draws=draws, tune=300, **options).posterior
    seconds = time.perf_counter() - began
    x = np.dstack([posterior[name].values.reshape(CORES, draws, -1) for name in names])
    ess, r_hat = measure(x).T
    return ess.min() / seconds, r_hat.max()


def pymc_horseshoe(table):
    X, y = stats.zscore(table.drop(columns="y").to_numpy()), table.y.to_numpy()
    (rows, columns), unit = X.shape, np.abs(y - np.median(y)).mean()
    with pm.Model() as model:
        sigma = unit * pm.Gamma("noise", 4, 4) ** 2
        tau = 5 / (columns - 5) / rows**0.5 * sigma * pm.Gamma("ratio", 2, 2) ** 2
        local = tau * pm.math.tan(pm.Uniform("u", shape=columns) * pm.math.arctan(3 * unit / tau))
        b = pm.Deterministic("b", local * pm.Normal("z", shape=columns))
        pm.Normal("y", pm.Normal("level", 0, 30 * unit) + X @ b, sigma, observed=y)
    return model


def pymc_groups(table):
    with pm.Model() as model:
        u, b = pm.Normal("u", 0, pm.Gamma("root", 2, 2) ** 2, shape=400), pm.Flat("b", shape=3)
        centre = b[0] + table[["x", "w"]].to_numpy() @ b[1:] + u[table.g.to_numpy()]
        pm.Laplace("y", centre, 0.8, observed=table.y)
    return model


def speed():
    header("model", "seconds", "cusps ESS/s", "nutpie ESS/s", "its R-hat", "ratio")
    table, genes = grouped(np.random.default_rng(0), 400, 15, stats.norm()), wide(71, 4088)[0]
    for title, call, theirs in [
        (
            "median, 6,000 rows in 400 groups",
            (cusps.quantile_regression, GROUPS, table),
            (pymc_groups(table), ["b", "u", "root"], 2000),
        ),
        (
            "horseshoe, 71 x 4,088",
            (cusps.horseshoe, "y ~ .", genes),
            (pymc_horseshoe(genes), ["b", "noise", "ratio"], 300),
        ),
    ]:
        (seconds, rate), (other, r_hat) = own(*call), peer(*theirs)
        ratio = f"{min(rate / other, 100):.0f}x" if other else "100x"
        row(title, f"{seconds:.0f}", f"{rate:.3g}", f"{other:.2g}", f"{r_hat:.2f}", ratio)


def growth():
    header("rows, in groups of 20", "ns a row and sweep")
    for rows in 10**4, 10**5, 10**6:
        table, seconds = grouped(np.random.default_rng(0), rows // 20, 20, stats.norm()), []
        for warmup in 0, 0, 10**7 // rows:
            began = time.perf_counter()
            cusps.lasso(GROUPS, table, 0, draws=1, warmup=warmup, chains=2, seed=0)
            seconds.append(time.perf_counter() - began)
        row(f"{rows:,}", f"{(seconds[2] - seconds[1]) / 2e7 * 1e9:.0f}")


def coverage(fits=40):
    header("groups", "rows each", "tau", "noise", "intercept", "slope within", "slope between")
    laws = {"normal": stats.norm(), "t3": stats.t(3), "exponential": stats.expon()}
    for groups, size, tau, name in [
        (15, 10, 0.9, "normal"),
        (100, 4, 0.9, "normal"),
        (100, 4, 0.5, "exponential"),
        (100, 8, 0.1, "t3"),
        (1000, 4, 0.5, "normal"),
    ]:
        random, truth, covered = np.random.default_rng(0), [laws[name].ppf(tau), 1, 1], []
        for seed in range(fits):
            table = grouped(random, groups, size, laws[name])
            found = cusps.quantile_regression(GROUPS, table, tau, ess=200, seed=seed).summary()[:3]
            covered.append((found.lower < truth) & (truth < found.upper))
        row(groups, size, tau, name, *(f"{share:.0%}" for share in np.mean(covered, 0)))


def main():
    warnings.simplefilter("ignore")
    speed()
    growth()
    coverage()
