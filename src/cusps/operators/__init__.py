"""Operators that are not matrices. Any term takes one, and `A @ B` applies B and then A."""

from cusps.operators.base import Repeat
from cusps.operators.grid import Convolution, Difference, Downsample, Fourier, Linear, Mask
from cusps.operators.named import Select
from cusps.operators.projection import Radon

__all__ = [
    "Convolution",
    "Difference",
    "Downsample",
    "Fourier",
    "Linear",
    "Mask",
    "Radon",
    "Repeat",
    "Select",
]
