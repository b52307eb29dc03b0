"""Weights that are not known, and are sampled beside x."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from cusps import checks


@dataclass(frozen=True)
class Prior:
    name: str
    shape: float
    rate: float


Powers = tuple[tuple[Prior, float], ...]


@dataclass(frozen=True, eq=False)
class Weight:
    """`factor` times a product of powers of unknowns.

    `count` is how many observations the term normalises for, if not one a row of positive weight.
    """

    factor: np.ndarray | float
    powers: Powers
    count: float | None = None

    __array_ufunc__ = None  # so that `array * weight` comes here

    def __mul__(self, other: ArrayLike | Weight) -> Weight:
        if not isinstance(other, Weight):
            return replace(self, factor=self.factor * checks.finite_array("a weight", other))
        counts = {self.count, other.count} - {None}
        if len(counts) > 1:
            raise ValueError(
                f"one weight counts {self.count:g} and the other {other.count:g}; call counting() "
                "on their product instead"
            )
        return Weight(self.factor * other.factor, self.powers + other.powers, *counts)

    __rmul__ = __mul__

    def __pow__(self, power: float) -> Weight:
        powers = tuple((prior, own * power) for prior, own in self.powers)
        return replace(self, factor=self.factor**power, powers=powers)

    def counting(self, count: float) -> Weight:
        return replace(self, count=checks.number("count", count, zero=True))


def unknown(name: str, *, shape: float = 0.0, rate: float = 0.0) -> Weight:
    """A positive unknown with a Gamma(shape, rate) prior, for use in a term's weight.

    It may be multiplied by numbers, arrays and other unknowns, and raised to a power. The term then
    gains its normalising constant, as the density of independent rows. The default prior is
    1 / value. Its draws are `posterior[name]`.
    """
    if not isinstance(name, str) or not name.isidentifier() or name in ("x", "chain", "draw"):
        raise ValueError(f"an unknown needs a one-word name other than x, chain or draw: {name!r}")
    shape, rate = checks.number("shape", shape, zero=True), checks.number("rate", rate, zero=True)
    return Weight(1.0, ((Prior(name, shape, rate), 1.0),))
