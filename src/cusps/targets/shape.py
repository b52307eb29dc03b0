"""The shape of x, and the starts that `init` gives."""

from typing import Any

import numpy as np

from cusps.targets.constraint import Constraint
from cusps.targets.named import Named, flat_point
from cusps.targets.operators import Shape
from cusps.targets.target import Target
from cusps.targets.term import Elementwise


def starts_of(target: Target, init: Any, chains: int | None = None) -> tuple[Shape, Any]:
    """The shape of x, and `init` as one flat row or one a chain.

    The shape comes from the terms, or else from `init`, or is a scalar's if every term allows it.
    """
    shape = target.shape
    if init is None:
        if shape is None and not all(isinstance(p, Elementwise | Constraint) for p in target.parts):
            raise ValueError(
                "the target does not say what shape x has; pass a point, as in init=np.zeros(3)"
            )
        return shape or (), None
    starts, given = flat_point("init", init)
    if shape is None or (isinstance(given, Named) and given == shape):
        shape = given
    if isinstance(given, Named) and given != shape:
        raise ValueError(
            f"a term needs an x of shape {shape}, but the arrays in init hold {given[0]} numbers. "
            'To act on one of them, give the term its name, or matrix @ operators.Select("name")'
        )
    if starts.shape in (shape, ()):
        starts = np.broadcast_to(starts, (1, *shape))
    elif starts.shape[1:] != shape or chains not in (None, len(starts)):
        raise ValueError(
            f"init has shape {starts.shape}, but the terms need {shape}, or "
            f"{(chains or 16, *shape)} for one start a chain"
        )
    for part in target.parts:
        part.try_at(starts[0, ...], shape)
    return shape, starts.reshape(len(starts), -1)
