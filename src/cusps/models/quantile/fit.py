"""The result of `cusps.quantile_regression`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc

from cusps import terms
from cusps.data.columns import Table
from cusps.data.design import Predictors
from cusps.models.fit import describe, intervals
from cusps.models.quantile.scores import power
from cusps.models.regression import Regression
from cusps.report.text import as_text

_NO_LAW = (
    "a quantile fit has no law for a new response. For a 95% range of new ones, fit "
    "tau=[0.025, 0.975] and predict those; or use lasso or horseshoe"
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class QuantileFit(Regression):
    """`trace.posterior` has the calibrated "coefficients", the "uncorrected" ones and "scale"."""

    model = "quantile regression"

    def summary(self, *, calibrated: bool = True) -> pd.DataFrame:
        """Indexed by term, or by (tau, term) if tau was a list."""
        posterior = self._posterior if calibrated else self._uncorrected
        each = {tau: self._describe(posterior.sel(tau=tau)) for tau in posterior["tau"].values}
        table = pd.concat(each, names=["tau"])
        return table if self.trace.attrs["several"] else table.droplevel("tau")

    @property
    def _uncorrected(self) -> xr.Dataset:
        return self._posterior.assign(coefficients=self._posterior["uncorrected"])

    def contrast(self, tau: float, other: float) -> pd.DataFrame:
        """`summary()` of each coefficient at `tau` less that at `other`."""
        draws, taus = self._joint_draws(), self._posterior["tau"].values
        places = [
            np.flatnonzero(np.isclose(taus, level, rtol=1e-9, atol=0)) for level in (tau, other)
        ]
        if not all(map(len, places)) or places[0][0] == places[1][0]:
            raise ValueError(f"a contrast takes two of the fitted tau, {taus.tolist()}")
        index = pd.Index(self._posterior["term"].values.tolist(), name="term")
        return describe(draws[:, :, places[0][0]] - draws[:, :, places[1][0]], index)

    def slope_tests(self) -> pd.DataFrame:
        """Wald's test, for each term but the intercept, that it is the same at every tau."""
        draws, rows = np.diff(self._joint_draws(), axis=2), {}
        for name, steps in zip(
            self._posterior["term"].values, np.moveaxis(draws, 3, 0), strict=True
        ):
            steps = steps.reshape(-1, steps.shape[2])
            if name != "Intercept" and steps.std(0).all():
                steps = steps / steps.std(0)
                whitened = power(np.atleast_2d(np.cov(steps.T)), -0.5) @ steps.mean(0)
                chi2 = whitened @ whitened
                rows[str(name)] = chi2, len(whitened), chdtrc(len(whitened), chi2)
        table = pd.DataFrame.from_dict(rows, "index", columns=["chi2", "df", "p"])
        return table.rename_axis("term")

    @property
    def remarks(self) -> list[str]:
        remarks = self.trace.attrs["remarks"].splitlines()
        joint = self.trace.attrs["joint"] and self._posterior.sizes["tau"] > 1
        if joint and len(tests := self.slope_tests()):
            question = "Does each slope differ across the quantiles? A small p says that it does."
            return [f"{question}\n{as_text(tests)}", *remarks]
        return remarks

    def _joint_draws(self) -> np.ndarray:
        if self._posterior.sizes["tau"] < 2:
            raise ValueError("there is only one quantile; fit a list of tau to compare them")
        if "scales" in self._posterior:
            raise ValueError(
                "with group effects or smooths the draws are not joint across tau, so their "
                "differences would be wrong"
            )
        if not self.trace.attrs["joint"]:
            raise ValueError(
                "this fit was saved by a release whose draws were not joint across tau, so their "
                "differences would be wrong. Fit it again"
            )
        return self._posterior["coefficients"].values

    def predict(self, data: Table | None = None, *, observation: bool = False) -> pd.DataFrame:
        """The quantile at each row, with a 95% interval. For a list of tau, `["mean"]` has one
        column a quantile; they are sorted in each row, so they never cross."""
        if observation:
            raise ValueError(_NO_LAW)
        table = self._sorted(self._rows(data))
        return table if self.trace.attrs["several"] else table.droplevel("tau", axis=1)

    def posterior_predictive(self, seed: int | None = None) -> xr.DataTree:
        raise ValueError(_NO_LAW)

    def _sorted(self, rows: Predictors) -> pd.DataFrame:
        draws = self._some_draws
        predictors = {tau: self._predictor(rows, draws.sel(tau=tau)) for tau in draws["tau"].values}
        each = {tau: intervals(own, len(rows.X)) for tau, own in predictors.items()}
        table = pd.concat(each, axis=1, names=["tau", None]).swaplevel(axis=1)
        table = table[["mean", "lower", "upper"]].set_axis(rows.labels)
        for name in "mean", "lower", "upper":
            table[name] = np.sort(table[name].to_numpy(), axis=1)
        return table

    def _bands(self, rows: Predictors) -> dict[str, pd.DataFrame]:
        table = self._sorted(rows).swaplevel(axis=1)
        return {f"tau = {tau:g}": table[tau] for tau in self._posterior["tau"].values}

    def _plot_terms(self) -> Figure:
        from cusps.report import fits

        if self._posterior.sizes["tau"] > 1:
            return fits.plot_paths(self.summary())
        return fits.plot_intervals(self.summary(), self.title)

    def _check(self) -> tuple[str, Figure]:
        from cusps.report.fits import plot_shares

        curves, y = self._sorted(self.design.fitted)["mean"], self.design.y
        weights = self._multiplicity
        under = {tau: y < curves[tau].to_numpy() for tau in self._posterior["tau"].values}
        shares = ", ".join(
            f"{np.average(a, weights=weights):.1%} at {t:g}" for t, a in under.items()
        )
        return (
            f"The share of rows under each curve should be its tau, and is {shares}. It should "
            "also be so in each fifth of the rows by fitted value: a line that misses the dots' "
            "95% intervals means that the formula lacks a bend or a term.",
            plot_shares(
                np.mean(curves.to_numpy(), 1), {f"tau = {t:g}": (a, t) for t, a in under.items()}
            ),
        )

    def _pointwise(self) -> np.ndarray:
        posterior = self._posterior
        if posterior.sizes["tau"] > 1:
            raise ValueError(
                "the log-likelihood is of one quantile; fit a single tau to compare models"
            )
        fitted = self._fitted_draws(self._uncorrected.isel(tau=0))
        term = terms.Check(tau=float(posterior["tau"][0]))
        return term.log_density(fitted - self.design.y, posterior["scale"].values)
