"""Turn collected draws into a DataTree in ArviZ's schema, and a verdict into words."""

import math
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from cusps.run.collect import Collection
from cusps.run.diagnostics import R_HAT_LIMIT, Verdict
from cusps.tuning.problem import Problem

if TYPE_CHECKING:
    import xarray


def complaint(collection: Collection, verdict: Verdict, problem: Problem) -> str | None:
    """Why the draws should not be trusted and what to do, or None if they can be."""
    if verdict.converged:
        return None
    if (past_x := verdict.coordinate - math.prod(problem.shape)) >= 0:
        name = problem.unknowns[past_x]
    else:
        index = ", ".join(map(str, np.unravel_index(verdict.coordinate, problem.shape)))
        name = f"x[{index}]" if index else "x"
    if len(collection) < 8:
        found, advice = "there are too few draws to judge", "Run for longer"
    elif verdict.settling:
        found, advice = "the first draws lie far outside the later ones", "Raise `warmup`"
    elif math.isinf(verdict.r_hat):
        found = f"a chain is stuck: {name} never changes in it"
        advice = "Check the gradient, and that the scale of x is not lost in rounding"
    else:
        found = (
            f"ESS is as low as {verdict.ess:,.0f} (wanted: {verdict.wanted:,.0f}) and the R-hat "
            f"of {name} is {verdict.r_hat:.3f} (wanted: under {R_HAT_LIMIT})"
        )
        if verdict.r_hat > 1.2 and len(collection) >= 256:
            advice = (
                "The chains disagree. Run for longer; if that does not help, the target may have "
                "several modes or be improper"
            )
        elif collection.stopped_by is None:
            advice = "Leave `draws` out to run until convergence, or raise it"
        else:
            advice = "Run for longer with `max_seconds` or `draws`, or ask for a smaller `ess`"
    ended = f" The run ended because {collection.stopped_by}." if collection.stopped_by else ""
    return f"{found}.{ended} {advice}"


def to_datatree(
    collection: Collection, problem: Problem, attrs: dict[str, Any]
) -> "xarray.DataTree":
    import xarray

    stats = dict(collection.draws)
    shape = problem.shape
    x, logs = np.split(stats.pop("position"), [math.prod(shape)], axis=2)
    coords = {"chain": np.arange(len(x)), "draw": np.arange(x.shape[1])}
    axes = {f"x_dim_{axis}": np.arange(length) for axis, length in enumerate(shape)}
    library = {"inference_library": "cusps", "inference_library_version": version("cusps")}
    posterior = {"x": ((*coords, *axes), x.reshape(x.shape[:2] + shape))}
    for index, name in enumerate(problem.unknowns):
        posterior[name] = (tuple(coords), np.exp(logs[..., index]))
    sample_stats = {name: (tuple(coords), rows) for name, rows in stats.items()}
    return xarray.DataTree.from_dict(
        {
            "/": xarray.Dataset(attrs=attrs),
            "posterior": xarray.Dataset(posterior, coords | axes, library),
            "sample_stats": xarray.Dataset(sample_stats, coords, library),
        }
    )
