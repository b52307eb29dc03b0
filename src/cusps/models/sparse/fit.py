"""The results of `cusps.lasso` and `cusps.horseshoe`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from cusps import terms
from cusps.data.columns import Table
from cusps.data.design import Design, Predictors
from cusps.models.fit import intervals
from cusps.models.regression import Regression
from cusps.terms.capabilities import Likelihood
from cusps.terms.smooth_huber import SmoothHuber
from cusps.terms.term import Elementwise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HUBER = 1.345  # in sds: 95% efficient on Gaussian noise
# Each at unit scale. The last stands in for Huber's where only a Gibbs sampler will do.
LOSSES: dict[str, Elementwise] = {
    "gaussian": terms.Quadratic(),
    "laplace": terms.L1(),
    "huber": terms.Huber(delta=HUBER),
    "logistic": terms.Logistic(),
    "hinge": terms.Hinge(),
    "smooth huber": SmoothHuber(delta=HUBER),
}
LABELLED = "logistic", "hinge"


def labels(design: Design) -> tuple[np.ndarray, str]:
    """-1 and 1 for the two classes, and the name of the second in sorted order."""
    values = design.response.to_numpy(float)
    levels = np.unique(values[:, -1])
    if values.shape[1] > 2 or len(levels) != 2:
        raise ValueError(
            f"this loss needs a response with two classes, and {design.response_name} has not"
        )
    named = f"{design.response_name} = {levels[1]:g}"
    name = design.response.columns[-1] if values.shape[1] == 2 else named
    return np.where(values[:, -1] == levels[1], 1.0, -1.0), name


class SparseFit(Regression):
    @property
    def _loss(self) -> str:
        return self.trace.attrs["loss"]

    @property
    def _observed(self) -> np.ndarray:
        return (labels(self.design)[0] + 1) / 2 if self._loss in LABELLED else self.design.y

    @property
    def title(self) -> str:
        attrs, posterior = self.trace.attrs, self._posterior
        notes = [
            f"{self._loss} loss" + (f" for {attrs['positive']}" if "positive" in attrs else "")
        ]
        for name in "penalty", "sigma":
            if name in posterior or name in attrs:
                notes.append(f"{name} {np.median(posterior.get(name, attrs.get(name, 0))):.3g}")
        return f"{super().title} ({', '.join(notes)})"

    @property
    def remarks(self) -> list[str]:
        if not (count := self.trace.attrs["wild_rows"]):
            return []
        return [f"Wild responses: {count:,}. They pull on the fit, but their size has no say."]

    def predict(self, data: Table | None = None, *, observation: bool = False) -> pd.DataFrame:
        """The regression function with its 95% interval: a probability for the logistic loss, and
        for the hinge loss a margin, which is positive for the second class.

        With `observation`, the interval is for a new response. Its noise is drawn from the fit's
        own residuals, so it does not rest on the loss being their law.
        """
        rows = self._rows(data)
        table = self._bands(rows)[""]
        if observation and self._loss in LABELLED:
            self._law()
            for end, level in {"lower": 0.975, "upper": 0.025}.items():
                table[end] = (table["mean"] > level).astype(float).where(table["mean"].notna())
        elif observation:
            draws, noise = self._predictor(rows, self._some_draws), self._residual_draws()
            ends = intervals(lambda some: draws(some) + noise, len(rows.X))
            table[["lower", "upper"]] = ends[["lower", "upper"]].to_numpy()
        return table

    def _bands(self, rows: Predictors) -> dict[str, pd.DataFrame]:
        draws = self._predictor(rows, self._some_draws)
        link = expit if self._loss == "logistic" else np.asarray
        return {"": intervals(lambda some: link(draws(some)), len(rows.X)).set_axis(rows.labels)}

    def _residual_draws(self) -> np.ndarray:
        """For each of `_some_draws`, its residual in one row. The rows take turns."""
        used, draws = np.flatnonzero(self.design.weights), self._some_draws
        rows = np.resize(np.random.default_rng(1).permutation(used), draws.sizes["draw"])
        predictor, y = self._predictor(self.design.fitted, draws), self.design.y
        blocks = (slice(start, start + 64) for start in range(0, len(rows), 64))
        return y[rows] - np.hstack([np.diag(predictor(rows[own], own)) for own in blocks])

    def _law(self) -> Likelihood:
        if not isinstance(term := LOSSES[self._loss], Likelihood):
            raise ValueError("the hinge loss is not a likelihood; for one, use the logistic loss")
        return term

    @property
    def _sigma(self) -> np.ndarray:
        """(chain, draw, row). Where the loss is a scale family, a weight is a precision."""
        sigma = np.asarray(self._posterior.get("sigma", self.trace.attrs.get("sigma")))[..., None]
        degree, weights = LOSSES[self._loss].degree, self.design.weights
        return sigma * np.where(weights > 0, weights, 1) ** (-1 / degree) if degree else sigma

    @property
    def _multiplicity(self) -> np.ndarray:
        found = super()._multiplicity
        return 1.0 * (found > 0) if LOSSES[self._loss].degree else found

    def _pointwise(self) -> np.ndarray:
        term, fitted = self._law(), self._fitted_draws(self._posterior)
        if self._loss in LABELLED:
            return term.log_density(labels(self.design)[0] * fitted)
        return term.log_density(fitted - self.design.y, self._sigma)

    def posterior_predictive(self, seed: int | None = None) -> xr.DataTree:
        """A copy of `trace` with responses drawn from the model at the fitted rows, for ArviZ."""
        term, trace = self._law(), self._trace_for("the posterior predictive")
        y = self._fitted_draws(self._posterior)
        levels = np.random.default_rng(seed).random(y.shape)
        if self._loss in LABELLED:
            y = (levels < expit(y)).astype(float)
        else:
            grid = np.linspace(-30, 30, 60_001)
            mass = np.exp(term.log_density(grid))
            y += self._sigma * np.interp(levels, (mass.cumsum() - mass / 2) / mass.sum(), grid)
        trace["posterior_predictive"] = xr.Dataset({"y": (("chain", "draw", "row"), y)})
        return trace

    def _plot_terms(self) -> Figure:
        """Each effect for one sd of its column, so that they can be compared."""
        from cusps.report.fits import plot_intervals

        sds = pd.Series(self.design.X.std(0), self.design.names)[~self.design.intercept]
        table = (table := self.summary())[table.index.isin(sds.index)]
        table = table.mul(sds[table.index].to_numpy(), axis=0)
        title = f"Effect on {self.design.response_name} of one sd of each column"
        return plot_intervals(table, title)

    def _check(self) -> tuple[str, Figure]:
        from cusps.report import fits

        fitted, y = self.predict()["mean"], self._observed
        if self._loss not in LABELLED:
            panel = fitted, y - fitted.to_numpy(), dict[str, pd.DataFrame]()
            return (
                "What the fit leaves over should be a level band. A bend calls for s(x), a fan for "
                "logarithms or quantiles, and a few far points for the Laplace loss.",
                fits.plot_curves({"Residuals": panel}, "fitted value", "residual"),
            )
        expected = fitted if self._loss == "logistic" else 1.0 * (fitted > 0)
        return (
            "Rows are sorted by their prediction. In each fifth, the share that is of the second "
            "class (dot, with a 95% interval) should meet what the fit expects (line).",
            fits.plot_shares(fitted.to_numpy(), {self.trace.attrs["positive"]: (y, expected)}),
        )


class LassoFit(SparseFit):
    """`trace.posterior` has "coefficients", and "sigma" and "penalty" where they were learned."""

    model = "lasso"

    def summary(self) -> pd.DataFrame:
        """By term. "mode" is the sparse estimate at the median penalty and sigma."""
        table, mode = self._describe(self._posterior), np.asarray(self.trace["mode/coefficients"])
        table.insert(1, "mode", np.append(mode, np.full(len(table) - len(mode), np.nan)))
        return table


class HorseshoeFit(SparseFit):
    """`trace.posterior` has "coefficients", "global_scale", and "sigma" where it was learned."""

    model = "horseshoe"

    def summary(self) -> pd.DataFrame:
        """By term, those that matter first. "matters" is the probability that one sd of the column
        moves the response by over a twentieth of its own, or a margin by over 0.1."""
        table, draws = self._describe(self._posterior), self._posterior["coefficients"].values
        with np.errstate(divide="ignore"):
            least = self.trace.attrs["least_effect"] / self.design.X.std(0)
        chances = np.where(self.design.intercept, np.nan, (np.abs(draws) > least).mean((0, 1)))
        table.insert(0, "matters", np.append(chances, np.full(len(table) - len(chances), np.nan)))
        return table.sort_values("matters", ascending=False, kind="stable")

    @property
    def remarks(self) -> list[str]:
        least = self.trace.attrs["least_effect"]
        meaning = (
            f"matters: the probability that one sd of the column has an effect over {least:.2g}."
        )
        return [meaning, *super().remarks]
