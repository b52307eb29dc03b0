"""The Bayesian lasso of Park and Casella, with other losses and penalties."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from cusps import checks, terms
from cusps.data.columns import Table
from cusps.data.design import Design
from cusps.geometry.frame import LowRankFrame
from cusps.models.fit import ModelDraws, Regression, describe, make_trace, predicted
from cusps.models.runs import Job, ModelOptions, Runs
from cusps.models.standard import StandardUnits
from cusps.models.wild import WildRows, find_wild
from cusps.posterior import bind
from cusps.run.options import Use
from cusps.terms.capabilities import Convex, Kinked, Likelihood
from cusps.terms.target import Target
from cusps.terms.term import Elementwise
from cusps.terms.unknown import Weight, unknown
from cusps.tuning.mode import Search, find_mode
from cusps.types import GoingOn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HUBER = 1.345  # in sds: 95% efficient on Gaussian noise
# Each at unit scale.
LOSSES: dict[str, Elementwise] = {
    "gaussian": terms.Quadratic(),
    "laplace": terms.L1(),
    "huber": terms.Huber(delta=_HUBER),
    "logistic": terms.Logistic(),
    "hinge": terms.Hinge(),
}
_LABELLED = "logistic", "hinge"
_TYPICAL_PENALTY = 0.5  # under the prior on lambda
_VAGUE = 1e-4  # the prior precision of the intercept, where y has size 1
_MODE_ROUNDS = 2000


def lasso(
    formula: str,
    data: Table,
    penalty: float | None = None,
    *,
    loss: str = "gaussian",
    groups: bool | Sequence[Sequence[str]] | None = None,
    ridge: float = 0.0,
    **options: Unpack[ModelOptions],
) -> LassoFit:
    """Fit a regression whose coefficients have Laplace priors of rate penalty / sigma.

    Args:
        penalty: Park and Casella's lambda, on centred columns of unit length. Left out, it is
            learned under their prior, lambda^2 ~ Gamma(1, 1.78).
        loss: "gaussian", "laplace" or "huber"; or "logistic" or "hinge" for two classes.
        groups: True to penalise together the columns of each term, such as a category's; or lists
            of terms that belong together.
        ridge: the elastic net. It adds ridge * (lambda b / sigma)^2 / 2 for each coefficient b.
        options: passed to `sample`, such as `seed` and `ess`.
    """
    runs = Runs(options)
    ridge = checks.number("ridge", ridge, zero=True)
    penalty = None if penalty is None else checks.number("penalty", penalty, zero=True)
    if (loss := str(loss).lower()) not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(LOSSES)}, not {loss!r}")
    design = Design(formula, data)
    standard = StandardUnits(design, np.ones(len(design.X)))
    if penalty == 0:
        design.require_full_rank()
    model = _Model(design, standard, _group_numbers(design, groups), ridge)
    standard.name_constants(design)

    squared: Weight | float = (
        unknown("squared", shape=1, rate=1.78) if penalty is None else penalty**2
    )
    precision: Weight | float = unknown("precision") if loss in ("gaussian", "laplace") else 1.0
    with runs:
        if loss not in _LABELLED:
            # A checkpoint of format 1 is of a target in which every row had a say in sigma.
            model.take_response(loss != "gaussian" and not runs.of_format_1, penalty)
        if loss == "huber":  # Its shape depends on the noise, which a Laplace fit measures.
            target = model.target("laplace", unknown("precision"), squared)
            (pilot,) = runs.pilots([Job(target, runs.options)])
            precision = float(pilot["posterior"]["precision"].median()) / (math.pi / 2)
        target = model.target(loss, precision, squared)
        sampled = runs.one(Job(target, runs.options, Use(view=standard.original)))
    run = {name: np.asarray(draws) for name, draws in sampled["posterior"].data_vars.items()}
    variables: ModelDraws = {"coefficients": (("term",), standard.original(run["x"]))}
    if isinstance(squared, Weight):
        variables["penalty"], squared = (
            ((), np.sqrt(run["squared"])),
            float(np.median(run["squared"])),
        )
    if isinstance(precision, Weight):
        variables["sigma"] = (), standard.scale / np.sqrt(run["precision"])
        precision = float(np.median(run["precision"]))
    target = model.target(loss, precision, squared)
    mode = runs.mode(partial(_sparse_mode, target, run["x"]), model.groups.shape)
    attrs = runs.verdict([sampled])
    attrs |= {"loss": loss, "ridge": ridge, "wild_rows": model.wild_rows}
    attrs |= {} if penalty is None else {"penalty": penalty}
    if loss == "huber":
        attrs["sigma"] = standard.scale / math.sqrt(precision)
    if loss in _LABELLED:
        attrs["positive"] = _labels(design)[1]
    trace = make_trace(variables, {"term": design.names}, attrs)
    trace["mode"] = xr.Dataset({"coefficients": ("term", standard.original(mode))})
    return LassoFit(trace, design)


class _Model:
    def __init__(
        self, design: Design, standard: StandardUnits, groups: np.ndarray, ridge: float
    ) -> None:
        self.design, self.standard, self.groups, self.ridge = design, standard, groups, ridge
        self.penalised = 1.0 * ~design.intercept
        self.group_weights = np.sqrt(np.bincount(groups, self.penalised))
        self.vague = design.intercept * _VAGUE / len(design.X)
        self.wild: WildRows | None = None

    @property
    def wild_rows(self) -> int:
        return int(self.wild.rows.sum()) if self.wild else 0

    def take_response(self, robustly: bool, penalty: float | None) -> None:
        standard, y, tame = self.standard, self.design.y, np.ones(len(self.design.X))
        standard.require_noise(centred := standard.centre(y, tame), tame)
        if robustly:
            penalties = (_TYPICAL_PENALTY if penalty is None else penalty) * self.penalised
            if (wild := find_wild(standard.X, centred, penalties)).rows.any():
                self.wild, tame = wild, 1.0 * ~wild.rows
                y = np.where(wild.rows, wild.y + standard.shift, y)
        self.y = standard.measure(y, tame)

    def likelihood(self, loss: str, precision: Weight | float) -> Elementwise:
        X = self.standard.X
        if loss in _LABELLED:
            return type(LOSSES[loss])(_labels(self.design)[0][:, None] * X)
        if loss == "laplace":
            rate = precision**0.5
            if self.wild and isinstance(rate, Weight):
                rate = rate.counting(self.wild.observations)
            return terms.L1(X, offset=self.y, weight=rate)
        if loss == "huber" and not isinstance(precision, Weight):
            return terms.Huber(X, offset=self.y, weight=precision, delta=_HUBER / precision**0.5)
        return terms.Quadratic(X, offset=self.y, weight=precision)

    def target(self, loss: str, precision: Weight | float, squared: Weight | float) -> Target:
        target = self.likelihood(loss, precision) + terms.Quadratic(weight=self.vague)
        if squared == 0:
            return target
        rate = (precision * squared) ** 0.5
        if len(self.group_weights) == len(self.groups):
            target += terms.L1(weight=rate * self.penalised)
        else:
            target += terms.Norms(groups=self.groups, weight=rate * self.group_weights)
        if self.ridge:
            # The whole prior is a scale family in the rate, so the term above normalises it.
            weight = rate**2 * (self.ridge * self.penalised)
            target += terms.Quadratic(
                weight=weight.counting(0) if isinstance(weight, Weight) else weight
            )
        return target


def _sparse_mode(target: Target, draws: np.ndarray, going_on: GoingOn) -> np.ndarray | None:
    """Of a likelihood, a vague prior and any penalties, each on the coefficients themselves."""
    posterior, x = bind(target), draws.reshape(-1, draws.shape[2])
    size, kinked, rates, rows = posterior.size, posterior.having(Kinked), [], []
    for term in posterior.having(Convex):
        matrix, curvature = term.operator.matrix(size), term.largest_curvature
        if isinstance(term, Kinked):  # It is as stiff as a parabola through its typical residual.
            sizes = np.abs(matrix @ x[:: len(x) // 8 + 1].T - term.offset[:, None])
            rates.append(curvature := 1 / np.median(sizes[sizes > 0]))
        rows.append((matrix.T * np.sqrt(curvature * term.per_row(term.weight))).T)
    diagonal = sum((own**2).sum(0) for own in rows[1:]) + 1e-6 * (rows[0] ** 2).sum(0).max()
    frame = LowRankFrame(x.mean(0), diagonal, rows[0])
    search = Search(posterior.lacking(Kinked), kinked, rates, frame)
    if not (found := find_mode(search, 1e-3 * np.median(x.std(0)), _MODE_ROUNDS, going_on)):
        return None
    if len(posterior.parts) == 2:  # There is no penalty.
        return found[0]
    on_kink = (found[1][-1] * kinked[-1].per_row(kinked[-1].weight)) @ kinked[-1].operator.matrix(
        size
    )
    return np.where(on_kink > 0, 0, found[0])


def _labels(design: Design) -> tuple[np.ndarray, str]:
    """-1 and 1 for the two classes, and the name of the second in sorted order."""
    values = design.response.to_numpy(float)
    levels = np.unique(values[:, -1])
    if values.shape[1] > 2 or len(levels) != 2:
        raise ValueError(
            f"this loss needs a response with two classes, and {design.response_name} has not"
        )
    name = (
        design.response.columns[-1]
        if values.shape[1] == 2
        else f"{design.response_name} = {levels[1]:g}"
    )
    return np.where(values[:, -1] == levels[1], 1.0, -1.0), name


def _group_numbers(design: Design, groups: bool | Sequence[Sequence[str]] | None) -> np.ndarray:
    numbers = np.arange(len(design.names))
    columns = {name: [index] for index, name in enumerate(design.names)}
    columns |= {str(term).strip("`"): list(i) for term, i in design.spec.term_indices.items()}
    if groups is True:
        groups = [[str(term).strip("`")] for term in design.spec.term_indices]
    for group in groups or []:
        if isinstance(group, str) or not set(group) <= columns.keys():
            raise ValueError(f"each group must be a list of the formula's terms, not {group!r}")
        members = [i for name in group for i in columns[name] if not design.intercept[i]]
        numbers[np.isin(numbers, numbers[members])] = min(members, default=0)
    return np.unique(numbers, return_inverse=True)[1]


class LassoFit(Regression):
    """`trace.posterior` has "coefficients", and "sigma" and "penalty" where they were learned."""

    model = "lasso"

    @property
    def title(self) -> str:
        attrs, posterior = self.trace.attrs, self._posterior
        notes = [
            f"{attrs['loss']} loss" + (f" for {attrs['positive']}" if "positive" in attrs else "")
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

    def summary(self) -> pd.DataFrame:
        """By term. "mode" is the sparse estimate at the median penalty and sigma."""
        draws = self._posterior["coefficients"]
        table = describe(draws.values, pd.Index(draws["term"].values.tolist(), name="term"))
        table.insert(1, "mode", np.asarray(self.trace["mode/coefficients"]))
        return table

    def predict(self, data: Table | None = None) -> pd.DataFrame:
        """The regression function with its 95% interval: a probability for the logistic loss, and
        for the hinge loss a margin, which is positive for the second class."""
        X, index = self._rows(data)
        link = expit if self.trace.attrs["loss"] == "logistic" else np.asarray
        return predicted(X, self._posterior["coefficients"].values, link).set_axis(index)

    def plot(self) -> "Figure":
        """Each effect for one sd of its column, so that they can be compared."""
        from cusps.report.fits import plot_intervals

        table = self.summary().mul(self.design.X.std(0), axis=0)[~self.design.intercept]
        return plot_intervals(
            table, f"Effect on {self.design.response_name} of one sd of each column"
        )

    def _pointwise(self) -> np.ndarray:
        posterior, attrs = self._posterior, self.trace.attrs
        if not isinstance(term := LOSSES[attrs["loss"]], Likelihood):
            raise ValueError("the hinge loss is not a likelihood; compare by prediction instead")
        fitted = posterior["coefficients"].values @ self.design.X.T
        if attrs["loss"] in _LABELLED:
            return term.log_density(_labels(self.design)[0] * fitted)
        sigma = np.asarray(posterior.get("sigma", attrs.get("sigma")))[..., None]
        return term.log_density(fitted - self.design.y, sigma)
