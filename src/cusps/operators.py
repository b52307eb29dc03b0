"""Operators that are not matrices. Any term takes one in place of a NumPy or SciPy matrix."""

from cusps.targets.operators import Repeat

__all__ = ["Repeat"]
