"""`cusps.convergence_study`: ULA's error against the step, as its theorems define it."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cusps import checks
from cusps.accuracy.guarantee import Guarantee, guarantee
from cusps.chains.chains import Chains
from cusps.chains.context import Context, random_stream
from cusps.chains.threads import ONE_BLAS_THREAD
from cusps.geometry.frame import Frame
from cusps.posterior import bind
from cusps.run.plan import room_for_draws
from cusps.run.progress import Progress
from cusps.samplers.coupled import CoupledLangevin
from cusps.samplers.ula import Langevin
from cusps.terms.capabilities import Convex, Kinked
from cusps.terms.target import Target
from cusps.tuning.base import Warmup
from cusps.tuning.choice import choose
from cusps.tuning.pilot import run_pilot
from cusps.tuning.start import start_at
from cusps.tuning.ula import ULA
from cusps.types import Point

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REFERENCE = 32  # The diffusion is stood in for by ULA at this fraction of each step.
_TIMES = 40  # at which the errors are measured
_RESAMPLES = 400  # of the chains, which give an order's standard error to 4%
_MOST_GRADIENTS = 1e11  # hours of work


@dataclass(frozen=True, repr=False)
class Study:
    """The outcome of `convergence_study`. Errors are named "L1", "L2" and so on.

    Attributes:
        table: for each step, the supremum over time of each error; and "across", the share of time
            spent across a kink, where the terms know theirs.
        orders: the slope of each of those against the step, on log scales, with a 95% interval.
        curves: the errors by step and time.
        guarantee: what is proved of this target.
    """

    table: pd.DataFrame
    orders: pd.DataFrame
    curves: pd.DataFrame
    guarantee: Guarantee

    def plot(self) -> "Figure":
        """The errors against the step, beside the theorems' slopes, and against time."""
        from cusps.report.study import plot_study

        return plot_study(self.table, self.orders, self.curves)

    def __repr__(self) -> str:
        table = self.table.rename(index="{:.3g}".format).to_string(float_format="{:.3g}".format)
        return f"{table}\n\n{self.orders.round(2).to_string()}\n\n{self.guarantee.reason}"


def convergence_study(
    target: Target,
    step_sizes: Sequence[float] | None = None,
    *,
    p: float | Sequence[float] = 2,
    time: float | None = None,
    init: Point | None = None,
    chains: int | None = None,
    inverse_temperature: float = 1.0,
    seed: int | None = None,
    progress: bool | None = None,
) -> Study:
    """Measure (E |X_t - Y_t|^p)^(1/p) between ULA and the Langevin diffusion under the same noise.

    Args:
        step_sizes: by default five, halving from a tenth of the narrowest posterior variance.
        p: one or several powers of at least 1.
        time: how long the diffusion runs, which is step times iterations. By default five times
            the widest posterior variance, but at most 1,000 of the largest steps.
        init: where both start. By default, spread over the target.
        chains: how many pairs are averaged, 256 by default.
    """
    chains = None if chains is None else checks.count("chains", chains)
    posterior = bind(target, init, chains, inverse_temperature)
    if posterior.hyper:
        raise ValueError("a study needs known weights")
    choose(ULA(), posterior)
    chains = chains or (256 if posterior.own_starts is None else len(posterior.own_starts))
    powers = np.unique(checks.finite_array("p", p))
    if powers[0] < 1:
        raise ValueError(f"p must be at least 1, not {powers[0]:g}")
    steps = None if step_sizes is None else np.unique(checks.finite_array("step_sizes", step_sizes))
    if steps is not None and (steps.size < 2 or steps[0] <= 0):
        raise ValueError("step_sizes must hold at least two different positive steps")
    time = None if time is None else checks.number("time", time)

    with ONE_BLAS_THREAD, closing(Progress(progress)) as bar:
        context = Context(random_stream(seed), progress=bar.advance)
        if chains < 8:
            raise ValueError("a study needs at least 8 chains for its intervals")
        room_for_draws(chains, 2 * posterior.size, 2 * _TIMES)
        beta, starts = posterior.inverse_temperature, posterior.starts
        if steps is None or time is None or starts is None:
            pilot = run_pilot(Warmup(posterior, context, chains))
            if pilot.fault:
                raise ValueError(f"pass step_sizes, time and init: {pilot.fault}")
            times = beta * pilot.frame.variances()
            starts = pilot.x if starts is None else starts
            steps = times.min() / 10 / 2.0 ** np.arange(4, -1, -1) if steps is None else steps
            time = time or min(max(5 * times.max(), 20 * steps[-1]), 1000 * steps[-1])
        if time < steps[-1]:
            raise ValueError(f"time={time:g} is shorter than the largest step, {steps[-1]:g}")
        iterations = (time / steps).sum()
        if (gradients := iterations * _REFERENCE * chains) > _MOST_GRADIENTS:
            raise ValueError(
                f"this study takes {gradients:.0e} gradients, over the limit of "
                f"{_MOST_GRADIENTS:.0e}. Use larger steps or a shorter time"
            )
        bar.phase("coupling", round(iterations))
        energy = posterior.energy(Frame.shifted(starts.mean(0)))
        # The terms with a surface to cross; none if some function may hide another.
        kinked = [] if posterior.lacking(Convex) else posterior.having(Kinked)
        kinked = [term for term in kinked if term.kink_set(posterior.size) not in (None, "tips")]
        runs = {}
        for step in steps[::-1]:
            kernel = CoupledLangevin(Langevin(step, beta), (_REFERENCE,), kinked)
            runs[step] = _couple(Chains(context, kernel, energy, chains), starts, time)
        table, orders, curves = _summarise(runs, powers, context.random)
    if init is None and not posterior.model:
        init = starts[0].reshape(posterior.shape)
    return Study(table, orders, curves, guarantee(target, init=init))


