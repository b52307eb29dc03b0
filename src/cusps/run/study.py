"""`cusps.convergence_study`: ULA's error against the step, as its theorems define it."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cusps import checks
from cusps.accuracy.guarantee import Guarantee, guarantee
from cusps.chains.chains import Chains
from cusps.chains.workers import open_workers
from cusps.run.collect import room_for_draws
from cusps.run.progress import Progress
from cusps.samplers.coupled import Coupled
from cusps.samplers.ula import ULA, Langevin
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.targets.target import Target, as_target
from cusps.targets.term import Term
from cusps.tuning.choice import check_fit
from cusps.tuning.pilot import run_pilot
from cusps.tuning.problem import make_problem
from cusps.tuning.start import start_at

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REFERENCE = 32  # The diffusion is stood in for by ULA at this fraction of each step.
_TIMES = 40
_RESAMPLES = 400
_MOST_GRADIENTS = 1e11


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
    init: Any = None,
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
    target = as_target(target)
    if any(part.unknowns for part in target.parts):
        raise ValueError("a study needs known weights")
    check_fit(target, ULA())
    powers = np.unique(checks.finite_array("p", p))
    if powers[0] < 1:
        raise ValueError(f"p must be at least 1, not {powers[0]:g}")
    steps = None if step_sizes is None else np.unique(checks.finite_array("step_sizes", step_sizes))
    if steps is not None and (steps.size < 2 or steps[0] <= 0):
        raise ValueError("step_sizes must hold at least two different positive steps")
    time = None if time is None else checks.number("time", time)

    with open_workers(seed) as workers, closing(Progress(progress)) as bar:
        problem = make_problem(
            target, workers, init, chains, inverse_temperature, default_chains=256
        )
        if problem.chains < 8:
            raise ValueError("a study needs at least 8 chains for its intervals")
        room_for_draws(problem.chains, 2 * problem.size, 2 * _TIMES)
        beta, starts = problem.inverse_temperature, problem.init
        if steps is None or time is None or starts is None:
            pilot = run_pilot(problem)
            if pilot.fault:
                raise ValueError(f"pass step_sizes, time and init: {pilot.fault}")
            times = beta * pilot.frame.variances()
            starts = pilot.x if starts is None else starts
            steps = times.min() / 10 / 2.0 ** np.arange(4, -1, -1) if steps is None else steps
            time = time or min(max(5 * times.max(), 20 * steps[-1]), 1000 * steps[-1])
        if time < steps[-1]:
            raise ValueError(f"time={time:g} is shorter than the largest step, {steps[-1]:g}")
        iterations = (time / steps).sum()
        if (gradients := iterations * _REFERENCE * problem.chains) > _MOST_GRADIENTS:
            raise ValueError(
                f"this study takes {gradients:.0e} gradients, over the limit of "
                f"{_MOST_GRADIENTS:.0e}. Use larger steps or a shorter time"
            )
        workers.on_advance = bar.advance
        bar.phase("coupling", round(iterations))
        energy = Energy(problem.parts, Frame(starts.mean(0), np.ones(problem.size)))
        kinked = _kinked(problem.parts, problem.size)
        runs = {}
        for step in steps[::-1]:
            kernel = Coupled(Langevin(step, beta), (_REFERENCE,), kinked)
            runs[step] = _couple(Chains(workers, kernel, energy, problem.chains), starts, time)
        table, orders, curves = _summarise(runs, powers, workers.random)
    return Study(
        table,
        orders,
        curves,
        guarantee(target, init=starts[0].reshape(problem.shape) if init is None else init),
    )


@dataclass
class _Run:
    times: np.ndarray
    gaps: np.ndarray  # (chain, time)
    across: np.ndarray | None  # (chain,)


def _kinked(parts: Sequence[Any], size: int) -> list[Term]:
    """The terms with a surface to cross; none if some function may hide another."""
    if not all(isinstance(part, Term) for part in parts):
        return []
    return [term for term in parts if term.kink_set(size) not in (None, "tips")]


def _couple(chains: Chains, starts: np.ndarray, time: float) -> _Run:
    coarse = chains.kernel.coarse
    start_at(chains, starts)
    chains.limit_flight(coarse.step_size, 2 * coarse.step_size / coarse.inverse_temperature)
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
