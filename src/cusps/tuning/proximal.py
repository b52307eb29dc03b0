"""The proximal sampler. Warm-up finds a frame, then eta from the clipping of the estimator."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cusps import checks
from cusps.accuracy.circulation import not_a_gradient
from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.chains.context import Context
from cusps.geometry.frame import DENSE_LIMIT, Frame
from cusps.operators.base import Identity
from cusps.posterior import Posterior
from cusps.samplers.clipped_gradient import check_bound
from cusps.samplers.proximal import ProximalKernel
from cusps.terms.quadratic import Quadratic
from cusps.terms.term import normal_matrix
from cusps.tuning.base import Findings, Sampler, Tuned, Warmup
from cusps.tuning.pilot import run_pilot
from cusps.tuning.start import burn_in, start_as_asked
from cusps.tuning.step_size import StepSize
from cusps.types import Attrs

# In a frame of unit variance. Longer steps would forget tails that are heavier than the frame's.
_LARGEST_ETA = 1.0
_FAR = 16.0  # sds
_SHARE_PER_EXCESS = 6.0  # An estimate that is clipped is so by about bound / 4 or more.
_HEAVY_EXCESS = 0.015  # about 1% of the variance on a kinked target in one dimension


@dataclass(frozen=True)
class Proximal(Sampler):
    """Alternate y ~ N(x, eta I) with x ~ exp(-U(x) - |x - y|^2 / (2 eta)), from gradients alone.

    The second draw clips its estimator at `bound`, and that is the only bias. With `eta` left out,
    warm-up learns a preconditioner and then picks eta so that the mean excess of the estimator over
    `bound` is about `tolerance`. A given `eta` is in units of x squared, with no preconditioner.
    """

    eta: float | None = None
    bound: float = 1.0
    tolerance: float = 0.003

    accuracy = "approximate"
    patience = 1000

    def __post_init__(self) -> None:
        check_bound(self.bound)
        checks.number("tolerance", self.tolerance, below=1)
        if self.eta is not None:
            checks.number("eta", self.eta)

    def tune(self, warmup: Warmup) -> Tuned:
        posterior, fault = warmup.posterior, None
        if self.eta is None:
            pilot = run_pilot(
                replace(warmup, iterations=warmup.iterations and warmup.iterations // 2)
            )
            kernel = ProximalKernel(
                0.1 / math.sqrt(posterior.size), self.bound, np.ones(posterior.size)
            )
            chains = warmup.make_chains(kernel, posterior.energy(pilot.frame, fitted=pilot.fitted))
            chains.restart(pilot.frame.to_z(pilot.x))
            chains.iterations, fault = pilot.iterations, pilot.fault
            if not fault:
                curvature = _tail_curvature(chains)
                chains.kernel = ProximalKernel(kernel.outer_eta, self.bound, curvature)
                _settle_eta(chains, self, warmup.budget())
        else:
            axes, curvature = _known_curvature(posterior)
            kernel = ProximalKernel(float(self.eta), self.bound, curvature)
            chains = start_as_asked(
                warmup, kernel, self.eta, lambda x: posterior.energy(Frame(x, axes))
            )
        if not fault:
            burn_in(chains, warmup)
        findings = Findings({"eta": chains.kernel.outer_eta, "bound": self.bound}, fault)
        before = chains.steps

        def review(draws: Draws, context: Context | None) -> Findings:
            fault = not_a_gradient(chains, draws["position"]) if context else None
            return self._review(draws, chains.steps - before) + Findings(fault=fault)

        return Tuned(chains, findings, review)

    def _review(self, draws: Draws, calls: int) -> Findings:
        share, excess = _clipping(draws)
        attrs: Attrs = {"clipped": share, "excess": excess, "gradient_calls": calls}
        if excess <= max(_HEAVY_EXCESS, 3 * self.tolerance):
            return Findings(attrs)
        advice = "Use a smaller eta, or leave it out" if self.eta else "Lower `tolerance`"
        return Findings(
            attrs,
            bias=f"{share:.1%} of the estimates were clipped, with a mean excess of {excess:.2g} "
            f"over the bound, which may bias the draws by a percent or more. {advice}",
        )


def _clipping(draws: Draws) -> tuple[float, float]:
    """The share of estimates that were clipped, and their mean excess over the bound."""
    estimates = max(draws["gradient_calls"].sum(), 1)
    return float(draws["clipped"].sum() / estimates), float(draws["excess"].sum() / estimates)


def _settle_eta(chains: Chains[ProximalKernel], sampler: Proximal, budget: float) -> None:
    """Clipping is rare at the goal, so each round is long enough to see it about a dozen times."""
    draws = min(1 / sampler.tolerance, 1e5) / max(1, math.exp(sampler.bound - 1))
    eta = StepSize(
        chains.kernel.outer_eta, 0.35, patience=4, near=math.log(3), largest=_LARGEST_ETA
    )
    for _ in range(60):
        iterations = math.ceil(max(draws, 64) * (1 + eta.settled / 2) / chains.count)
        if eta.settled == 8 or chains.iterations + iterations > budget:
            break
        share, excess = _clipping(chains.advance(iterations))
        load = max(excess, share * sampler.bound / _SHARE_PER_EXCESS) / sampler.tolerance
        eta.update(-math.log(np.clip(load, 0.1, 700)))  # at most tenfold in a round
        chains.kernel = ProximalKernel(eta.value, sampler.bound, chains.kernel.curvature[:, 0])
        chains.restart(chains.position)


def _tail_curvature(chains: Chains) -> np.ndarray:
    """The frame's parabola, flattened where the target's tails are far heavier. A steeper one would
    draw proposals in from the tails, and clipping would keep the test from undoing that."""
    z = _FAR * chains.context.random.choice([-1.0, 1.0], chains.position.shape)
    secants = np.nan_to_num(chains.evaluate(z)[1] / z, nan=1, posinf=1, neginf=0)
    return np.clip(2 * secants.mean(0), 0, 1)


def _known_curvature(posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal axes in which the quadratic terms are diagonal, and that diagonal."""
    quadratics = [] if posterior.hyper else posterior.having(Quadratic)
    plain = [term.weight for term in quadratics if isinstance(term.operator, Identity)]
    if len(plain) == len(quadratics) or posterior.size > DENSE_LIMIT:
        return np.ones(posterior.size), sum(plain, np.zeros(posterior.size))
    curvature, axes = np.linalg.eigh(normal_matrix(quadratics, posterior.size))
    return axes, np.maximum(curvature, 0)