@dataclass
class _Run:
    times: np.ndarray
    gaps: np.ndarray  # (chain, time)
    across: np.ndarray | None  # (chain,)


def _couple(chains: Chains[CoupledLangevin], starts: np.ndarray, time: float) -> _Run:
    coarse = chains.kernel.coarse
    start_at(chains, starts)
    chains.limit_flight(coarse.time)
    thin = max(round(time / coarse.step_size / _TIMES), 1)
    draws = chains.advance(round(time / coarse.step_size / thin) * thin, thin=thin)
    gaps = np.linalg.norm(draws["position"] - draws["finer"][:, :, 0], axis=2)
    times = coarse.step_size * thin * np.arange(1, gaps.shape[1] + 1)
    return _Run(times, gaps, draws["across"].mean(1) if "across" in draws else None)


def _summarise(
    runs: dict[float, _Run], powers: np.ndarray, random: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Row 0 of every statistic weights the chains equally, and the other rows resample them."""
    columns: dict[str, list[np.ndarray]] = {}
    curves = {}
    for step, run in runs.items():
        count = len(run.gaps)
        equal = np.full(count, 1 / count)
        weights = np.vstack([equal, random.multinomial(count, equal, _RESAMPLES) / count])
        scale = run.gaps.max() + 1e-300  # so that a high power neither overflows nor underflows
        errors = {f"L{p:g}": scale * (weights @ (run.gaps / scale) ** p) ** (1 / p) for p in powers}
        curves[step] = pd.DataFrame({name: e[0] for name, e in errors.items()}, index=run.times)
        for name, error in errors.items():
            columns.setdefault(name, []).append(error.max(1))
        if run.across is not None:
            columns.setdefault("across", []).append(weights @ run.across)
    steps = pd.Index(list(runs), name="step_size")
    table = pd.DataFrame({name: np.array(rows)[:, 0] for name, rows in columns.items()}, steps)
    orders = {name: _order(steps.to_numpy(), np.array(rows)) for name, rows in columns.items()}
    return (
        table,
        pd.DataFrame.from_dict(orders, "index", columns=["order", "lower", "upper"]),
        pd.concat(curves, names=["step_size", "time"]),
    )


def _order(steps: np.ndarray, values: np.ndarray) -> tuple[float, float, float]:
    if not values.all():  # A kink that is never crossed has no order.
        return math.nan, math.nan, math.nan
    slopes = np.polyfit(np.log(steps), np.log(values), 1)[0]
    margin = 1.96 * slopes[1:].std()
    return slopes[0], slopes[0] - margin, slopes[0] + margin
