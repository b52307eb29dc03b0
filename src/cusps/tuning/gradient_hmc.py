"""HMC from gradients alone. Warm-up is HMC's, and then shortens steps until little is clipped."""

import math
from dataclasses import dataclass

import numpy as np

from cusps import checks
from cusps.accuracy.circulation import not_a_gradient
from cusps.chains.buffer import Draws
from cusps.chains.context import Context
from cusps.posterior import Posterior
from cusps.samplers.gradient_hmc import GradientHamiltonian
from cusps.tuning.base import Findings, Review
from cusps.tuning.hmc import HMC, Softened, review_divergences
from cusps.tuning.trajectory import TrajectoryTuner
from cusps.types import Attrs

_BEARABLE = 8.0  # the mean ceiling, in bounds, up to which nothing is clipped
_LOOKS = 4  # at the clipping, each of a quarter of the paths that it takes to pass
_RESPONSE = 1 / 7  # The excess falls about as the seventh power of the step.
_FALSE_CONSTANT = (
    "the gradient changes faster than its `lipschitz` allows. Raise it, or leave it out"
)


@dataclass(frozen=True)
class GradientHMC(HMC):
    """Hamiltonian Monte Carlo whose test is made from gradients, for targets with no value.

    About `bound` estimates a path stand in for the value. They are clipped at `bound`, and that is
    the only bias. Steps are shortened until the result's `bias`, a share of an sd, is about
    `tolerance` or less. Nothing is clipped if `Potential(lipschitz=...)` makes that affordable.
    """

    bound: float = 1.0
    tolerance: float = 0.003

    accuracy = "approximate"
    needs = ()
    _searches = False
    _boldness = 0.1  # The clipping will call for more steps anyway.

    def __post_init__(self) -> None:
        checks.number("bound", self.bound, below=100)
        checks.number("tolerance", self.tolerance, below=1)

    def suits(self, posterior: Posterior) -> bool:
        return not posterior.written.has_value

    def _kernel(self) -> GradientHamiltonian:
        return GradientHamiltonian(float(self.bound))

    def _settle(self, tuner: TrajectoryTuner, softened: Softened) -> str | None:
        chains = tuner.chains
        draws = tuner.run(3 * tuner.batch)
        if draws and (fault := not_a_gradient(chains, draws["position"], as_x=False)):
            return f"{fault}. If it is roughly one, as a learned score is, ULA can follow it"
        chains.kernel = chains.kernel.replace(rough=False)
        super()._settle(tuner, softened)
        if chains.energy.lipschitz and (draws := tuner.run(8 * tuner.batch)):
            if np.isnan(ceiling := draws["ceiling"].mean()):
                raise ValueError(_FALSE_CONSTANT)
            chains.kernel = chains.kernel.replace(unclipped=bool(ceiling < _BEARABLE * self.bound))
        if chains.energy.valueless and not chains.kernel.unclipped:
            self._shorten_steps(tuner)
        return None

    def _shorten_steps(self, tuner: TrajectoryTuner) -> None:
        """Clipping is rare at the goal, so it takes many paths to pass, and only a few to fail."""
        iterations = math.ceil(min(0.75 / self.tolerance, 1e5) / tuner.chains.count)
        if tuner.chains.kernel.halvings:  # The clipping is then in places that are seldom met.
            iterations *= 4
        looks: list[Draws] = []
        while len(looks) < _LOOKS and (draws := tuner.run(iterations)):
            looks.append({name: draws[name] for name in ("position", "excess")})
            seen = {name: np.hstack([look[name] for look in looks]) for name in looks[0]}
            load = _bias(seen, tuner.correlation) / self.tolerance
            load *= 1 + 1.5 / math.sqrt(np.count_nonzero(seen["excess"]) or 1)  # as it may be luck
            # So few steps can bias heavy tails by clipping that is too rare to be seen here.
            coarse = tuner.chains.kernel.steps < 3 and draws["acceptance_rate"].mean() < 0.98
            if coarse or load * len(looks) > _LOOKS:
                if not tuner.refine(np.clip(load**_RESPONSE, 1.01, 2)):
                    break
                looks = []

    def _review(self, tuner: TrajectoryTuner) -> Review:
        chains, before = tuner.chains, tuner.chains.steps

        def review(draws: Draws, context: Context | None) -> Findings:
            bias, kernel = _bias(draws, tuner.correlation), chains.kernel
            attrs: Attrs = {name: float(draws[name].mean()) for name in ("clipped", "excess")}
            calls = round(draws["gradient_calls"].mean() * (chains.steps - before))
            attrs |= {"gradient_calls": calls, "bound": self.bound, "bias": bias}
            found = review_divergences(draws, kernel.finest_share)
            if kernel.unclipped and np.isnan(draws["ceiling"]).any():
                found += Findings(fault=_FALSE_CONSTANT)
            elif kernel.unclipped or not chains.energy.valueless:
                attrs["accuracy"] = "exact"
            elif bias > 3 * self.tolerance and not kernel.rough:
                found += Findings(
                    bias=f"{attrs['clipped']:.1%} of the estimates were clipped, which may move a "
                    f"mean or an sd by {bias:.1%} of an sd. Lower `tolerance`, or raise `warmup` "
                    "if it was given"
                )
            return Findings(attrs) + found

        return review


def _bias(draws: Draws, correlation: float) -> float:
    """The excess bounds the share of moves that should have been refused. Each shifts a mean by its
    own length, about sqrt(1 - correlation) sds, for 1 / (1 - correlation) iterations. In the tails
    it shifts a variance by more, so it is also weighed by the square of the furthest coordinate.
    """
    x, excess = draws["position"], draws["excess"]
    centre, sd = x[:, :256].mean((0, 1)), x[:, :256].std((0, 1)) + 1e-300
    far = np.array([(np.abs(chain - centre) / sd).max(1) ** 2 for chain in x]) + 1e-300
    worst = max(excess.mean(), np.average(excess, weights=far))
    return float(worst / math.sqrt(max(1 - correlation, 1e-3)))
