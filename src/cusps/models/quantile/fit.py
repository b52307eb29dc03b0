"""The result of `cusps.quantile_regression`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from cusps import terms
from cusps.data.columns import Table
from cusps.models.fit import Regression, as_text, describe, predicted
from cusps.models.quantile.scores import power

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class QuantileFit(Regression):
    """`trace.posterior` has the calibrated "coefficients", the "uncorrected" ones and "scale"."""

    model = "quantile regression"

    def summary(self, *, calibrated: bool = True) -> pd.DataFrame:
        """Indexed by term, or by (tau, term) if tau was a list."""
        draws = self._posterior["coefficients" if calibrated else "uncorrected"]
        index = pd.MultiIndex.from_product([draws["tau"].values, draws["term"].values.tolist()])
        table = describe(draws.values, index.set_names(["tau", "term"]))
        return table if self.trace.attrs["several"] else table.droplevel("tau")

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
        if not self.trace.attrs["joint"]:
            raise ValueError(
                "this fit was saved by a release whose draws were not joint across tau, so their "
                "differences would be wrong. Fit it again"
            )
        return self._posterior["coefficients"].values

    def predict(self, data: Table | None = None) -> pd.DataFrame:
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
        grid = pd.Index(design.table[x].agg(["min", "max"]).quantile(np.linspace(0, 1, 200)))
        bands = self.predict(pd.DataFrame({x: grid} | held, grid))
        several = self.trace.attrs["several"]
        curves = {f"tau = {t:g}": bands.xs(t, axis=1, level=1) if several else bands for t in taus}
        at = ", ".join(
            f"{k} = {v:g}" if isinstance(v, float) else f"{k} = {v}" for k, v in held.items()
        )
        title = self.title + (f"\nat {at}" if at else "")
        return fits.plot_curves(
            {title: (design.table[x], design.y, curves)}, x, design.response_name
        )

    @property
    def _multiplicity(self) -> np.ndarray:
        table = self.design.table
        weights, counts = (
            np.asarray(table.get(n, np.ones(len(table))), float) for n in ("(weights)", "(counts)")
        )
        return counts * weights * (counts @ (weights > 0)) / (counts @ weights)

    def _pointwise(self) -> np.ndarray:
        posterior = self._posterior
        if posterior.sizes["tau"] > 1:
            raise ValueError(
                "the log-likelihood is of one quantile; fit a single tau to compare models"
            )
        fitted = posterior["uncorrected"].values[:, :, 0] @ self.design.X.T
        term = terms.Check(tau=float(posterior["tau"][0]))
        return term.log_density(fitted - self.design.y, posterior["scale"].values)
