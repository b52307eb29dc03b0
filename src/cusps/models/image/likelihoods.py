"""How the data scatter about what the operator predicts."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from cusps import checks, terms
from cusps.models.image.measurements import Measurements
from cusps.models.image.noise import of_differences, of_flat_blocks, saturation
from cusps.operators.grid import Mask
from cusps.operators.projection import Shaped
from cusps.terms.censored import Censored
from cusps.terms.target import Target
from cusps.terms.unknown import Weight

_VAGUEST_NOISE = 1.0  # the error of its logarithm; past this its very order is in doubt
_HELD = 0.1  # the share of the information that `split` holds back


@dataclass(frozen=True)
class Gaussian:
    """`unit` is about the noise's sd. `sides` is 1 or -1 where a value is a bound, and else 0."""

    data: Measurements
    unit: float
    sides: np.ndarray

    @classmethod
    def of(cls, data: Measurements, noise: float | None, as_in_format_1: bool) -> Gaussian:
        if (
            noise is None
            and isinstance(data.operator, Shaped)
            and data.seen.sum() < math.prod(data.shape)
        ):
            raise ValueError(
                "with fewer measurements than pixels, they do not show their noise; pass noise="
            )
        plain = as_in_format_1 or not data.is_picture
        low, high = (-math.inf, math.inf) if plain else saturation(data.y[data.seen])
        sides = data.seen * ((data.y >= high) * 1 - (data.y <= low))
        if noise is None and plain:
            noise = of_differences(data.values)
        return cls(data, noise or of_flat_blocks(data.values, data.spatial, (low, high)), sides)

    @property
    def exact(self) -> np.ndarray:
        return self.data.seen & (self.sides == 0)

    def target(self, precision: Weight | float | None = None) -> Target:
        """The bounds have the noise `unit` even while that of the other values is estimated."""
        operator, exact = self.data.operator, self.exact
        masked = operator if exact.all() else Mask(exact) @ operator
        weight = precision or self.unit**-2
        found = terms.Quadratic(masked, offset=self.data.y * exact, weight=weight)
        if not self.sides.any():
            return found
        return found + Censored(operator, self.data.y, self.sides / self.unit)

    def start(self) -> np.ndarray:
        return self.data.first_guess()

    def determined(self, mean: np.ndarray) -> bool:
        """Only what the mean leaves unexplained tells of the noise. If that is a share s of its
        variance, the log of the estimate has an error of at most about 1 / (s sqrt(2 n))."""
        gaps = self.residuals(mean)[self.exact]
        return bool(np.mean(gaps**2) * math.sqrt(2 * gaps.size) > 1 / _VAGUEST_NOISE)

    def gaps(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.exact, self.data.y - self.data.operator(x), np.nan)

    def residuals(self, x: np.ndarray) -> np.ndarray:
        """In sds."""
        return self.gaps(x) / self.unit

    def split(self, random: np.random.Generator) -> tuple[Gaussian, Gaussian]:
        """Two independent measurements of the same image, the second far the noisier."""
        noise = self.exact * self.unit * random.normal(size=self.data.y.shape)
        ratio = math.sqrt(_HELD / (1 - _HELD))
        first, second = (
            replace(self, data=replace(self.data, y=self.data.y + share * noise))
            for share in (ratio, -1 / ratio)
        )
        return first, second


@dataclass(frozen=True)
class Counts:
    """The data are `gain` times Poisson counts. `background` is in their units, and so is x."""

    data: Measurements
    background: np.ndarray
    gain: float

    @classmethod
    def of(cls, data: Measurements, background: np.typing.ArrayLike, gain: float) -> Counts:
        level, gain = checks.finite_array("background", background), checks.number("gain", gain)
        photons = data.y / gain
        whole = np.allclose(photons, photons.round(), rtol=1e-6, atol=0)
        terms.Poisson(counts=photons.round() if whole else data.y, background=level)  # It checks.
        if not data.y.any():
            raise ValueError("every count is zero")
        if (data.operator(np.random.default_rng(0).random(data.shape) ** 8) < -1e-9).any():
            raise ValueError("counts need an operator with no negative entry")
        return cls(data, level, gain)

    @property
    def unit(self) -> float:
        return math.sqrt(self.gain * self.data.y[self.data.seen].mean())

    def target(self) -> Target:
        data = self.data
        found = terms.Poisson(
            data.operator,
            counts=0 * data.y,
            background=self.background,
            weight=data.seen / self.gain,
        )
        return found.replace(counts=data.y)

    def start(self) -> np.ndarray:
        """Averaged over enough pixels to hold some thirty photons."""
        data = replace(self.data, y=self.data.seen * (self.data.y - self.background))
        side = (30 * self.gain**2 / self.unit**2) ** (1 / data.spatial)
        x = scipy.ndimage.gaussian_filter(
            data.first_guess(), side / 3.5, axes=tuple(range(data.spatial))
        )
        return np.maximum(x, 0.01 * np.abs(x).mean())

    def gaps(self, x: np.ndarray) -> np.ndarray:
        return self.data.values - self.data.operator(x) - self.background

    def residuals(self, x: np.ndarray) -> np.ndarray:
        """In sds."""
        gaps = self.gaps(x)
        return gaps / np.sqrt(self.gain * np.maximum(self.data.y - gaps, 1e-30))

    def split(self, random: np.random.Generator) -> tuple[Counts, Counts]:
        """Each photon goes to one of two independent measurements of the same image."""
        held = self.gain * random.binomial((self.data.y / self.gain).astype(int), _HELD)
        parts = (self.data.y - held) / (1 - _HELD), held / _HELD
        first, second = (replace(self, data=replace(self.data, y=y)) for y in parts)
        return first, second


Likelihood = Gaussian | Counts
