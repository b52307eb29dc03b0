"""Another library's model as a target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cusps.targets.function import LogDensity

Point = dict[str, Any]


@dataclass(frozen=True)
class Model:
    """Its functions take a point on the unconstrained scale, with the names and shapes of `start`.

    Attributes:
        log_density: with the Jacobian of the map to the model's own scale.
        without_jacobian: the density that the user wrote, which is what tempering acts on.
        constrain: gives the model's variables on their own scale. `free` names the sampled ones.
    """

    start: Point
    log_density: Callable[[Point], Any]
    without_jacobian: Callable[[Point], Any]
    constrain: Callable[[Point], Point]
    free: Sequence[str]
    dims: dict[str, Any]
    coords: dict[str, Any]

    def part(self, beta: float) -> LogDensity:
        """The part which, times `beta`, is the model's density to that power."""
        if beta == 1:
            return LogDensity(self.log_density)
        whole, plain = self.log_density, self.without_jacobian
        return LogDensity(lambda x: (1 - 1 / beta) * plain(x) + whole(x) / beta)


class Foreign(LogDensity):
    """`read` gives the model as it is now, so that a run sees data that was changed since."""

    def __init__(self, read: Callable[[], Model]) -> None:
        super().__init__(read().log_density)  # What cannot be sampled is refused here.
        self.read = read

    def bind(self, shape: Any) -> Any:
        return self.read().part(1).bind(shape)


def require_continuous(free: Sequence[str], discrete: Sequence[str]) -> None:
    if discrete:
        raise ValueError(
            f"cusps cannot sample discrete parameters, and the model has {', '.join(discrete)}. "
            "Sum them out of the model first"
        )
    if not free:
        raise ValueError("the model has no free variable to sample")
