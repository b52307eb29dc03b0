"""Another library's model as a target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import numpy as np

from cusps.bridges.function import LogDensity
from cusps.bridges.sites import Site
from cusps.types import Coords, Dims, Shape, Tree

if TYPE_CHECKING:
    import xarray

ModelPoint = dict[str, Tree]


@dataclass(frozen=True)
class ForeignModel:
    """Its functions take a point on the unconstrained scale, with the names and shapes of `start`.

    Attributes:
        log_density: with the Jacobian of the map to the model's own scale.
        without_jacobian: the density that the user wrote, which is what tempering acts on.
        constrain: gives the model's variables on their own scale. `free` names the sampled ones.
        unconstrain: gives `start`, with some of those replaced by values on their own scale.
        data: the groups of a trace that hold the model's data.
        log_likelihood: gives that group of a trace.
        recognised: the sites that have become terms, which leave a `constant` out of its density.
        hierarchy: whether those include effects with an unknown Gaussian scale.
    """

    start: ModelPoint
    log_density: Callable[[ModelPoint], jax.Array]
    without_jacobian: Callable[[ModelPoint], jax.Array]
    constrain: Callable[[ModelPoint], ModelPoint]
    unconstrain: Callable[[ModelPoint], ModelPoint]
    sites: Callable[[ModelPoint], dict[str, Site]]
    free: Sequence[str]
    dims: Dims
    coords: Coords
    data: dict[str, ModelPoint]
    log_likelihood: Callable[[xarray.DataTree], xarray.Dataset]
    recognised: Sequence[str] = ()
    constant: float = 0.0
    hierarchy: bool = False

    def starting_at(self, init: object) -> ModelPoint:
        if init is None:
            return self.start
        if not (isinstance(init, Mapping) and init.keys() <= set(self.free)):
            raise TypeError(f"init must be a dict with values for some of {', '.join(self.free)}")
        start = self.unconstrain(dict(init))
        if outside := [name for name, value in start.items() if not np.isfinite(value).all()]:
            raise ValueError(f"init lies outside the support of {outside[0]}, or on its edge")
        return start

    def part(self, beta: float) -> LogDensity:
        """The part which, times `beta`, is the model's density to that power."""
        if beta == 1:
            return LogDensity(self.log_density)
        whole, plain = self.log_density, self.without_jacobian
        return LogDensity(lambda x: (1 - 1 / beta) * plain(x) + whole(x) / beta)


class Foreign(LogDensity):
    """`read` gives the model as it is now, so that a run sees data that was changed since."""

    def __init__(self, read: Callable[[], ForeignModel]) -> None:
        super().__init__(read().log_density)  # What cannot be sampled is refused here.
        self.read = read

    def add_log_likelihood(self, trace: "xarray.DataTree") -> None:
        """Give a trace of this target the group `log_likelihood`, which ArviZ's `loo` needs."""
        trace["log_likelihood"] = self.read().log_likelihood(trace)

    def bind(self, shape: Shape) -> LogDensity:  # type: ignore[override]
        return self.read().part(1).bind(shape)


def require_continuous(free: Sequence[str], discrete: Sequence[str]) -> None:
    if discrete:
        raise ValueError(
            f"cusps cannot sample discrete parameters, and the model has {', '.join(discrete)}. "
            "Sum them out of the model first"
        )
    if not free:
        raise ValueError("the model has no free variable to sample")


def storable(name: str) -> str:
    """In a DataTree a slash, which NumPyro puts after a scope, would begin a group."""
    return name.replace("/", ".")
