"""Turn collected draws into a DataTree in ArviZ's schema, and a verdict into words."""

import math
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from cusps.chains.workers import Workers
from cusps.run.checkpoint import Checkpoint
from cusps.run.diagnostics import R_HAT_LIMIT, Verdict
from cusps.run.judge import spaced
from cusps.run.kept import Kept
from cusps.run.streamed import STATISTICS
from cusps.run.variables import Variables

if TYPE_CHECKING:
    import xarray


def complaint(verdict: Verdict, draws: int, stopped_by: str | None) -> str | None:
    """Why the draws should not be trusted and what to do, or None if they can be."""
    if verdict.converged:
        return None
    name = verdict.name
    if draws < 8:
        found, advice = "there are too few draws to judge", "Run for longer"
    elif verdict.settling:
        found, advice = "the first draws lie far outside the later ones", "Raise `warmup`"
    elif verdict.shortfall <= 1:
        found, advice = "there was no time to judge every coordinate", "Raise `max_seconds`"
    elif math.isinf(verdict.r_hat):
        found = f"a chain is stuck: {name} never changes in it"
        advice = "Check the gradient, and that the scale of x is not lost in rounding"
    else:
        low = f"ESS is as low as {verdict.ess:,.0f} (wanted: {verdict.wanted:,.0f})"
        high = f"R-hat is as high as {verdict.r_hat:.3f} (wanted: under {R_HAT_LIMIT})"
        failed = {low: not verdict.ess >= verdict.wanted, high: not verdict.r_hat < R_HAT_LIMIT}
        found = " and ".join(filter(failed.get, failed)) + f", and {name} is the worst"
        if verdict.r_hat > 1.2 and draws >= 256:
            advice = (
                "The chains disagree. Run for longer; if that does not help, the target may have "
                "several modes or be improper"
            )
        elif stopped_by is None:
            advice = "Leave `draws` out to run until convergence, or raise it"
        else:
            advice = "Run for longer with `max_seconds` or `draws`, or ask for a smaller `ess`"
    ended = f" The run ended because {stopped_by}." if stopped_by else ""
    return f"{found}.{ended} {advice}"


def to_datatree(
    kept: Kept,
    variables: Variables,
    attrs: dict[str, Any],
    checkpoint: Checkpoint | None,
    workers: Workers,
    length: int | None,
) -> "xarray.DataTree":
    import xarray

    stats = {name: rows[:, spaced(len(kept), length)] for name, rows in kept.draws.items()}
    posterior = variables.posterior(stats.pop("position"))
    leading = {name: posterior[name].values for name in ("chain", "draw")}
    groups = {"posterior": posterior, "sample_stats": variables.dataset(stats, leading)}
    if checkpoint and checkpoint.plan["spill"] and checkpoint.state_saved:
        path = checkpoint.draws_path
        groups = {"posterior": variables.on_disk(path, checkpoint.spilled(), posterior, kept.done)}
        attrs = attrs | {"thin": 1, "file": str(path)}
    if not variables.mapped and (table := kept.summary(workers)) is not None:
        groups["summary"] = variables.dataset(
            variables.of_x(table), {"statistic": list(STATISTICS)}
        )
    for group in groups.values():
        group.attrs = {"inference_library": "cusps", "inference_library_version": version("cusps")}
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs), **groups})
