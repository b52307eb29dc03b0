"""What a tuner is given, and what it hands to the driver."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cusps import checks
from cusps.chains.chains import Chains
from cusps.chains.group import Draws
from cusps.chains.workers import Workers
from cusps.targets.operators import Shape
from cusps.targets.scaled import Scaled
from cusps.targets.target import Part, Target
from cusps.targets.term import shape_of


@dataclass
class Problem:
    """A checked call of `sample`. `init` has one row, or one a chain; `parts` are bound."""

    parts: list[Part]
    shape: Shape
    init: np.ndarray | None
    inverse_temperature: float
    chains: int
    workers: Workers
    warmup: int | None = None
    draws: int | None = None
    ess: float = 1000.0
    max_seconds: float = math.inf

    @property
    def size(self) -> int:
        """Of a chain's position: x, then the logarithms of the unknown weights."""
        return math.prod(self.shape) + len(self.unknowns)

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
    count = default_chains if chains is None else checks.count("chains", chains)
    shape, starts = shape_of(target, init), None
    if init is not None:
        starts = checks.finite_array("init", init)
        if starts.shape in (shape, ()):
            starts = np.broadcast_to(starts, (1, *shape))
        elif starts.shape[1:] == shape and chains in (None, len(starts)):
            count = len(starts)
        else:
            raise ValueError(
                f"init has shape {starts.shape}, but the terms need {shape}, or {(count, *shape)} "
                "for one start a chain"
            )
        for part in target.parts:
            part.try_at(starts[0, ...])
        starts = starts.reshape(len(starts), -1)
    parts = [part.bind(shape) for part in target.parts]
    if any(part.unknowns for part in target.parts):
        if not target.has_value:
            raise TypeError("unknown weights need the value of every part, not only its gradient")
        parts = [scaled := Scaled(target.parts, parts)]
        starts = None if starts is None else np.pad(starts, [(0, 0), (0, len(scaled.names))])
    return Problem(parts, shape, starts, beta, count, workers)
