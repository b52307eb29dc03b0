"""What a sampler is: what it needs, and a warm-up that hands back chains."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.chains.context import Context
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.geometry.gaussian_fit import fit_gaussian
from cusps.posterior import Posterior
from cusps.samplers.base import Kernel
from cusps.terms.target import Part
from cusps.types import Attrs

# What a sampler needs. If it is not met, it gives the words that follow the sampler's name.
Need = Callable[[Posterior], str | None]
UNREACHED_MASS = 1e-3  # Less than this does not move a summary.


@dataclass(frozen=True)
class Warmup:
    """What a sampler is given. `iterations` and `draws` are None unless the user fixed them."""

    posterior: Posterior
    context: Context
    chains: int
    iterations: int | None = None
    draws: int | None = None
    ess: float = 1000.0

    def make_chains[K: Kernel](self, kernel: K, energy: Energy) -> Chains[K]:
        return Chains(self.context, kernel, energy, self.chains)

    def budget(self, default: float = math.inf) -> float:
        """Of iterations a chain. The default is for 16 chains, and fewer need more."""
        return default * math.ceil(16 / self.chains) if self.iterations is None else self.iterations

    def gaussian_fit(self) -> Frame | None:
        own = self.posterior
        return fit_gaussian(own.parts, own.hyper, own.x_size, self.context.clock.allows)


@dataclass(frozen=True)
class Findings:
    """What there is to say of a run."""

    attrs: Attrs = field(default_factory=dict)
    fault: str | None = None  # why it has not converged
    bias: str | None = None  # why its limit is too far from the target
    note: str | None = None  # how it is less than what was asked for, though sound

    def __add__(self, later: Findings) -> Findings:
        texts = self.fault or later.fault, self.bias or later.bias, self.note or later.note
        return Findings(self.attrs | later.attrs, *texts)


Review = Callable[[Draws, Context | None], Findings]


@dataclass(frozen=True)
class Tuned:
    """Chains after warm-up. If its `findings` have a fault, no run of them can be trusted.

    `review` takes the finished draws, and a context for more chains unless the run was stopped.
    """

    chains: Chains
    findings: Findings = field(default_factory=Findings)
    review: Review = lambda draws, context: Findings()
    ess_margin: float = 1.0  # for targets on which the ESS of a short run is apt to flatter


def potential_value(posterior: Posterior) -> str | None:
    if posterior.written.has_value:
        return None
    return (
        "needs the potential's value, but the target has only a gradient. Leave the sampler out, "
        "or use cusps.GradientHMC()"
    )


def no_constraints(posterior: Posterior) -> str | None:
    if not (posterior.plane or posterior.region):
        return None
    return "cannot honour a Constraint. The default sampler can"


def only_bounds(posterior: Posterior) -> str | None:
    others = posterior.plane or (posterior.region and not posterior.region.is_box)
    return "needs constraints that are plain bounds. Use cusps.HMC()" if others else None


def known_weights(posterior: Posterior) -> str | None:
    return "needs every weight to be known" if posterior.hyper else None


def every_part(capability: type[Part], words: str) -> Need:
    def need(posterior: Posterior) -> str | None:
        if not (others := posterior.lacking(capability)):
            return None
        advice = "Leave the sampler out, or use cusps.HMC()"
        return f"needs every part to be {words}, and {others[0].name} is not. {advice}"

    return need


class Sampler(ABC):
    """The settings that a user passes to `sample`, and what the method needs and gives."""

    accuracy: ClassVar[Literal["exact", "approximate"]]
    needs: ClassVar[tuple[Need, ...]] = (no_constraints,)
    # A run without `draws` gives up after this many iterations a chain for each unit of `ess`.
    patience: ClassVar[int] = 10_000

    @abstractmethod
    def tune(self, warmup: Warmup) -> Tuned: ...

    def suits(self, posterior: Posterior) -> bool:
        """Whether it is to be the default, unless one that is earlier in the list is."""
        return False

    def default_chains(self, posterior: Posterior) -> int:
        """On a CPU."""
        return 16

    def unmet(self, posterior: Posterior) -> str | None:
        """The first of its needs that is not met."""
        return next(filter(None, (need(posterior) for need in self.needs)), None)


def more_than_chance(failures: int, tries: float) -> bool:
    """Whether so many failed moves show a region, of some mass, that the chains cannot enter."""
    tolerated = UNREACHED_MASS * tries
    return failures > tolerated + 3 * math.sqrt(tolerated) + 1


def fills_a_core(posterior: Posterior) -> bool:
    """Whether one chain of an image does, so that two chains are enough."""
    return posterior.size > 1024
