"""Turn collected draws into a DataTree in ArviZ's schema, and a verdict into words."""

import math
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from cusps.chains.workers import Workers
from cusps.run.checkpoint import Checkpoint
from cusps.run.diagnostics import R_HAT_LIMIT, Verdict
from cusps.run.kept import Kept
from cusps.run.streamed import STATISTICS
from cusps.run.variables import Variables

if TYPE_CHECKING:
    import xarray


def complaint(
    verdict: Verdict, draws: int, stopped_by: str | None, variables: Variables
) -> str | None:
    """Why the draws should not be trusted and what to do, or None if they can be."""
    if verdict.converged:
        return None
    name = variables.name_of(verdict.coordinate)
    if draws < 8:
        found, advice = "there are too few draws to judge", "Run for longer"
    elif verdict.settling:
        found, advice = "the first draws lie far outside the later ones", "Raise `warmup`"
    elif math.isinf(verdict.r_hat):
        found = f"a chain is stuck: {name} never changes in it"
        advice = "Check the gradient, and that the scale of x is not lost in rounding"
    else:
        low = f"ESS is as low as {verdict.ess:,.0f} (wanted: {verdict.wanted:,.0f})"
        high = f"the R-hat of {name} is {verdict.r_hat:.3f} (wanted: under {R_HAT_LIMIT})"
        failed = {low: not verdict.ess >= verdict.wanted, high: not verdict.r_hat < R_HAT_LIMIT}
        found = " and ".join(filter(failed.get, failed))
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
) -> "xarray.DataTree":
    import xarray

    stats = kept.draws
    posterior = variables.posterior(stats.pop("position"))
    leading = {name: posterior[name].values for name in ("chain", "draw")}
    groups = {"posterior": posterior, "sample_stats": variables.dataset(stats, leading)}
    if checkpoint and checkpoint.plan["spill"]:
        path = checkpoint.archive.path
        path = path.with_name(f"{path.name}.nc")
        groups = {"posterior": variables.on_disk(path, checkpoint.spilled(), posterior, kept.done)}
        attrs = attrs | {"thin": 1, "file": str(path)}
    if not variables.mapped and (table := kept.summary(workers)) is not None:
        groups["summary"] = variables.dataset(
            variables.of_x(table), {"statistic": list(STATISTICS)}
        )
    for group in groups.values():
        group.attrs = {"inference_library": "cusps", "inference_library_version": version("cusps")}
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs), **groups})
