"""The default trend: a steady drift with a few jumps, through noise with a few wild points."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import scipy
import xarray as xr

from cusps.models.check_loss import typical_size
from cusps.models.fit import ModelDraws
from cusps.models.runs import Job, Outcome, Runs
from cusps.models.trend.laplace import NO_NOISE
from cusps.models.trend.places import Places
from cusps.models.trend.seasons import Season, hidden_period
from cusps.run.diagnostics import measure, worst_of
from cusps.run.options import DEFAULT_ESS, Options, Use
from cusps.run.result import Result
from cusps.terms.series import Series, Unknowns, drift
from cusps.tuning.series import BatchGibbs, SeriesGibbs

_MOST_IN_A_BATCH, _BATCH_NUMBERS = 16, 20_000
_SPARSELY = 4
_VAGUE = 100.0  # the prior sd of a regressor's effect, in reaches
_TIGHT = 1.1  # If a constraint raises the noise by more, the trend is fitted again with that noise.


@dataclass
class Layout:
    """What all series share. `regressors` has a column for each."""

    places: Places
    order: int
    seasons: list[Season]
    regressors: np.ndarray

    def __post_init__(self) -> None:
        self.x, self.sizes = self.places.numbers[self.places.point], self.regressors.std(0)
        self.means = self.regressors.mean(0)
        waves = [season.columns(self.x) for season in self.seasons]
        self.columns = np.hstack([*waves, (self.regressors - self.means) / self.sizes])
        self.sds = np.hstack([*(s.sds for s in self.seasons), np.full(len(self.sizes), _VAGUE)])
        # Each season has a scale for its higher harmonics, and one for its drift.
        labels = [np.where(s.first, -1, 2 * i + s.drifting) for i, s in enumerate(self.seasons)]
        self.labels = np.hstack([*labels, np.full(len(self.sizes), -1)])
        self.blocks = 1.0 * (np.arange(2 * len(self.seasons))[:, None] == self.labels)


class AdaptiveSeries:
    """Sampling is of what a polynomial leaves, in units of its roughness and the mean spacing."""

    def __init__(self, y: np.ndarray, layout: Layout, noise: float | None) -> None:
        self.layout, self.seen, self.noise = layout, ~np.isnan(y), noise
        x, values = layout.x[self.seen], y[self.seen]
        levels, counts = np.unique(values, return_counts=True)
        # Beside a heap the noise would shrink to nothing, and all other values pass for wild.
        self.tame = counts.max() > len(values) / 2
        middle, step = _running_median(values), typical_size(np.diff(values))
        calm = np.where(self.tame | (np.abs(values - middle) <= 8 * step), values, middle)
        powers = np.polynomial.legendre.legvander(
            2 * (layout.x - x[0]) / np.ptp(x) - 1, layout.order
        )
        steady = np.flatnonzero((layout.labels % 2 == 0) | (layout.labels < 0))
        design = np.hstack([powers, layout.columns[:, steady]])
        found = np.linalg.lstsq(design[self.seen], calm, rcond=1e-3)[0]
        self.polynomial = np.polynomial.Legendre(found[: layout.order + 1], [x[0], x[-1]])
        left = values - design[self.seen] @ found
        if not noise and np.abs(np.diff(left)).max() <= 1e-13 * np.abs(values).max():
            raise ValueError(NO_NOISE)
        rounding = np.diff(levels).min() / math.sqrt(12) if counts.max() > 1 < len(levels) else 0
        floor = max(rounding * (len(levels) > 2 or self.tame), 1e-6 * np.ptp(calm))
        rough = np.diff(left).std() / math.sqrt(2) if self.tame else _roughness(left)
        self.unit = float(f"{noise or max(rough, floor):.3g}")
        self.fixed = noise or self.unit * self.tame
        self.floor, self.y = floor / self.unit, np.full(len(y), np.nan)
        self.y[self.seen] = (values - self.polynomial(x)) / self.unit
        self.reach = max(20, 2 * np.ptp(calm - self.polynomial(x)) / self.unit)
        coefficients = np.zeros(len(layout.sds))
        coefficients[steady] = found[layout.order + 1 :] / self.unit
        trend = np.interp(layout.x, x, _running_median(left)) / self.unit
        drifts = np.zeros(layout.order + 1)
        odds = [-4.0, -math.log(len(y))]
        blocks = np.full(len(layout.blocks), -3.0)
        self.start = np.hstack(Unknowns(trend, drifts, coefficients, [0, *drifts], blocks, odds))
        self.period = hidden_period(self.y - layout.columns @ coefficients, layout.places)

    def in_units(self, x: Unknowns) -> ModelDraws:
        """From arrays of shape (row, chain, draw)."""
        layout, unit, count = self.layout, self.unit, len(self.layout.sizes)
        places, orders = layout.places, np.arange(layout.order + 1)
        trend, end, coefficients, scales, blocks, odds = (np.moveaxis(a, 0, -1) for a in x)
        waves, effects = np.split(unit * coefficients, [len(layout.sds) - count], -1)
        effects = effects / layout.sizes
        level = effects @ layout.means  # The trend is where the regressors are zero.
        if len(places.first) < len(layout.x):
            trend = trend[..., places.first]
        trend = unit * trend + self.polynomial(places.numbers) - level[..., None]
        slopes = [self.polynomial.deriv(k)(places.numbers[-1]) for k in orders]
        end = unit * end / places.spacing**orders + slopes - level[..., None] * (orders == 0)
        sds = unit * drift(scales[..., 1:]) / places.spacing ** (orders + 0.5)
        found: ModelDraws = {"trend": (("point",), trend), "end": (("derivative",), end)}
        found["drift"] = ("derivative",), sds
        found["wild_share"] = (), scipy.special.expit(odds[..., 0])
        if not self.noise:
            learned = unit * np.hypot(np.exp(scales[..., 0]), self.floor)
            found["noise"] = (), np.full_like(learned, self.fixed) if self.fixed else learned
        if count:
            found["effects"] = ("regressor",), effects
        if layout.seasons:
            sizes = [
                s.drifting.any() * (s.steady**2).sum() / 2 / places.span for s in layout.seasons
            ]
            found["waves"] = ("wave",), waves
            found["season_drift"] = (
                (),
                unit * self.reach * np.sqrt(np.exp(2 * blocks[..., 1::2]) @ sizes),
            )
        return found


def _running_median(values: np.ndarray) -> np.ndarray:
    return scipy.ndimage.median_filter(values, 5, mode="mirror")


def _roughness(values: np.ndarray) -> float:
    """The sd of Gaussian noise with the same typical second difference."""
    return typical_size(np.diff(values, 2)) / 0.6745 / math.sqrt(6)


def sample_all(models: list[AdaptiveSeries], sign: int, runs: Runs) -> list[Outcome]:
    """One outcome for each series, whose trace has its "changes" too."""
    # Series fill the lanes as well as chains do, and fewer chains need less warm-up.
    options = replace(runs.options, chains=runs.options.chains or (4 if len(models) > 3 else 8))
    outcomes = _in_batches(models, runs, options, len(models) > 1)
    if not sign:
        return outcomes
    again, noises = list[int](), {}
    for i, (model, outcome) in enumerate(zip(models, outcomes, strict=True)):
        if isinstance(outcome, Result):
            misfit, posterior = _project(model, outcome.trace, sign), outcome.trace["posterior"]
            if not model.noise:
                noises[i] = np.hypot(free := np.asarray(posterior["noise"]), misfit)
                posterior["noise"] = xr.DataArray(noises[i], dims=("chain", "draw"))
                if np.median(noises[i]) > _TIGHT * np.median(free) and runs.going_on():
                    model.fixed = float(f"{np.median(noises[i]):.3g}")
                    again.append(i)
    for i, outcome in zip(
        again, _in_batches([models[i] for i in again], runs, options, len(models) > 1), strict=True
    ):
        if isinstance(outcome, Result):
            shape = _project(models[i], outcome.trace, sign).shape
            np.asarray(outcome.trace["posterior/noise"])[:] = np.resize(noises[i], shape)
            outcomes[i] = outcome
    return outcomes


def _project(model: AdaptiveSeries, trace: xr.DataTree, sign: int) -> np.ndarray:
    """Replace each draw by the nearest monotone one, and return their distance at the data."""
    trend, counts = (
        np.asarray(trace["posterior/trend"]),
        np.bincount(model.layout.places.point, model.seen),
    )
    misfit = np.zeros(trend.shape[:2])
    for draw in np.ndindex(*misfit.shape):
        near = scipy.optimize.isotonic_regression(
            trend[draw], weights=counts + 1e-6, increasing=sign > 0
        ).x
        misfit[draw], trend[draw] = np.average((near - trend[draw]) ** 2, weights=counts), near
    np.asarray(trace["posterior/end"])[..., 0] = trend[..., -1]
    changes = trace["changes"].to_dataset()
    trace["changes"] = changes.isel(
        event=(changes["derivative"] > 0) | (sign * changes["size"] > 0)
    )
    return np.sqrt(misfit)


def _in_batches(
    models: list[AdaptiveSeries], runs: Runs, options: Options, stacked: bool
) -> list[Outcome]:
    """A series that fails in a batch is run again by itself."""
    if not models:
        return []
    numbers = models[0].y.size * (1 + len(models[0].layout.sds))
    count = math.ceil(len(models) / min(max(_BATCH_NUMBERS // numbers, 1), _MOST_IN_A_BATCH))
    size = math.ceil(len(models) / count)
    batches = [models[start : start + size] for start in range(0, len(models), size)]
    # The last is filled up, so that it needs no compile of its own.
    jobs = [_job((batch * size)[:size], len(batch), options, stacked) for batch in batches]
    outcomes: list[Outcome] = []
    for batch, job, outcome in zip(batches, jobs, runs.many(jobs), strict=True):
        outcomes += [_one_of(outcome, job, i, model) for i, model in enumerate(batch)]
    again = [i for i, outcome in enumerate(outcomes) if size > 1 and _failed(outcome, options)]
    if again and runs.going_on() and runs.clock.left > 0:
        jobs = [_job([models[i]], 1, options) for i in again]
        for i, job, outcome in zip(again, jobs, runs.many(jobs), strict=True):
            if isinstance(outcome, Result):
                outcomes[i] = _one_of(outcome, job, 0, models[i])
    return outcomes


def _failed(outcome: Outcome, options: Options) -> bool:
    if isinstance(outcome, Exception):
        return True
    return not (options.draws or outcome.trace.attrs["converged"])


def _job(models: list[AdaptiveSeries], wanted: int, options: Options, stacked: bool = True) -> Job:
    layout = models[0].layout
    y, start = (np.column_stack([getattr(m, name) for m in models]) for name in ("y", "start"))
    own = [(m.fixed / m.unit, m.floor, m.reach) for m in models]
    gaps = np.diff(layout.x, prepend=layout.x[0]) / layout.places.spacing
    columns = layout.columns, layout.sds, layout.blocks
    noise, floor, reach = map(np.array, zip(*own, strict=True))
    series = Series(gaps, y, layout.order, columns, noise, floor, reach)
    judged = np.zeros(start.shape, bool)
    parts = series.split(judged[:, :wanted])
    # Each series of a batch is judged whole afterwards, so a few points can say when to stop.
    parts.trend[layout.places.first[:: _SPARSELY if len(models) > 1 else 1]] = True
    parts.coefficients[:] = True
    parts.scales[0] = noise[:wanted] == 0
    options = replace(
        options, sampler=BatchGibbs() if len(models) > 1 else SeriesGibbs(), init=start
    )
    return Job(series, options, Use(stacked=stacked, returned=judged.ravel()))


def _one_of(batch: Outcome, job: Job, number: int, model: AdaptiveSeries) -> Outcome:
    """The run of one series, with a verdict of its own."""
    if not isinstance(batch, Result):
        return batch
    series = cast(Series, job.target)
    x, stats = np.asarray(batch.trace["posterior/x"])[..., number], batch.trace["sample_stats"]
    variables = model.in_units(series.split(np.moveaxis(x, 2, 0)))
    posterior = xr.Dataset({k: (("chain", "draw", *dims), a) for k, (dims, a) in variables.items()})
    layout, attrs = model.layout, batch.trace.attrs | {"sampler": SeriesGibbs.__name__}
    groups = {"posterior": posterior}
    if series.y.shape[1] > 1 and x.shape[1] >= 8:
        names = ["trend", "effects", "waves", *(["noise"] * (not model.fixed))]
        each = (posterior[k].values.reshape(*x.shape[:2], -1) for k in names if k in posterior)
        found = np.vstack(list(map(measure, each)))
        groups["measures"] = xr.Dataset(
            {"trend": (("point", "measure"), found[: len(layout.places.x)])}
        )
        verdict = worst_of(found[:, 0], found[:, 1], job.options.ess or DEFAULT_ESS)
        sound = verdict.converged and not attrs["interrupted"]
        problem = "" if sound else attrs["problem"] or "A series needs a longer run."
        attrs |= {
            "ess": verdict.ess,
            "r_hat": verdict.r_hat,
            "converged": int(sound),
            "problem": problem,
        }
    events = {name: np.zeros(0, int) for name in ("draw_number", "point", "derivative", "size")}
    if "kind" in stats:  # A run that never began has none.
        kind, jump = (
            np.asarray(stats[name]).reshape(-1, *series.y.shape)[..., number]
            for name in ("kind", "jump")
        )
        draw, row = np.nonzero(kind)
        derivative = kind[draw, row] - 1
        size = jump[draw, row] * model.unit / layout.places.spacing**derivative
        events = dict(zip(events, (draw, layout.places.point[row], derivative, size), strict=True))
    groups["changes"] = xr.Dataset({name: ("event", values) for name, values in events.items()})
    trace = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})
    return Result(trace, [] if attrs["converged"] else batch.warnings)
