"""Go on with the runs in a quantile regression's checkpoint of format 1.

Their working posterior had a sampled rate, and a pilot run for clusters. Its draws are kept and
extended as they are, and then calibrated like any others.
"""

import numpy as np
import xarray as xr
from scipy import sparse

from cusps import terms
from cusps.data.design import Design
from cusps.models.quantile.calibration import Quantile
from cusps.models.runs import Job, Runs, unpack
from cusps.models.standard import StandardUnits
from cusps.run.options import Use
from cusps.terms.target import Target
from cusps.terms.unknown import unknown


def resume(
    runs: Runs, design: Design, standard: StandardUnits, quantiles: list[Quantile], penalty: float
) -> tuple[list[xr.DataTree], list[float]]:
    """The runs, with x as the shift from the centre in `standard`'s units, and the Laplace
    "scale"; and the working rates."""
    table, ones = design.table, np.ones(len(design.X))
    weights = np.asarray(table.get("(weights)", ones) * table.get("(counts)", ones), float)
    old = StandardUnits(design, weights)
    y = old.measure(design.y, weights)

    def target(tau: float, effect: float) -> Target:
        rate, own = unknown("rate"), weights / effect
        check = terms.Check(old.X, offset=y, weight=(rate * own).counting(own.sum()), tau=tau)
        prior = terms.L1(weight=rate * (penalty / effect * ~design.intercept))
        return check + prior if penalty else check

    def design_effect(tau: float) -> float:
        (pilot,) = runs.pilots([Job(target(tau, 1.0), runs.options)])
        slopes = weights * (tau - (y < old.X @ np.mean(np.asarray(pilot["posterior/x"]), (0, 1))))
        sums = sparse.csr_array((slopes, (table["(clusters)"], np.arange(len(y))))) @ old.X
        count = table["(clusters)"][weights > 0].nunique()
        independent = tau * (1 - tau) * (old.X.T * weights) @ old.X
        ratio = np.linalg.pinv(independent, hermitian=True) @ (sums.T @ sums * count / (count - 1))
        return max(float(np.trace(ratio)) / len(ratio), 1.0)

    effects = [design_effect(q.tau) if "(clusters)" in table else 1.0 for q in quantiles]
    use = Use(stacked=len(quantiles) > 1)
    jobs = [Job(target(q.tau, effects[i]), runs.options, use) for i, q in enumerate(quantiles)]
    traces, rates = list(map(unpack, runs.many(jobs))), []
    for trace, quantile, effect in zip(traces, quantiles, effects, strict=True):
        rate = float(trace["posterior/rate"].mean()) / old.scale / effect
        rates.append(rate * weights.sum() / quantile.loss.weights.sum())
        trace["posterior/scale"] = old.scale / trace["posterior/rate"]
        x = np.asarray(trace["posterior/x"])
        x[:] = standard.from_original(old.original(x)) - quantile.centre
    return traces, rates
