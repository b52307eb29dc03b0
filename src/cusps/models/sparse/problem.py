"""What the sparse models share: the rows in standard units, and a likelihood of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import scipy
import xarray as xr
from numpy.typing import ArrayLike

from cusps import terms
from cusps.data.columns import Table
from cusps.data.design import Design
from cusps.models.effects import Effects
from cusps.models.fit import ModelDraws, make_trace
from cusps.models.runs import Job, Runs, drawn
from cusps.models.sparse.fit import HUBER, LABELLED, LOSSES, labels
from cusps.models.standard import StandardUnits
from cusps.models.wild import WildRows, find_wild, wild_about
from cusps.run.options import Use
from cusps.terms.smooth_huber import SmoothHuber
from cusps.terms.target import Target
from cusps.terms.term import Elementwise
from cusps.terms.unknown import Weight
from cusps.tuning.base import Sampler
from cusps.types import Attrs, Entries

# A model's whole target, given the loss and the precision of the noise.
TargetOf = Callable[[str, Weight | float], Target]


class Problem:
    """`weights` have a mean of 1 where they are positive. `penalised` is 1 or 0 for each column."""

    def __init__(
        self,
        formula: str,
        data: Table,
        loss: str,
        weights: ArrayLike | None,
        unpenalised: Sequence[str],
    ) -> None:
        if (loss := str(loss).lower()) not in (known := list(LOSSES)[:5]):
            raise ValueError(f"loss must be one of {', '.join(known)}, not {loss!r}")
        self.loss = loss
        self.design = design = Design(
            formula, data, {} if weights is None else {"weights": weights}
        )
        self.weights = design.weights
        self.standard = StandardUnits(design, self.weights)
        self.effects = Effects(design, self.standard.X)
        self.penalised = 1.0 * ~design.intercept
        names = [unpenalised] if isinstance(unpenalised, str) else list(unpenalised)
        self.penalised[design.columns_of("unpenalised", names)] = 0
        self.wild: WildRows | None = None

    def likelihood(
        self, loss: str, precision: Weight | float, X: Entries, known: np.ndarray | float = 0
    ) -> Elementwise:
        """Of the predictor X @ x + known."""
        if loss in LABELLED:
            signs = labels(self.design)[0]
            signed = scipy.sparse.diags_array(signs) @ X
            return type(LOSSES[loss])(signed, offset=-signs * known, weight=self.weights)
        y = self.y - known
        if loss == "laplace":
            rate = precision**0.5 * self.weights
            if self.wild and isinstance(rate, Weight):
                rate = rate.counting(self.wild.observations - (self.weights == 0).sum())
            return terms.L1(X, offset=y, weight=rate)
        if loss == "gaussian" or isinstance(precision, Weight):
            return terms.Quadratic(X, offset=y, weight=precision * self.weights)
        kind = terms.Huber if loss == "huber" else SmoothHuber
        return kind(X, offset=y, weight=precision * self.weights, delta=HUBER / precision**0.5)

    def run(
        self,
        runs: Runs,
        target: TargetOf,
        precision: Weight,
        sampler: Sampler | None,
        penalty: float,
    ) -> xr.DataTree:
        """Sample, after any pilots. `precision` is for the losses that learn it, and is then kept
        as `self.precision`. `sampler` is one that needs a mixture of Gaussians, if any."""
        options = replace(runs.options, sampler=runs.options.sampler or sampler)

        def pilot() -> xr.DataTree:
            return runs.pilots([Job(target("laplace", precision), options)])[0]

        self.loss = "smooth huber" if sampler and self.loss == "huber" else self.loss
        self.precision: Weight | float = 1.0 if self.loss in LABELLED else precision
        if self.loss not in LABELLED:
            y = self.standard.centre(self.design.y, self.weights)
            self.standard.require_noise(y, self.weights)
            # A checkpoint of format 1 is of a target in which every row had a say in sigma.
            robust = self.loss != "gaussian" and not runs.of_format_1
            self._take(find_wild(self.standard.X, y, penalty * self.penalised) if robust else None)
            if self.wild and self.effects:  # What seemed wild may belong to a group or a curve.
                fitted = self.effects.matrix @ np.asarray(pilot()["posterior/x"]).mean((0, 1))
                self._take(wild_about(self.standard.scale * fitted, y))
        if self.loss.endswith(
            "huber"
        ):  # Its shape depends on the noise, which a Laplace fit measures.
            self.precision = float(np.median(drawn(precision, pilot()))) / (math.pi / 2)
        return runs.one(Job(target(self.loss, self.precision), options, Use(view=self._view)))

    def _take(self, wild: WildRows | None) -> None:
        self.wild, y, tame = wild if wild and wild.rows.any() else None, self.design.y, self.weights
        if self.wild:
            y = np.where(self.wild.rows, self.wild.y + self.standard.shift, y)
            tame = tame * ~self.wild.rows
        self.y = self.standard.measure(y, tame)

    def _view(self, x: np.ndarray) -> np.ndarray:
        ordinary = self.standard.original(x[..., : self.effects.ordinary])
        return np.dstack([ordinary, x[..., self.effects.ordinary :]]) if self.effects else ordinary

    def trace(
        self, runs: Runs, run: xr.DataTree, variables: ModelDraws, attrs: Attrs
    ) -> xr.DataTree:
        """The fit's, with the model's own `variables` and `attrs`."""
        x, scale, effects = np.asarray(run["posterior/x"]), self.standard.scale, self.effects
        coefficients = self.standard.original(x[..., : effects.ordinary])
        variables = {"coefficients": (("term",), coefficients)} | variables
        attrs = runs.verdict([run]) | attrs
        attrs |= {"loss": self.loss, "wild_rows": int(self.wild.rows.sum()) if self.wild else 0}
        if self.loss in LABELLED:
            attrs["positive"] = labels(self.design)[1]
        elif isinstance(self.precision, Weight):
            variables["sigma"] = (), scale / np.sqrt(drawn(self.precision, run))
        else:
            attrs["sigma"] = scale / math.sqrt(self.precision)
        if effects:
            variables |= effects.variables(scale * x, scale * effects.scales(run))
        return make_trace(variables, {"term": self.design.names, **effects.coords}, attrs)
