"""Quantiles with group effects or smooths, whose prior is part of the estimate.

A pilot fit of the median gives the residuals, and so the likeliest rate at each quantile. The
working posterior's covariance C is about (H + P)^-1, with P the priors' precision. Over data and
effects together its errors have covariance C (J + P) C, with J that of the score, and the draws of
the ordinary terms and the smooths are mapped to that.
"""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import ndtri

from cusps import terms
from cusps.data.design import Design
from cusps.models.check_loss import CheckLoss, typical_size
from cusps.models.effects import Effects, unknown_scale
from cusps.models.fit import ModelDraws, make_trace
from cusps.models.quantile.scores import Rows, power
from cusps.models.runs import Job, NotRun, Runs, stacked, unpack
from cusps.models.standard import StandardUnits
from cusps.models.wild import find_wild
from cusps.run.options import Use
from cusps.terms.target import Target
from cusps.terms.unknown import Weight
from cusps.tuning.gibbs import Gibbs
from cusps.types import Coords

_PILOT_ESS, _RESIDUALS = 50, 200_000
_FAR = 1e4  # units; of a response further out only the side counts
_STRETCHES = 0.5, 5.0  # Beyond these the sandwich is more noise than news.


class Mixed:
    """It samples in a `unit` of the response, in which the ordinary terms leave about 1 over."""

    def __init__(
        self,
        design: Design,
        standard: StandardUnits,
        rows: Rows,
        y: np.ndarray,
        used: np.ndarray,
        penalties: np.ndarray,
    ) -> None:
        self.design, self.standard, self.rows = design, standard, rows
        self.effects = effects = Effects(design, standard.X)
        self.matrix = effects.matrix if used.all() else effects.matrix[np.flatnonzero(used)]
        self.weights, self.penalties = rows.counts * rows.weights, effects.padded(penalties)
        tame = find_wild(rows.X, y, penalties).y
        left = tame - rows.X @ np.linalg.lstsq(rows.X, tame)[0]
        self.unit = float(f"{max(typical_size(left), np.abs(left).mean()):.2g}")
        self.tame = np.round(tame / self.unit, 6)
        self.y = np.clip(y / self.unit, self.tame - _FAR, self.tame + _FAR)
        smooths = [s.stop for s, e in zip(effects.spans, effects.each, strict=True) if e.is_smooth]
        self.shared = max(smooths, default=effects.ordinary)  # The columns before the groups'.

    def fit(self, runs: Runs, taus: np.ndarray) -> xr.DataTree:
        options = replace(runs.options, sampler=runs.options.sampler or Gibbs())
        rate = (unknown_scale("noise") ** -1).counting(self.weights.sum())
        # Of the pilot, no single group's effect matters.
        number = np.arange(self.effects.size + len(self.effects) + 1)
        use = Use(returned=(number < self.shared) | (number >= self.effects.size))
        first = Job(self._target(self.tame, 0.5, 2 * rate), replace(options, chains=4), use)
        (pilot,) = runs.pilots([first], _PILOT_ESS)
        x = np.asarray(pilot["posterior/x"]).reshape(-1, self.effects.size)
        x = x[:: max(min(len(x) * len(self.y) // _RESIDUALS, len(x) // 8), 1)].T
        residuals = self.tame[:, None] - self.matrix @ x
        groups = self.matrix[:, self.shared :] @ x[self.shared :]
        rates = [self._rate(residuals, tau) for tau in taus]
        jobs = [
            Job(self._target(self.y, *pair), options, Use(stacked=True))
            for pair in zip(taus, rates, strict=True)
        ]
        traces = [unpack(found) for found in runs.many(jobs) if not isinstance(found, NotRun)]
        if missing := [f"{tau:g}" for tau in taus[len(traces) :]]:
            runs.fail(f"The call ended before tau = {', '.join(missing)} could be fitted.")
        for trace in traces:
            trace["posterior/scales"] = xr.DataArray(
                self.effects.scales(trace), dims=("chain", "draw", "effect")
            )
        plain, scales, taus = stacked(traces, "x"), stacked(traces, "scales"), taus[: len(traces)]
        x, losses = plain.copy(), np.zeros(len(taus))
        lost = self._lost_skew(residuals, groups)
        intercept = self.effects.padded(self.design.intercept * self.standard.lengths)
        for i, tau in enumerate(taus):
            x[:, :, i] = self._calibrated(plain[:, :, i], scales[:, :, i], tau, rates[i])
            # The skew is put back as by Cornish and Fisher, and is known to about half its size.
            skew = lost * (ndtri(tau) ** 2 - 1) * runs.random.normal(1, 0.5, (*x.shape[:2], 1))
            x[:, :, i] += self._shift(x[:, :, i].mean((0, 1)), groups, tau) + intercept * skew
            errors = self.y - self.matrix @ plain[:, :, i].mean((0, 1))
            losses[i] = self.weights @ (errors * (tau - (errors < 0)))
        ordinary = self.effects.ordinary
        variables: ModelDraws = {
            name: (("tau", "term"), self.standard.original(self.unit * own[..., :ordinary]))
            for name, own in {"coefficients": x, "uncorrected": plain}.items()
        }
        variables["scale"] = (
            ("tau",),
            self.unit * losses / runs.random.gamma(self.weights.sum(), size=x.shape[:3]),
        )
        variables |= self.effects.variables(self.unit * x, self.unit * scales, "tau")
        coords: Coords = {"tau": taus, "term": self.design.names, **self.effects.coords}
        return make_trace(variables, coords, runs.verdict(traces) | {"joint": 0, "remarks": ""})

    def _target(self, y: np.ndarray, tau: float, rate: Weight | float) -> Target:
        target: Target = terms.Check(self.matrix, offset=y, weight=rate * self.weights, tau=tau)
        if self.penalties.any():
            known = 1.0 if isinstance(rate, Weight) else rate
            target += terms.L1(weight=known * self.penalties)
        return self.effects.with_priors(target)

    def _rate(self, residuals: np.ndarray, tau: float) -> float:
        errors = residuals - self._quantile(residuals, tau)
        loss = np.average((errors * (tau - (errors < 0))).mean(1), weights=self.weights)
        effect = np.average(self.rows.weights**2, weights=self.rows.counts)
        return float(f"{1 / loss / effect:.2g}")  # so that a checkpoint knows it again

    def _quantile(self, errors: np.ndarray, tau: float) -> float:
        """Of (row, draw)."""
        weights = self.weights.repeat(errors.shape[1])
        return np.quantile(errors.ravel(), tau, weights=weights, method="inverted_cdf")

    def _lost_skew(self, residuals: np.ndarray, groups: np.ndarray) -> float:
        """Effects that rest on few rows blur the residuals' skew. This is how much further the mean
        would lie above the median without that."""
        blurred = min(groups.var(1).mean() / residuals.var(), 0.25)
        gap = np.average(residuals.mean(1), weights=self.weights) - self._quantile(residuals, 0.5)
        return gap * ((1 - blurred) ** -3 - 1)

    def _calibrated(self, x: np.ndarray, scales: np.ndarray, tau: float, rate: float) -> np.ndarray:
        flat = x.reshape(-1, x.shape[2])
        mean, rows = flat.mean(0), self.rows
        if len(flat) < 32:  # No such run has converged.
            return x
        flat, measurable = flat - mean, len(flat) >= 20 * self.shared
        white = flat[:, : self.shared] / flat[:, : self.shared].std(0)
        if measurable:
            white = white @ power(white.T @ white / len(white), -0.5)
        # The two halves' errors are independent, so they do not add up over thousands of groups.
        halves = zip(np.array_split(flat, 2), np.array_split(white, 2), strict=True)
        responses = [own.T @ whitened / len(own) for own, whitened in halves]
        first, second = (rate * (self.matrix @ response) for response in responses)
        variances = (scales**2).mean((0, 1))
        spread = self._score_variance(flat + mean, variances, tau)
        middle = (first.T * (spread * rows.counts * rows.weights**2)) @ second
        if rows.clusters is not None:
            slopes = tau - (self.y < self.matrix @ mean)
            measured = rows.sums(slopes, first).T @ rows.sums(slopes, second)
            middle += power((measured + measured.T - middle - middle.T) / 2, 1)
        for span, variance in zip(self.effects.spans, variances, strict=True):
            middle += responses[0][span].T @ responses[1][span] / variance
        if not measurable:  # With so many terms, one factor serves for all.
            return mean + max(np.median(np.diag(middle)), 1) ** 0.5 * flat.reshape(x.shape)
        values, axes = np.linalg.eigh((middle + middle.T) / 2)
        most = np.inf if rows.clusters is not None else _STRETCHES[1]
        stretches = np.clip(
            np.sqrt(np.abs(values)), 1 if self.penalties.any() else _STRETCHES[0], most
        )
        change = (axes * (stretches - 1)) @ axes.T @ (responses[0] + responses[1]).T / 2
        return x + (white @ change).reshape(x.shape)

    def _score_variance(self, x: np.ndarray, variances: np.ndarray, tau: float) -> float:
        """Of one row. Where the fit is unsure which side a row is on, it is under tau (1 - tau)."""
        rows = slice(None, None, len(self.y) // _RESIDUALS + 1)
        below = (self.y[rows, None] < self.matrix[rows] @ x[:: len(x) // 100 + 1].T).mean(1)
        pairs = zip(self.effects.spans, variances, strict=True)
        freedom = self.effects.size - sum(x[:, span].var(0).sum() / own for span, own in pairs)
        left = max(1 - freedom / self.rows.counts.sum(), 0.1)
        return min(
            np.average((tau - below) ** 2, weights=self.weights[rows]) / left, tau * (1 - tau)
        )

    def _shift(self, mean: np.ndarray, groups: np.ndarray, tau: float) -> np.ndarray:
        """At an outer quantile, effects that rest on few rows draw the ordinary terms towards the
        median. So those are fitted again, given the pilot's draws of the `groups`."""
        errors = (self.y - self.matrix[:, : self.shared] @ mean[: self.shared])[:, None] - groups
        errors = errors[:, : max(_RESIDUALS // 8 // len(errors), 1)]
        whole = self.shared < self.effects.size and not self.penalties.any()
        moved, copies = self.design.intercept | whole, errors.shape[1]
        X, weights = self.rows.X[:, moved].repeat(copies, 0), self.weights.repeat(copies)
        shift = np.zeros(len(moved))
        if moved.any():
            shift[moved] = CheckLoss(X, errors.ravel(), weights, np.full(len(X), tau)).minimiser()
        return self.effects.padded(shift)
