"""ULA's step from a tolerance, its burn-in, and the bias that it reports."""

import math
import time
from typing import Any

import numpy as np

from cusps.accuracy import bias as coupling
from cusps.accuracy.bias import Bias, measure_bias
from cusps.chains.chains import Chains
from cusps.chains.sheet import Draws
from cusps.samplers.ula import ULA, Langevin
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.tuning.burn_in import burn_in
from cusps.tuning.pilot import run_pilot
from cusps.tuning.problem import Problem, Review, Tuned
from cusps.tuning.start import start_as_asked, start_at

DEFAULT_TOLERANCE = 0.02
_LARGE_BIAS = 0.1  # of the spread, or of a coordinate's sd
_COUPLED_SHARE = 0.12  # of the run's gradients; in time it is more, since its chains are few
_LONGEST_SECONDS = 600.0  # that a tolerance may cost where the user has set no limit
_AIM = 0.8  # of the tolerance, so that noise seldom forces another round


def tune_ula(sampler: ULA, problem: Problem) -> Tuned:
    if sampler.step_size is None:
        return _from_tolerance(sampler.tolerance or DEFAULT_TOLERANCE, problem)
    kernel = Langevin(sampler.step_size, problem.inverse_temperature)
    chains = start_as_asked(problem, lambda centre: _chains(problem, kernel, centre))
    chains.limit_flight(kernel.step_size, 2 * kernel.step_size / kernel.inverse_temperature)
    burn_in(chains, problem)

    def review(draws: Draws, interrupted: bool) -> Review:
        if not sampler.bias:
            return Review({})
        if interrupted:
            return Review({}, bias="by how much is not known, as the run was stopped")
        sd, widest = _spread(draws["position"])
        relaxation = max(widest * kernel.inverse_temperature / kernel.step_size, 1)
        share = _COUPLED_SHARE * chains.count * chains.iterations / coupling.COST / coupling.CHAINS
        length = math.ceil(max(share, 300, min(4 * relaxation, 1000)))
        energy = chains.energy
        bias = measure_bias(problem.workers, kernel, energy, chains.position, length, relaxation)
        attrs, spread = _attrs(bias, sd), np.linalg.norm(sd)
        if bias.value <= _LARGE_BIAS * spread and attrs["relative_bias"] <= _LARGE_BIAS:
            return Review(attrs)
        return Review(
            attrs,
            bias=f"with step_size={kernel.step_size:g}, ULA may be {bias.value:.2g} from the "
            f"target in Wasserstein distance, where the draws' spread is {spread:.2g}, and one "
            f"coordinate {attrs['relative_bias']:.0%} of its sd. Use a smaller step, "
            "ULA(tolerance=...), or the exact default sampler",
        )

    return Tuned(chains, {"step_size": kernel.step_size}, None, review)


def _from_tolerance(tolerance: float, problem: Problem) -> Tuned:
    """Guess the step from a Gaussian near the target, then measure its bias and correct it."""
    pilot, beta = run_pilot(problem), problem.inverse_temperature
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
    step_size = beta * min(_AIM * tolerance / 0.52 / stiffest, variances.min() / 2)
    chains = _chains(problem, Langevin(step_size, beta), frame.centre)
    z = pilot.x - frame.centre
    for _ in range(12):
        kernel, relaxation = Langevin(step_size, beta), variances.max() * beta / step_size
        length = math.ceil(max(coupling.RELAXATION_TIMES * relaxation, 2000))
        _refuse_if_too_long(chains, z, problem, tolerance, step_size, relaxation)
        bias = measure_bias(problem.workers, kernel, chains.energy, z, length, relaxation)
        excess = max((bias.value + bias.error) / allowed, (bias.each / frame.sd).max() / tolerance)
        if excess <= 1:
            break
        z = np.resize(bias.position, z.shape)
        step_size *= max(_AIM / excess, 0.1) ** (4 / 3)
    else:
        raise ValueError(f"ULA's bias does not fall to tolerance={tolerance:g}. {_POINTER}")

    chains.kernel, chains.iterations = kernel, 0
    start_at(chains, pilot.x if problem.init is None else problem.init)
    chains.limit_flight(step_size, 2 * step_size / beta)
    if problem.warmup is None:
        # Long enough for the distance at the start to shrink to a tenth of what is allowed.
        distance = math.sqrt((chains.position**2).sum(1).max() + variances.sum())
        chains.skip(math.ceil(relaxation * math.log(max(10 * distance / allowed, 10))))
    burn_in(chains, problem)
    attrs = {"step_size": kernel.step_size, "tolerance": tolerance}
    return Tuned(chains, attrs, None, lambda *_: Review(_attrs(bias, frame.sd)))


_POINTER = "The default sampler, cusps.sample(target), has no bias and is far faster"


def _refuse_if_too_long(
    chains: Chains,
    z: np.ndarray,
    problem: Problem,
    tolerance: float,
    step_size: float,
    relaxation: float,
) -> None:
    """Time a few steps, and scale that by the iterations that tuning, burn-in and sampling need."""
    tuning = coupling.RELAXATION_TIMES * coupling.COST * coupling.CHAINS / chains.count
    sampling = problem.draws or 2 * relaxation * max(problem.ess / chains.count, 150)
    iterations = (tuning + 30) * relaxation + sampling
    chains.kernel = Langevin(step_size, problem.inverse_temperature)
    chains.restart(z)
    chains.skip(1)
    # A fixed number of steps, so that the noise used later does not depend on the clock.
    trial, began = 200 if iterations < 1e5 else 2000, time.monotonic()
    chains.skip(trial)
    seconds = (time.monotonic() - began) * iterations / trial
    limit = problem.workers.clock.seconds
    if seconds > (limit := _LONGEST_SECONDS if math.isinf(limit) else limit):
        duration = f"{seconds / 3600:,.1f} hours" if seconds > 7200 else f"{seconds:,.0f} seconds"
        raise ValueError(
            f"tolerance={tolerance:g} needs a step of about {step_size:.2g} and {iterations:.1e} "
            f"iterations a chain, roughly {duration}, which is over max_seconds="
            f"{limit:g}. {_POINTER}; or loosen the tolerance"
        )


def _chains(problem: Problem, kernel: Langevin, centre: np.ndarray) -> Chains:
    energy = Energy(problem.parts, Frame(centre, np.ones(problem.size)))
    return Chains(problem.workers, kernel, energy, problem.chains)


def _spread(x: np.ndarray) -> tuple[np.ndarray, float]:
    """The sd of each coordinate, and the largest variance in any direction."""
    rows = x[:32, :: max(x.shape[1] // 32, 1)].reshape(-1, x.shape[2])
    rows = (rows - rows.mean(0)) / math.sqrt(len(rows))
    return np.linalg.norm(rows, axis=0) + 1e-300, float(np.linalg.norm(rows, 2) ** 2)


def _attrs(bias: Bias, sd: np.ndarray) -> dict[str, Any]:
    relative = float((bias.each / sd).max())
    return {"bias": bias.value, "bias_error": bias.error, "relative_bias": relative}
