"""Turn collected draws into a DataTree in ArviZ's schema, and a verdict into words."""

import math
import warnings
from importlib.metadata import version
from typing import TYPE_CHECKING, NamedTuple

from cusps.errors import BiasWarning, ConvergenceWarning, CuspsWarning
from cusps.run.checkpoint import Checkpoint
from cusps.run.collect import INTERRUPTED
from cusps.run.diagnostics import R_HAT_LIMIT, Verdict
from cusps.run.judge import Judge, spaced
from cusps.run.kept import KeptDraws
from cusps.run.streamed import STATISTICS
from cusps.tuning.base import Findings
from cusps.types import Attrs

if TYPE_CHECKING:
    import xarray


class Result(NamedTuple):
    trace: xarray.DataTree
    warnings: list[CuspsWarning]

    def warned(self, stacklevel: int) -> xarray.DataTree:
        """The trace, after its warnings have gone out."""
        for warning in self.warnings:
            warnings.warn(warning, stacklevel=stacklevel + 1)
        return self.trace


def of_verdict(verdict: Verdict, kept: KeptDraws, stopped_by: str | None = None) -> Findings:
    attrs: Attrs = {"ess": verdict.ess, "r_hat": verdict.r_hat, "thin": kept.thin}
    attrs["interrupted"] = int(stopped_by == INTERRUPTED)
    return Findings(attrs, _complaint(verdict, kept.done, stopped_by))


def _complaint(verdict: Verdict, draws: int, stopped_by: str | None) -> str | None:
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


def make_result(findings: Findings, judge: Judge, checkpoint: Checkpoint | None) -> Result:
    import xarray

    kept, variables, fault = judge.kept, judge.variables, findings.fault
    problem = f"{fault[0].upper()}{fault[1:]}." if fault else ""
    attrs = findings.attrs | {"converged": int(not fault), "problem": problem}
    stats = {name: rows[:, spaced(len(kept), judge.length)] for name, rows in kept.draws.items()}
    posterior = variables.posterior(stats.pop("position"))
    groups = {"posterior": posterior, "sample_stats": variables.statistics(stats, posterior)}
    if checkpoint and checkpoint.plan.spill and checkpoint.state_saved:
        path = checkpoint.draws_path
        groups = {"posterior": variables.on_disk(path, checkpoint.spilled(), posterior, kept.done)}
        attrs = attrs | {"thin": 1, "file": str(path)}
    if (kept.shown or not variables.mapped) and (table := kept.summary()) is not None:
        groups["summary"] = variables.summary(table, {"statistic": list(STATISTICS)})
        if judge.run.use.derived:
            more = table[:, kept.draws["position"].shape[2] :]
            groups["summary"]["derived"] = ("statistic", "number"), more
    groups |= variables.data()
    for group in groups.values():
        group.attrs = {"inference_library": "cusps", "inference_library_version": version("cusps")}
    texts = [
        (ConvergenceWarning, fault and f"Not converged: {fault}."),
        (ConvergenceWarning, findings.note),
        (BiasWarning, findings.bias and f"Biased: {findings.bias}."),
    ]
    trace = xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs), **groups})
    return Result(trace, [kind(text) for kind, text in texts if text])
