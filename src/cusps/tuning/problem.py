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
from cusps.targets.target import Part, Target
from cusps.targets.term import Elementwise

_DEFAULT_CHAINS = 16


@dataclass
class Problem:
    """A checked call of `sample`. `init` has one row, or one a chain; `parts` are bound."""

    parts: list[Part]
    shape: Shape
    init: np.ndarray | None
    inverse_temperature: float
    chains: int
    warmup: int | None
    draws: int | None
    workers: Workers

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def tempered(self) -> list[Part]:
        """The parts of beta U."""
        return [part.replace(weight=part.weight * self.inverse_temperature) for part in self.parts]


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


def shape_and_starts(
    target: Target, init: Any, chains: int | None
) -> tuple[Shape, np.ndarray | None, int]:
    """The shape of x, `init` as rows, and the number of chains."""
    count = _DEFAULT_CHAINS if chains is None else checks.count("chains", chains)
    shape = target.shape
    if init is None:
        if shape is None and not all(isinstance(part, Elementwise) for part in target.parts):
            raise ValueError(
                "the target does not say what shape x has; pass a point, as in init=np.zeros(3)"
            )
        return shape or (), None, count
    start = checks.finite_array("init", init)
    if shape is None:
        shape = start.shape
    if start.shape in (shape, ()):
        return shape, np.broadcast_to(start, shape).reshape(1, -1), count
    if start.shape[1:] == shape and chains in (None, len(start)):
        return shape, start.reshape(len(start), -1), len(start)
    raise ValueError(
        f"init has shape {start.shape}, but the terms need {shape}, or {(count, *shape)} for one "
        "start a chain"
    )
