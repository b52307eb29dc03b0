"""Quantile regression."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from cusps import checks, terms
from cusps.models.design import Design
from cusps.models.fit import Regression, describe, make_trace, predicted
from cusps.models.runs import join_runs, open_runs, unpack
from cusps.models.sandwich import Sandwich, covariance_of, with_covariance
from cusps.models.standard import Standard
from cusps.targets.piecewise import smoothed_ramp
from cusps.targets.target import Target
from cusps.targets.unknown import unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def quantile_regression(
    formula: str,
    data: Any,
    tau: Any = 0.5,
    *,
    weights: Any = None,
    clusters: Any = None,
    penalty: float = 0.0,
    **options: Any,
) -> "QuantileFit":
    """Fit one or several quantiles of the response, with calibrated intervals.

    Args:
        formula: such as "log(wage) ~ education + bs(experience, df=4) + region".
        tau: a quantile between 0 and 1, or a list of them.
        weights: a column or its name. A row of weight 2 counts as two rows.
        clusters: a column or its name, whose labels mark rows that are not independent.
        penalty: the weight of an L1 penalty beside the check loss, on columns of unit length. The
            intercept is not penalised.
        options: passed to `sample`, such as `seed` and `ess`.
    """
    penalty = checks.number("penalty", penalty, zero=True)
    taus = np.unique(
        [checks.number("tau", t, below=1) for t in checks.finite_array("tau", tau).flat]
    )
    extra = {"weights": weights, "clusters": clusters}
    design = Design(formula, data, {name: v for name, v in extra.items() if v is not None})
    counts, groups = _weights_and_clusters(design)
    if (beyond := counts.sum() * min(taus[0], 1 - taus[-1])) < 1 - 1e-9:
        raise ValueError(
            f"the rows count as {counts.sum():g}, so only {beyond:.2g} of them would lie beyond "
            "the outermost quantile: the data say nothing about it. Choose a tau nearer 0.5"
        )
    standard = Standard(design, design.y, counts)
    if not penalty:
        design.require_full_rank(slice(None) if counts.all() else counts > 0)
    standard.require_noise(counts)

    sandwiches = []
    with open_runs(options) as sampling:
        for level in taus:
            sandwich, effect = Sandwich(standard.X, standard.y, level, counts, groups), 1.0
            if groups is not None:
                # Dependent rows would make the posterior too narrow to see the density it needs.
                rough = sampling.pilot(_target(sandwich, 1.0, penalty, design))
                effect = sandwich.design_effect(np.mean(np.asarray(rough["posterior/x"]), (0, 1)))
            sandwiches.append((sandwich, effect))
        outcomes = sampling.many([(_target(*pair, penalty, design), {}) for pair in sandwiches])
    runs, attrs = join_runs(list(map(unpack, outcomes)))
    random = np.random.default_rng(attrs["seed"])
    calibrated = [
        _calibrate(run, *pair, penalty * ~design.intercept, random)
        for run, pair in zip(runs, sandwiches, strict=True)
    ]
    variables = {
        "coefficients": (("tau", "term"), standard.original(np.stack(calibrated, 2))),
        "uncorrected": (("tau", "term"), standard.original(np.stack([r["x"] for r in runs], 2))),
        "scale": (("tau",), standard.scale / np.stack([r["rate"] for r in runs], 2)),
    }
    attrs |= {"penalty": penalty, "several": int(np.ndim(tau) > 0)}
    trace = make_trace(variables, {"tau": taus, "term": design.names}, attrs)
    trace["posterior"]["coefficients"].attrs["note"] = "calibrated by a sandwich covariance"
    trace["posterior"]["uncorrected"].attrs["note"] = "asymmetric Laplace; intervals not calibrated"
    return QuantileFit(trace, design)


def _weights_and_clusters(design: Design) -> tuple[np.ndarray, np.ndarray | None]:
    table, groups = design.table, None
    counts = checks.finite_array("weights", table.get("(weights)", np.ones(len(table))))
    if counts.min() < 0:
        raise ValueError(f"weights must not be negative, but one is {counts.min():g}")
    if "(clusters)" in table:
        groups = np.zeros(len(table), int)
        groups[counts > 0] = pd.factorize(table["(clusters)"][counts > 0])[0]
        table["(clusters)"] = groups
        if groups.max() < len(design.names) + 2:
            raise ValueError(
                f"{groups.max() + 1} clusters are too few to give intervals for "
                f"{len(design.names)} coefficients"
            )
    return counts, groups


def _target(data: Sandwich, effect: float, penalty: float, design: Design) -> Target:
    rate, weights = unknown("rate"), data.weights / effect
    likelihood = (rate * weights).counting(weights.sum())
    target: Target = terms.Check(data.X, offset=data.y, weight=likelihood, tau=data.tau)
    return (
        target + terms.L1(weight=rate * (penalty / effect * ~design.intercept))
        if penalty
        else target
    )


def _calibrate(
    run: dict[str, np.ndarray],
    sandwich: Sandwich,
    effect: float,
    penalties: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    draws = run["x"]
    centre, covariance = draws.mean((0, 1)), covariance_of(draws)
    prior = np.diag(2 * penalties * smoothed_ramp(centre, np.sqrt(np.diag(covariance)))[2])
    bread = np.linalg.inv(
        sandwich.curvature(centre, covariance, sandwich.weights.sum() / effect) + prior
    )
    # The sandwich says little of directions that a penalty holds, so then it may only widen.
    draws = with_covariance(draws, bread @ sandwich.score(centre) @ bread, float(penalties.any()))
    if sandwich.clusters is None:
        return draws
    freedom = sandwich.clusters.max()  # Student's t allows for J coming from few clusters.
    return centre + (draws - centre) * np.sqrt(
        freedom / random.chisquare(freedom, (*draws.shape[:2], 1))
    )


class QuantileFit(Regression):
    """`trace.posterior` has the calibrated "coefficients", the "uncorrected" ones and "scale"."""

    model = "quantile regression"

    def summary(self, *, calibrated: bool = True) -> pd.DataFrame:
        """Indexed by term, or by (tau, term) if tau was a list."""
        draws = self._posterior["coefficients" if calibrated else "uncorrected"]
        index = pd.MultiIndex.from_product([draws["tau"].values, draws["term"].values.tolist()])
        table = describe(draws.values, index.set_names(["tau", "term"]))
        return table if self.trace.attrs["several"] else table.droplevel("tau")

    def predict(self, data: Any = None) -> pd.DataFrame:
        """The quantile at each row, with a 95% interval. For a list of tau, `["mean"]` has one
        column a quantile; they are sorted in each row, so they never cross."""
        (X, index), draws = self._rows(data), self._posterior["coefficients"]
        each = {tau: predicted(X, draws.sel(tau=tau).values) for tau in draws["tau"].values}
        table = pd.concat(each, axis=1, names=["tau", None]).swaplevel(axis=1)
        table = table[["mean", "lower", "upper"]].set_axis(index)
        for name in "mean", "lower", "upper":
            table[name] = np.sort(table[name].to_numpy(), axis=1)
        return table if self.trace.attrs["several"] else table.droplevel("tau", axis=1)

    def plot(self, x: str | None = None) -> "Figure":
        """The curves over the data against the column `x`, with the others at their median or
        commonest value. Without `x` that is the only predictor, or else it plots coefficients."""
        from cusps.report import fits

        design, taus = self.design, self._posterior["tau"].values
        names = list(design.formula.columns)
        numeric = [name for name in names if not design.is_category(name)]
        if x is None and not (len(names) == len(numeric) == 1):
            table = self.summary()
            return (
                fits.plot_paths(table) if len(taus) > 1 else fits.plot_intervals(table, self.title)
            )
        x = numeric[0] if x is None else x
        if x not in numeric:
            raise ValueError(f"x must be one of the numeric predictors {numeric}, not {x!r}")
        held = {
            name: column.median() if name in numeric else column.mode().iloc[0]
            for name, column in design.table[names].drop(columns=x).items()
        }
        grid = np.linspace(design.table[x].min(), design.table[x].max(), 200)
        bands = self.predict(pd.DataFrame({x: grid} | held, grid))
        several = self.trace.attrs["several"]
        curves = {f"tau = {t:g}": bands.xs(t, axis=1, level=1) if several else bands for t in taus}
        at = ", ".join(f"{k} = {v:g}" if k in numeric else f"{k} = {v}" for k, v in held.items())
        title = self.title + (f"\nat {at}" if at else "")
        return fits.plot_curves(
            {title: (design.table[x], design.y, curves)}, x, design.response_name
        )

    def _pointwise(self) -> xr.DataArray:
        posterior = self._posterior
        if posterior.sizes["tau"] > 1:
            raise ValueError(
                "the log-likelihood is of one quantile; fit a single tau to compare models"
            )
        tau, scale = float(posterior["tau"][0]), posterior["scale"].values
        e = self.design.y - posterior["uncorrected"].values[:, :, 0] @ self.design.X.T
        values = np.log(tau * (1 - tau) / scale) - e * (tau - (e < 0)) / scale
        values *= np.asarray(self.design.table.get("(weights)", 1.0), float)
        return xr.DataArray(values, dims=("chain", "draw", "row"))
