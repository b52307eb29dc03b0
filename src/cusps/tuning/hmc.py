"""HMC and MALA. Warm-up finds a frame, then the step size, then the length of a trajectory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

from cusps.chains.buffer import Draws
from cusps.geometry.energy import Energy
from cusps.geometry.gaussian_fit import aligned
from cusps.posterior import Posterior
from cusps.samplers.hmc import Hamiltonian
from cusps.terms.piecewise import PiecewiseLinear
from cusps.tuning.base import (
    Findings,
    Need,
    Review,
    Sampler,
    Tuned,
    Warmup,
    more_than_chance,
    potential_value,
)
from cusps.tuning.learned_frame import first_frame, learn_frame
from cusps.tuning.modes import Search, in_conflict, worth_searching
from cusps.tuning.start import burn_in, start_spread
from cusps.tuning.trajectory import QUARTER_TURN, TrajectoryTuner
from cusps.types import Attrs, numbers_in

_BUDGET = 3000  # iterations of 16 chains, when the user sets no warm-up
_SOFTNESS = 0.75  # in steps: a kick that straddles a kink then feels both sides in proportion
_CHEAP = 20_000  # Under this many numbers in the energy, a second step is almost free.
Softened = Callable[..., Energy] | None  # gives the energy with softer kinks, if it has any


@dataclass(frozen=True)
class HMC(Sampler):
    """Metropolis-corrected Hamiltonian Monte Carlo. It tunes itself, and is exact on kinks."""

    accuracy: ClassVar[Literal["exact", "approximate"]] = "exact"
    needs: ClassVar[tuple[Need, ...]] = (potential_value,)
    patience = 100
    _softens: ClassVar[bool] = True
    _searches: ClassVar[bool] = True
    _boldness: ClassVar[float] = 0.0  # is taken off the acceptance rates that tuning aims at

    def suits(self, posterior: Posterior) -> bool:
        return True

    def tune(self, warmup: Warmup) -> Tuned:
        posterior, fit = warmup.posterior, warmup.gaussian_fit()
        if fit and in_conflict(posterior, fit):
            fit = None
        if fit and not (posterior.region or posterior.hyper):
            fit = aligned(fit, posterior.parts)
        frame, start = fit or first_frame(posterior), fit
        if posterior.region:  # The fit knows nothing of the walls, so it is only a first frame.
            frame = start = posterior.region.first_frame(frame)
            fit = None
        # A frame is learned from the true subgradient, but a trace of softness saves a compile.
        softness = self._softens * (_SOFTNESS * posterior.size**-0.25 if fit else 1e-12)
        energy = partial(posterior.energy, fitted=fit is not None, softness=softness)
        wanted = self._searches and worth_searching(warmup, fitted=fit is not None)
        search = Search(warmup) if wanted else None
        chains = warmup.make_chains(self._kernel(), energy(frame))
        tuner, fault = TrajectoryTuner(chains, warmup.budget(_BUDGET)), None
        learn = partial(learn_frame, chains, energy, tuner.explore, tuner.budget * 3 // 4)
        if search:
            fault = search.explore(chains, energy, learn)
        else:
            start_spread(chains, posterior, start)
            fault = None if fit else learn()
        softened = energy if posterior.having(PiecewiseLinear) else None
        if search and search.hops:
            chains, softened = search.hopping_chains(chains.iterations), None
            tuner = TrajectoryTuner(chains, tuner.budget)
        fault = fault or self._settle(tuner, softened)
        if warmup.iterations is not None:
            burn_in(chains, warmup)
        kernel = chains.kernel
        attrs: Attrs = {"step_size": kernel.step_size, "leapfrog_steps": kernel.steps}
        findings = Findings(attrs | {"step_halvings": kernel.halvings}, fault)
        review = search.before(self._review(tuner)) if search else self._review(tuner)
        # Until chains have met the narrow regions, nothing in their draws shows that any exist.
        margin = 4.0 if kernel.halvings else 1.0
        return Tuned(chains, findings, review, margin)

    def _kernel(self) -> Hamiltonian:
        return Hamiltonian(1.0, 1, 1.0)

    def _review(self, tuner: TrajectoryTuner) -> Review:
        return lambda draws, _: review_divergences(draws, tuner.chains.kernel.finest_share)

    def _settle(self, tuner: TrajectoryTuner, softened: Softened) -> str | None:
        """Returns a fault, if it finds one."""
        chains = tuner.chains
        tuner.settle_step_size(0.7 - self._boldness, rounds=3)
        # Where one step will not do, surer trajectories repay their extra steps.
        several = tuner.step_size < QUARTER_TURN / 1.2
        goal = 0.7 if not several else 0.85 if softened else 0.8  # A sharp kink makes it dearer.
        if softened:
            softness = _SOFTNESS * min((0.8 if several else 1.3) * tuner.step_size, QUARTER_TURN)
            chains.reframe(softened(chains.frame, softness=softness), chains.position)
        tuner.settle_step_size(goal - self._boldness, rounds=8)
        cheap = numbers_in(chains.energy) < _CHEAP
        tuner.settle_length(least_steps=2 if cheap else 1)
        return None


@dataclass(frozen=True)
class MALA(HMC):
    """The Metropolis-adjusted Langevin algorithm: one preconditioned leapfrog step a draw."""

    patience = 1000
    _searches = False
    _softens = False  # It is defined by the true subgradient.

    def _settle(self, tuner: TrajectoryTuner, softened: Softened) -> str | None:
        tuner.settle_one_step()
        return None


def review_divergences(draws: Draws, finest_share: float = 1.0) -> Findings:
    count, finest = int(draws["diverging"].sum()), draws["diverging"].size * finest_share
    if not more_than_chance(count, finest):
        return Findings({"divergences": count})
    return Findings(
        {"divergences": count},
        fault=f"{count:,} trajectories diverged, so the target has a region that the draws may "
        "miss: one too narrow for the step size, or one where the gradient is NaN though the value "
        "is not. Reparametrise it, for instance to a non-centred form, or mend the gradient",
    )
