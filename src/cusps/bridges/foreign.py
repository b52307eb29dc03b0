"""Another library's model as a target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax

from cusps.bridges.function import LogDensity
from cusps.types import Coords, Dims, Shape, Tree

ModelPoint = dict[str, Tree]


@dataclass(frozen=True)
class ForeignModel:
    """Its functions take a point on the unconstrained scale, with the names and shapes of `start`.

    Attributes:
        log_density: with the Jacobian of the map to the model's own scale.
        without_jacobian: the density that the user wrote, which is what tempering acts on.
        constrain: gives the model's variables on their own scale. `free` names the sampled ones.
    """

    start: ModelPoint
    log_density: Callable[[ModelPoint], jax.Array]
    without_jacobian: Callable[[ModelPoint], jax.Array]
    constrain: Callable[[ModelPoint], ModelPoint]
    free: Sequence[str]
    dims: Dims
    coords: Coords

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
