"""Numbers that tell whether a target is the one that a checkpoint was made for.

They are what the target does at fixed points, not the bytes of its data, so that they hold on
another machine and in a later release.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cusps import precision
from cusps.chains.compiler import Placed, compiled
from cusps.targets.constraint import Constraint
from cusps.targets.shape import starts_of
from cusps.targets.target import Target
from cusps.targets.term import Term


def fingerprint(target: Target, init: Any) -> list[float]:
    shape, starts = starts_of(target, init)
    centre = np.zeros(math.prod(shape)) if starts is None else starts[0]
    marks = [
        *shape,
        0.0 if starts is None else np.abs(starts).ravel() @ (2 + _pattern(starts.size)),
    ]
    with precision.chosen(True):
        arguments = Placed(([part.bind(shape) for part in target.parts], centre)).on()
        found = compiled(_probe, (), *arguments)(*arguments)
    return [*map(float, marks), *np.concatenate([np.ravel(a) for a in found]).tolist()]


def _pattern(size: int) -> np.ndarray:
    return np.sin(1 + 2.4 * np.arange(size))


def _probe(parts: list[Any], centre: jax.Array) -> list[jax.Array]:
    def mark(array: jax.Array) -> jax.Array:
        """A sum without cancellation that depends on the order and the signs."""
        array = jnp.nan_to_num(array.ravel(), posinf=0, neginf=0)
        return (jnp.abs(array) + array / 2) @ (2 + _pattern(array.size))

    def at(part: Any, distance: jax.Array) -> jax.Array:
        x = (centre + distance * _pattern(centre.size))[:, None]
        if isinstance(part, Constraint):
            r = part.operator.apply(x)[:, 0]
            return jnp.stack([mark(r - part.lower), mark(r - part.upper)])
        value, gradient = part.evaluate(x)
        return jnp.stack([value[0], mark(gradient)])

    # A function is asked only near its start, where it is known to make sense.
    powers = [np.arange(-6, 10 if isinstance(p, Term | Constraint) else 1) for p in parts]
    pairs = zip(parts, powers, strict=True)
    return [jax.lax.map(lambda d, part=part: at(part, d), 10.0**own) for part, own in pairs]
