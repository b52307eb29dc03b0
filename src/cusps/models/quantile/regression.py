"""Quantile regression."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from cusps import checks
from cusps.data.columns import Table
from cusps.data.design import Design
from cusps.models.fit import ModelDraws, make_trace
from cusps.models.quantile import format_1
from cusps.models.quantile.calibration import FEW_BEYOND, Quantile, calibrated
from cusps.models.quantile.fit import QuantileFit
from cusps.models.quantile.mixed import Mixed
from cusps.models.quantile.scores import Rows
from cusps.models.runs import Job, ModelOptions, NotRun, Runs, stacked, unpack
from cusps.models.standard import StandardUnits
from cusps.run.options import Use
from cusps.types import Attrs

_MOST_ROUNDS = 4  # Each is at least twice as long, and a third is hardly ever needed.


def quantile_regression(
    formula: str,
    data: Table,
    tau: ArrayLike = 0.5,
    *,
    weights: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    penalty: float = 0.0,
    **options: Unpack[ModelOptions],
) -> QuantileFit:
    """Fit one or several quantiles of the response, with calibrated intervals.

    Args:
        formula: such as "log(wage) ~ education + s(experience) + (1 | firm)".
        tau: a quantile between 0 and 1, or a list of them.
        weights: sampling weights, as a column or its name. Their scale does not matter.
        counts: a column or its name: how many observations each row stands for.
        clusters: a column or its name, whose labels mark rows that are not independent.
        penalty: the weight of an L1 penalty beside the check loss, on columns of unit length. The
            intercept is not penalised.
        options: passed to `sample`, such as `seed` and `ess`.
    """
    runs, penalty = Runs(options), checks.number("penalty", penalty, zero=True)
    taus = np.unique(
        [checks.number("tau", t, below=1) for t in checks.finite_array("tau", tau).flat]
    )
    extra = {"weights": weights, "counts": counts, "clusters": clusters}
    design = Design(formula, data, {name: v for name, v in extra.items() if v is not None})
    standard, rows, y, used = _rows(design, taus, penalty)
    penalties = penalty * ~design.intercept
    attrs: Attrs = {"penalty": penalty, "several": int(np.ndim(tau) > 0)}
    if design.effects:
        with runs:
            trace = Mixed(design, standard, rows, y, used, penalties).fit(runs, taus)
        trace.attrs |= attrs
        return QuantileFit(trace, design)

    with runs:
        quantiles: list[Quantile] = []
        for level in taus:
            if quantiles and not runs.going_on():
                break
            quantiles.append(quantile := Quantile(rows, y, level, penalties))
            if not quantile.tilt(runs.going_on):
                runs.fail(f"There was no time to calibrate tau = {level:g} in full.")
        wanted, traces = runs.options.ess, list[xr.DataTree]()
        for _ in range(_MOST_ROUNDS):
            if old := runs.of_format_1:
                traces, rates = format_1.resume(runs, design, standard, quantiles, penalty)
            else:
                sampled = _sample(runs, quantiles, penalties, wanted)
                if traces and not _all_converged(list(sampled.values()), len(quantiles)):
                    break  # The last round's draws stand.
                quantiles, traces = list(sampled), list(sampled.values())
                rates = [quantile.rate for quantile in quantiles]
            shifts = stacked(traces, "x")
            coefficients = standard.original(calibrated(quantiles, shifts, rates, runs.random))
            found = runs.judge(coefficients[..., ~standard.constant])
            more = _all_converged(traces, len(taus)) and runs.going_on()
            if found.converged or old or runs.options.draws or not more:
                break
            # Calibration mixes the coordinates, and a mixture may move more slowly than any one.
            wanted = round(2 * found.shortfall * min(trace.attrs["ess"] for trace in traces))
    if missing := [f"{t:g}" for t in taus if t not in [q.tau for q in quantiles]]:
        runs.fail(f"The call ended before tau = {', '.join(missing)} could be fitted.")

    plain = shifts + [quantile.centre for quantile in quantiles]
    variables: ModelDraws = {
        "coefficients": (("tau", "term"), coefficients),
        "uncorrected": (("tau", "term"), standard.original(plain)),
        "scale": (("tau",), stacked(traces, "scale")),
    }
    attrs = runs.verdict(traces, returned=found) | attrs | {"joint": 1}
    attrs["remarks"] = "\n".join(filter(None, (_remark(q, design.y[used]) for q in quantiles)))
    trace = make_trace(variables, {"tau": [q.tau for q in quantiles], "term": design.names}, attrs)
    trace["posterior"]["coefficients"].attrs["note"] = "calibrated, and joint across tau"
    trace["posterior"]["uncorrected"].attrs["note"] = "asymmetric Laplace; intervals not calibrated"
    return QuantileFit(trace, design)


def _all_converged(traces: list[xr.DataTree], count: int) -> bool:
    return sum(trace.attrs["converged"] for trace in traces) == count


def _sample(
    runs: Runs, quantiles: list[Quantile], penalties: np.ndarray, ess: float | None
) -> dict[Quantile, xr.DataTree]:
    """Those that there was time for, and their runs with x as the shift from the centre."""
    options, use = replace(runs.options, ess=ess), Use(stacked=True)
    outcomes = runs.many([Job(q.working_posterior(penalties), options, use) for q in quantiles])
    pairs = zip(quantiles, outcomes, strict=True)
    ran = {q: unpack(outcome) for q, outcome in pairs if not isinstance(outcome, NotRun)}
    for quantile, trace in ran.items():
        x = np.asarray(trace["posterior/x"])
        x[:] = quantile.shifts(x)
        # The Laplace scale given the minimiser, which only the log-likelihood uses.
        rates = runs.random.gamma(quantile.rows.counts.sum(), size=x.shape[1::-1]).T
        trace["posterior/scale"] = xr.DataArray(quantile.loss.value / rates, dims=("chain", "draw"))
    return ran


def _rows(
    design: Design, taus: np.ndarray, penalty: float
) -> tuple[StandardUnits, Rows, np.ndarray, np.ndarray]:
    """Those that have any weight, their responses, and which of the table's rows they are."""
    table, clusters = design.table, None
    weights, counts = design.weights, design.amounts("counts")
    used = (weights > 0) & (counts > 0)
    standard, some = StandardUnits(design, weights * counts), slice(None) if used.all() else used
    y = standard.centre(design.y, weights * counts)
    if not penalty:
        design.require_full_rank(some)
    standard.require_noise(y, used)
    standard.name_constants(design)
    if "(clusters)" in table:
        table["(clusters)"] = pd.factorize(table["(clusters)"])[0]  # The labels are not saved.
        clusters = pd.factorize(table["(clusters)"][used])[0]
        if clusters.max() < len(design.names) + 2:
            raise ValueError(
                f"{clusters.max() + 1} clusters are too few to give intervals for "
                f"{len(design.names)} coefficients"
            )
    total = (weights @ counts) ** 2 / (weights**2 @ counts)
    if (beyond := total * min(taus[0], 1 - taus[-1])) < 1 - 1e-9:
        raise ValueError(
            f"the rows count as {total:.4g}, so only {beyond:.2g} of them would lie beyond "
            "the outermost quantile: the data say nothing about it. Choose a tau nearer 0.5"
        )
    return standard, Rows(standard.X[some], counts[some], weights[some], clusters), y[some], used


def _remark(quantile: Quantile, y: np.ndarray) -> str | None:
    where, counts = f"At tau = {quantile.tau:g}", quantile.rows.counts
    if quantile.heap:
        on = quantile.loss.y == 0
        values, index = np.unique(y[on], return_inverse=True)
        shares = np.bincount(index, counts[on]) / counts.sum()
        heap = "responses that lie exactly on one fit"
        if shares.size and shares.max() >= shares.sum() / 2:
            value = values[shares.argmax()]
            share = np.average(y == value, weights=counts)
            heap = f"responses equal to {value:.10g} ({share:.0%} of all)"
        return (
            f"{where} the quantile lies in or beside a heap of {heap}. Its intervals err wide, and "
            "an effect of zero says nothing of the other quantiles."
        )
    if quantile.beyond < FEW_BEYOND:
        few = f"only {quantile.beyond:.2g} independent rows lie beyond the quantile"
        return f"{where} {few}, so its intervals err wide."
    return None
