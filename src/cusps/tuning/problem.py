"""What a tuner is given, and what it hands to the driver."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cusps import checks
from cusps.chains.chains import Chains
from cusps.chains.sheet import Draws
from cusps.chains.workers import Workers
from cusps.targets.constraint import Constraint
from cusps.targets.foreign import Foreign, Model
from cusps.targets.losses.quadratic import Quadratic
from cusps.targets.operators import Shape
from cusps.targets.region import Plane, Region, feasible_set
from cusps.targets.scaled import Scaled
from cusps.targets.shape import starts_of
from cusps.targets.target import Part, Target

_UNREACHED_MASS = 1e-3


@dataclass
class Problem:
    """A checked call of `sample`. `init` has one row, or one a chain; `parts` are bound.

    A chain's position is x, or what a `plane` of equalities leaves free of it, and then the
    logarithms of the unknown weights.
    """

    parts: list[Part]
    shape: Shape
    init: np.ndarray | None
    inverse_temperature: float
    chains: int
    workers: Workers
    plane: Plane | None
    region: Region | None
    model: Model | None
    warmup: int | None = None
    draws: int | None = None
    ess: float = 1000.0

    @property
    def size(self) -> int:
        """Of a chain's position."""
        return (self.plane.free.size if self.plane else math.prod(self.shape)) + len(self.unknowns)

    @property
    def unknowns(self) -> tuple[str, ...]:
        return self.parts[0].names if isinstance(self.parts[0], Scaled) else ()

    @property
    def terms(self) -> list[Any]:
        """The bound parts, with any unknown weights set to 1."""
        return self.parts[0].pieces if isinstance(self.parts[0], Scaled) else self.parts

    @cached_property
    def tempered(self) -> list[Part]:
        """The parts of beta U."""
        return [part.tempered(self.inverse_temperature) for part in self.parts]


@dataclass
class Review:
    """What a sampler has to say of its finished run, besides ESS and R-hat."""

    attrs: dict[str, Any]
    fault: str | None = None  # why the run has not converged
    bias: str | None = None  # why its limit is too far from the target
    note: str | None = None  # how it is less than what was asked for, though sound


def more_than_chance(failures: int, tries: float) -> bool:
    """Whether so many failed moves show a region, of some mass, that the chains cannot enter."""
    tolerated = _UNREACHED_MASS * tries
    return failures > tolerated + 3 * math.sqrt(tolerated) + 1


@dataclass
class Tuned:
    """Chains after warm-up, with what the result should record.

    `fault` says why no run of these chains can be trusted, if warm-up found a reason. `review`
    takes the draws and whether the user interrupted them.
    """

    chains: Chains
    attrs: dict[str, Any]
    fault: str | None
    review: Callable[[Draws, bool], Review]
    ess_margin: float = 1.0  # for targets on which the ESS of a short run is apt to flatter


def make_problem(
    target: Target,
    workers: Workers,
    init: Any,
    chains: int | None,
    inverse_temperature: float,
    *,
    default_chains: int = 16,
) -> Problem:
    beta = checks.number("inverse_temperature", inverse_temperature)
    chains = None if chains is None else checks.count("chains", chains)
    model = next((part.read() for part in target.parts if isinstance(part, Foreign)), None)
    if model and (len(target.parts) > 1 or init is not None):
        raise TypeError("a PyMC or NumPyro model takes no init and no other term; put them in it")
    if model:
        target, init = model.part(beta), model.start
    shape, starts = starts_of(target, init, chains)
    count = len(starts) if starts is not None and len(starts) > 1 else chains or default_chains
    given = [part for part in target.parts if not isinstance(part, Constraint)]
    given = given or [Quadratic(weight=0.0)]
    parts = [part.bind(shape) for part in given]
    unknowns = len({prior for part in given for prior, _ in part.unknowns})
    constraints = [part.bind(shape) for part in target.parts if isinstance(part, Constraint)]
    plane, region = feasible_set(constraints, math.prod(shape), unknowns)
    if plane:
        parts = [plane.restrict(part) for part in parts]
        starts = None if starts is None else starts[:, plane.free]
    if unknowns:
        if not target.has_value:
            raise TypeError("unknown weights need the value of every part, not only its gradient")
        parts = [Scaled(given, parts, beta)]
        starts = None if starts is None else np.pad(starts, [(0, 0), (0, unknowns)])
    return Problem(parts, shape, starts, beta, count, workers, plane, region, model)
