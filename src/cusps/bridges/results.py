"""What a user's function returns, checked."""

from types import ModuleType

import numpy as np

from cusps.operators.named import NamedShape
from cusps.types import Shape, Tree


def as_value(result: Tree, xp: ModuleType = np) -> Tree:
    value = xp.asarray(result, float)
    if value.size != 1:
        raise ValueError(
            f"the function must return one number, but returned shape {value.shape}; is a sum "
            "missing?"
        )
    return value.reshape(())


def as_gradient(result: Tree, shape: Shape, xp: ModuleType = np) -> Tree:
    if isinstance(shape, NamedShape):
        return shape.join("grad's result", result, xp)
    gradient = xp.asarray(result, float)
    if gradient.shape != shape:
        raise ValueError(f"grad returned shape {gradient.shape}, but x has shape {shape}")
    return gradient
