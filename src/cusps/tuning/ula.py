"""ULA: its step from a tolerance, its burn-in, and the bias that it reports."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cusps import checks
from cusps.accuracy import bias as coupling
from cusps.accuracy.bias import Bias, measure_bias
from cusps.accuracy.circulation import not_a_gradient
from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.chains.context import Context
from cusps.geometry.frame import Frame
from cusps.samplers.ula import Langevin
from cusps.tuning.base import Findings, Sampler, Tuned, Warmup
from cusps.tuning.pilot import run_pilot
from cusps.tuning.start import burn_in, start_as_asked, start_at
from cusps.tuning.step_size import StepSize
from cusps.types import Attrs

DEFAULT_TOLERANCE = 0.02
_LARGE_BIAS = 0.1  # of the spread, or of a coordinate's sd
_COUPLED_SHARE = 0.12  # of the run's gradients; in time it is more, since its chains are few
_LONGEST_SECONDS = 600.0  # that a tolerance may cost where the user has set no limit
_AIM = 0.8  # of the tolerance, so that noise seldom forces another round
_POINTER = "The default sampler, cusps.sample(target), has no bias and is far faster"


@dataclass(frozen=True)
class ULA(Sampler):
    """x' = x - gamma grad U(x) + sqrt(2 gamma / beta) z, with z standard normal.

    `step_size` is gamma and `sample`'s `inverse_temperature` is beta. There is no preconditioner
    and no Metropolis test, so the draws have a bias that shrinks with the step. The result's `bias`
    estimates it from above, in Wasserstein-2 distance; `bias=False` skips that for a given step.

    In place of a step, `tolerance` bounds that bias as a share of the posterior's spread, the root
    of its summed variances, and each coordinate's as a share of its sd. With neither, it is 0.02.
    """

    step_size: float | None = None
    tolerance: float | None = None
    bias: bool = True

    accuracy = "approximate"

    def __post_init__(self) -> None:
        if self.step_size is not None and self.tolerance is not None:
            raise ValueError("give ULA a step_size or a tolerance, not both")
        if self.step_size is not None:
            checks.number("step_size", self.step_size)
        if self.tolerance is not None:
            checks.number("tolerance", self.tolerance, below=1)

    def tune(self, warmup: Warmup) -> Tuned:
        tuned = self._tuned(warmup)

        def review(draws: Draws, context: Context | None) -> Findings:
            field = not_a_gradient(tuned.chains, draws["position"]) if context else None
            return Findings(bias=field) + tuned.review(draws, context)

        return replace(tuned, review=review)

    def _tuned(self, warmup: Warmup) -> Tuned:
        if self.step_size is None:
            return _from_tolerance(self.tolerance or DEFAULT_TOLERANCE, warmup)
        posterior = warmup.posterior
        kernel = Langevin(self.step_size, posterior.inverse_temperature)
        chains = start_as_asked(
            warmup, kernel, kernel.time, lambda x: posterior.energy(Frame.shifted(x))
        )
        burn_in(chains, warmup)
        tuned = Tuned(chains, Findings({"step_size": kernel.step_size}))
        return replace(tuned, review=partial(_review, chains)) if self.bias else tuned


def _review(chains: Chains[Langevin], draws: Draws, context: Context | None) -> Findings:
    if not context:
        return Findings(bias="by how much is not known, as the run was stopped")
    kernel, (sd, widest) = chains.kernel, _spread(draws["position"])
    relaxation = max(widest / kernel.time, 1)
    share = _COUPLED_SHARE * chains.count * chains.iterations / coupling.COST / coupling.CHAINS
    length = math.ceil(max(share, 300, min(4 * relaxation, 1000)))
    bias = measure_bias(context, kernel, chains.energy, chains.position, length, relaxation)
    spread, relative = np.linalg.norm(sd), (bias.each / sd).max()
    if bias.value <= _LARGE_BIAS * spread and relative <= _LARGE_BIAS:
        return Findings(_attrs(bias, sd))
    return Findings(
        _attrs(bias, sd),
        bias=f"with step_size={kernel.step_size:g}, ULA may be {bias.value:.2g} from the target in "
        f"Wasserstein distance, where the draws' spread is {spread:.2g}, and one coordinate "
        f"{relative:.0%} of its sd. Use a smaller step, ULA(tolerance=...), or the exact default "
        "sampler",
    )


def _from_tolerance(tolerance: float, warmup: Warmup) -> Tuned:
    """Guess the step from a Gaussian near the target, then measure its bias and correct it."""
    posterior, beta = warmup.posterior, warmup.posterior.inverse_temperature
    pilot = run_pilot(replace(warmup, iterations=None))
    if pilot.fault:
        raise ValueError(f"no step meets a tolerance here: {pilot.fault}")
    frame = pilot.frame
    variances = frame.variances()
    # This spread is the frame's, which is narrower than the target's and so errs on the safe side.
    allowed = tolerance * math.sqrt(variances.sum())
    # On a Gaussian the measure is about 0.52 step sqrt(trace of the precision), for beta = 1.
    # A coordinate's own is the same with its entry of the precision.
    precisions = (np.linalg.inv(frame.factor) ** 2).sum(0) if frame.dense else frame.factor**-2
    stiffest = float((np.sqrt(precisions) / frame.sd).max())
    step = StepSize(beta * min(_AIM * tolerance / 0.52 / stiffest, variances.min() / 2), gain=4 / 3)
    chains = warmup.make_chains(
        Langevin(step.value, beta), posterior.energy(Frame.shifted(frame.centre))
    )
    z = pilot.x - frame.centre
    for _ in range(12):
        kernel, relaxation = Langevin(step.value, beta), variances.max() * beta / step.value
        length = math.ceil(max(coupling.RELAXATION_TIMES * relaxation, 2000))
        chains.kernel = kernel
        chains.restart(z)
        _refuse_if_too_long(chains, warmup, tolerance, relaxation)
        bias = measure_bias(warmup.context, kernel, chains.energy, z, length, relaxation)
        excess = max((bias.value + bias.error) / allowed, (bias.each / frame.sd).max() / tolerance)
        if excess <= 1:
            break
        z = np.resize(bias.position, z.shape)
        step.update(math.log(max(_AIM / excess, 0.1)))  # The bias is of order 3/4 or more.
    else:
        raise ValueError(f"ULA's bias does not fall to tolerance={tolerance:g}. {_POINTER}")

    chains.iterations = 0
    start_at(chains, pilot.x if posterior.starts is None else posterior.starts)
    chains.limit_flight(kernel.time)
    if warmup.iterations is None:
        # Long enough for the distance at the start to shrink to a tenth of what is allowed.
        distance = math.sqrt((chains.position**2).sum(1).max() + variances.sum())
        chains.skip(math.ceil(relaxation * math.log(max(10 * distance / allowed, 10))))
    burn_in(chains, warmup)
    attrs: Attrs = {"step_size": kernel.step_size, "tolerance": tolerance}
    return Tuned(chains, Findings(attrs | _attrs(bias, frame.sd)))


def _refuse_if_too_long(
    chains: Chains[Langevin], warmup: Warmup, tolerance: float, relaxation: float
) -> None:
    """Time a few steps, and scale that by the iterations that tuning, burn-in and sampling need."""
    tuning = coupling.RELAXATION_TIMES * coupling.COST * coupling.CHAINS / chains.count
    sampling = warmup.draws or 2 * relaxation * max(warmup.ess / chains.count, 150)
    iterations = (tuning + 30) * relaxation + sampling
    chains.skip(1)
    # A fixed number of steps, so that the noise used later does not depend on the clock.
    trial, began = 200 if iterations < 1e5 else 2000, time.monotonic()
    chains.skip(trial)
    seconds = (time.monotonic() - began) * iterations / trial
    limit, step_size = warmup.context.clock.seconds, chains.kernel.step_size
    if seconds > (limit := _LONGEST_SECONDS if math.isinf(limit) else limit):
        duration = f"{seconds / 3600:,.1f} hours" if seconds > 7200 else f"{seconds:,.0f} seconds"
        raise ValueError(
            f"tolerance={tolerance:g} needs a step of about {step_size:.2g} and {iterations:.1e} "
            f"iterations a chain, roughly {duration}, which is over max_seconds="
            f"{limit:g}. {_POINTER}; or loosen the tolerance"
        )


def _spread(x: np.ndarray) -> tuple[np.ndarray, float]:
    """The sd of each coordinate, and the largest variance in any direction."""
    rows = x[:32, :: max(x.shape[1] // 32, 1)].reshape(-1, x.shape[2])
    rows = (rows - rows.mean(0)) / math.sqrt(len(rows))
    return np.linalg.norm(rows, axis=0) + 1e-300, float(np.linalg.norm(rows, 2) ** 2)


def _attrs(bias: Bias, sd: np.ndarray) -> Attrs:
    relative = float((bias.each / sd).max())
    return {"bias": bias.value, "bias_error": bias.error, "relative_bias": relative}
