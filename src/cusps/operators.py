"""Operators that are not matrices. Any term takes one, and `A @ B` applies B and then A."""

from cusps.targets.grid import Convolution, Difference, Downsample, Fourier, Linear, Mask
from cusps.targets.named import Select
from cusps.targets.operators import Repeat

__all__ = [
    "Convolution",
    "Difference",
    "Downsample",
    "Fourier",
    "Linear",
    "Mask",
    "Repeat",
    "Select",
]
