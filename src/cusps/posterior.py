"""A target bound to a shape, a start and a temperature: all that sampling knows of it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cusps import checks
from cusps.bridges.foreign import Foreign, ForeignModel
from cusps.bridges.recovery import Recovered
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.geometry.region import Plane, Region, feasible_set
from cusps.operators.named import NamedShape, flat_point
from cusps.terms.constraint import Constraint
from cusps.terms.hyperparameters import Hyperparameters
from cusps.terms.quadratic import Quadratic
from cusps.terms.target import Part, Target, as_target
from cusps.terms.term import Elementwise
from cusps.types import Point, Shape


@dataclass(frozen=True)
class Posterior:
    """A chain's position is x, or what a `plane` of equalities leaves free of it, and then the
    logarithms of the unknown weights. A `region` of inequalities confines it.

    Attributes:
        parts: bound and tempered, as functions of that first stretch, with unknown weights of 1.
        starts: the positions that `init` gives, one row or one a chain.
        written, init: the target and the start as they were given, for a checkpoint to know them.
    """

    parts: list[Part]
    hyper: Hyperparameters
    shape: Shape
    starts: np.ndarray | None
    inverse_temperature: float
    plane: Plane | None
    region: Region | None
    model: ForeignModel | None
    written: Target
    init: Point | None

    @property
    def x_size(self) -> int:
        return self.plane.free.size if self.plane else math.prod(self.shape)

    @property
    def size(self) -> int:
        """Of a chain's position."""
        return self.x_size + len(self.hyper)

    @property
    def own_starts(self) -> np.ndarray | None:
        """The starts, if each chain has its own."""
        return self.starts if self.starts is not None and len(self.starts) > 1 else None

    def having[T: Part](self, capability: type[T]) -> list[T]:
        return [part for part in self.parts if isinstance(part, capability)]

    def lacking(self, capability: type[Part]) -> list[Part]:
        return [part for part in self.parts if not isinstance(part, capability)]

    def energy(self, frame: Frame, *, fitted: bool = False, softness: float = 0.0) -> Energy:
        return Energy(self.parts, frame, self.hyper, self.region, fitted=fitted, softness=softness)


def bind(
    target: Target, init: Point | None = None, chains: int | None = None, beta: float = 1.0
) -> Posterior:
    """`beta` is the inverse temperature."""
    written = target = as_target(target)
    beta = checks.number("inverse_temperature", beta)
    model = next((part.read() for part in target.parts if isinstance(part, Foreign)), None)
    if model and len(target.parts) > 1:
        raise TypeError("a PyMC or NumPyro model takes no other term; put that in the model")
    if model:
        written, target, init = model.part(1), model.part(beta), model.starting_at(init)
    if target.has_unknowns and not target.has_value:
        raise TypeError("unknown weights need the value of every part, not only its gradient")
    shape, starts = starts_of(target, init, chains)
    given = [part for part in target.parts if not isinstance(part, Constraint)]
    given = given or [Quadratic(weight=0.0)]
    parts = [part.bind(shape) for part in given]
    hyper = Hyperparameters(given, parts, beta)
    constraints = [part.bind(shape) for part in target.parts if isinstance(part, Constraint)]
    plane, region = feasible_set(constraints, math.prod(shape), len(hyper))
    parts = [(plane.restrict(part) if plane else part).times(beta) for part in parts]
    if starts is not None:
        starts = np.pad(starts[:, plane.free] if plane else starts, [(0, 0), (0, len(hyper))])
    return Posterior(parts, hyper, shape, starts, beta, plane, region, model, written, init)


def as_terms(posterior: Posterior, found: Recovered) -> Posterior:
    """The same law, in the position of the terms that were recovered from its model."""
    assert posterior.starts is not None
    starts, shape = found.change.undone(posterior.starts[0])[None], (found.x_size,)
    return replace(
        posterior,
        shape=shape,
        starts=starts,
        parts=found.parts,
        hyper=found.hyper,
        model=found.model,
    )


def starts_of(
    target: Target, init: Point | None, chains: int | None = None
) -> tuple[Shape, np.ndarray | None]:
    """The shape of x, and `init` as one flat row or one a chain.

    The shape comes from the terms, or else from `init`, or is a scalar's if every term allows it.
    """
    shape = target.shape
    if init is None:
        if shape is None and not all(isinstance(p, Elementwise | Constraint) for p in target.parts):
            raise ValueError(
                "the target does not say what shape x has; pass a point, as in init=np.zeros(3)"
            )
        return shape or (), None
    starts, given = flat_point("init", init)
    if shape is None or (isinstance(given, NamedShape) and given == shape):
        shape = given
    if isinstance(given, NamedShape) and given != shape:
        raise ValueError(
            f"a term needs an x of shape {shape}, but the arrays in init hold {given[0]} numbers. "
            'To act on one of them, give the term its name, or matrix @ operators.Select("name")'
        )
    if starts.shape in (shape, ()):
        starts = np.broadcast_to(starts, (1, *shape))
    elif starts.shape[1:] != shape or chains not in (None, len(starts)):
        raise ValueError(
            f"init has shape {starts.shape}, but the terms need {shape}, or "
            f"{(chains or 16, *shape)} for one start a chain"
        )
    for part in target.parts:
        part.try_at(starts[0, ...], shape)
    return shape, starts.reshape(len(starts), -1)
