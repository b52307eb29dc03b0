"""An image's data, checked, with the operator that made them from the unknown pixels."""

import math
import os
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cusps import checks
from cusps.operators.base import Identity, Matrix, Operator, as_operator
from cusps.operators.complex import Complex
from cusps.operators.grid import Convolution, Mask
from cusps.operators.named import OperatorLike
from cusps.operators.projection import Shaped
from cusps.types import Shape

_MOST_NUMBERS = 2**24  # 4,096 a side, which takes tens of gigabytes
_MOST_CHANNELS = 4  # unless their axis is named


@dataclass
class Measurements:
    y: np.ndarray  # zero where missing
    seen: np.ndarray
    operator: Operator
    shape: Shape  # of x
    axes: tuple[str, ...]  # of x; the spatial ones come first
    inside: tuple[slice, ...]  # the part of x that is returned
    pointwise: bool  # whether each observation is one pixel
    is_picture: bool  # whether y can be looked at as x can

    @classmethod
    def of(
        cls,
        image: ArrayLike,
        given: OperatorLike,
        shape: Shape | None,
        channel_axis: int | None,
        real: bool,
    ) -> Measurements:
        if isinstance(image, str | os.PathLike):
            raise TypeError("image must be an array; read the file first, or use `cusps restore`")
        if max(np.size(image), math.prod(shape or ())) > _MOST_NUMBERS:
            raise ValueError(f"the image is past the limit of {_MOST_NUMBERS:,} numbers; crop it")
        y = (
            np.ma.filled(np.ma.asarray(image) * 1.0, np.nan)
            if np.ma.isMA(image)
            else np.asarray(image)
        )
        y = y if channel_axis is None else np.moveaxis(y, channel_axis, -1)
        operator = _operator(given, shape, y.shape[: y.ndim - (channel_axis is not None)])
        if waves := np.iscomplexobj(y):
            y = np.stack([y.real, y.imag], -1)
        seen = y == y
        y = checks.finite_array("image", np.where(seen, y, 0))
        pointwise, margins = isinstance(operator, Mask | Identity), None
        if isinstance(operator, Convolution) and operator.boundary == "reflect":
            # Light from beyond the edge is in the picture, so those pixels are unknowns too.
            operator = Convolution(operator.kernel, "valid")
            margins = operator.margins(max(y.ndim, operator.kernel.ndim))
        own = operator.input_shape(y.shape) or y.shape
        if waves and len(own) < y.ndim and not real:
            operator, own = Complex(operator), (*own, 2)
        paired = waves and len(own) == y.ndim
        axes = _axes(own[:-1] if paired else own, channel_axis is not None) + ("part",) * paired
        if (made := operator.output_shape(own)) != y.shape:
            raise ValueError(f"the operator gives shape {made}, but the image has shape {y.shape}")
        seen &= (rough := operator(np.random.default_rng(0).normal(size=own))) != 0
        if not seen.any():
            raise ValueError("every pixel of the image is missing")
        if np.abs(seen * operator(np.ones(own))).max() <= 1e-12 * np.abs(rough).max():
            raise ValueError(
                "the operator does not see a flat image, and neither does total variation, so "
                "nothing fixes the level. A Fourier mask must include the zero frequency, at [0, 0]"
            )
        pads = margins or [(0, 0)] * len(own)
        inside = tuple(slice(a, n - b) for (a, b), n in zip(pads, own, strict=True))
        is_picture = not (waves or isinstance(operator, Shaped)) and y.ndim == len(own)
        operator = Identity() if pointwise else operator
        return cls(y * seen, seen, operator, own, axes, inside, pointwise, is_picture)

    @property
    def spatial(self) -> int:
        """How many axes are."""
        return len({*self.axes} - {"channel", "part"})

    @property
    def values(self) -> np.ndarray:
        return np.where(self.seen, self.y, np.nan)

    def first_guess(self) -> np.ndarray:
        """The data spread back over the pixels, with each gap taken from its nearest pixel."""
        back, mass = (
            self.operator.back(a, self.shape)
            for a in (self.y, self.seen * self.operator(np.ones(self.shape)))
        )
        known = mass > 1e-3 * mass.max()
        spacing = [1 if axis < self.spatial else 1e6 for axis in range(known.ndim)]
        nearest = scipy.ndimage.distance_transform_edt(
            ~known, spacing, return_distances=False, return_indices=True
        )
        return (back / np.where(known, mass, 1))[tuple(nearest)]


def _operator(given: OperatorLike, shape: Shape | None, result: Shape) -> Operator:
    if isinstance(given, Operator | None) and shape is None:
        return given or Identity()
    matrix = None if shape is None else as_operator("operator", given)
    if shape is None or not isinstance(matrix, Matrix):
        raise TypeError(
            "operator must be one of cusps.operators, such as Convolution(kernel) for a blur, or "
            "else a matrix together with shape=(rows, columns)"
        )
    shape = tuple(checks.count("shape", length) for length in shape)
    if matrix.shape != (needed := (math.prod(result), math.prod(shape))):
        raise ValueError(
            f"the matrix has shape {matrix.shape}, but {needed} is needed: a row for each "
            "measurement, and a column for each pixel"
        )
    return Shaped(matrix.matrix(0), shape, result)


def _axes(shape: Shape, has_channels: bool) -> tuple[str, ...]:
    channels = has_channels or (len(shape) > 2 and shape[-1] <= _MOST_CHANNELS)
    spatial = shape[: len(shape) - channels]
    if len(spatial) not in (2, 3) or math.prod(spatial) < 2:
        raise ValueError(
            "an image has shape (rows, columns), and a volume (planes, rows, columns); either may "
            f"have up to four channels last, or any number along channel_axis. This has {shape}"
        )
    return ("plane", "row", "column")[-len(spatial) :] + ("channel",) * channels
