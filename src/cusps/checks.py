"""Turn what users pass into clean numbers, or say what is wrong with it."""

import math
from typing import cast

import numpy as np


def finite_array(name: str, value: object) -> np.ndarray:
    """`value` in double precision, with no missing or infinite entry."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; drop or fill them first")
    try:
        if np.iscomplexobj(np.asarray(value)):
            raise TypeError("it is complex")
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        where = f" at index {list(index)}" if index else ""
        found = "NaN" if np.isnan(array[index]) else "an infinite value"
        raise ValueError(f"{name} must be finite, but has {found}{where}")
    return array


def number(name: str, value: object, *, below: float = math.inf, zero: bool = False) -> float:
    """A single number above 0 (or equal to it, with `zero`) and under `below`."""
    array = finite_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be a single number, not an array of shape {array.shape}")
    if array < 0 or array >= below or (array == 0 and not zero):
        bounds = "zero or positive" if zero else "positive"
        if below < math.inf:
            bounds += f" and less than {below:g}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return float(array)


def count(name: str, value: object, *, least: int = 1) -> int:
    """A whole number of at least `least`; 1e5 is one too."""
    whole = isinstance(value, int | np.integer) or (isinstance(value, float) and value.is_integer())
    if whole and not isinstance(value, bool) and (found := int(cast(int, value))) >= least:
        return found
    raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def seed(value: object) -> int:
    """A result records a seed that is too long for netCDF as its digits, so those are one too."""
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    return count("seed", value, least=0)
