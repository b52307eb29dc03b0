"""Numbers that tell whether a target is the one that a checkpoint was made for.

They are sums over its data and over what it does at some points, not digests of bytes, so that they
hold on another machine and in a later release.
"""

import math
from collections import Counter
from contextlib import suppress
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version

import jax
import jax.numpy as jnp
import numpy as np

from cusps import precision
from cusps.bridges.function import Potential
from cusps.chains.archive import Record
from cusps.chains.compiler import OnDevices, compiled
from cusps.chains.journal import same_marks
from cusps.posterior import Posterior, starts_of
from cusps.terms.constraint import Constraint
from cusps.terms.target import Part, total
from cusps.terms.term import Term
from cusps.tracing import numbers_of
from cusps.types import Json

_TRANSLATORS = "jax", "numpyro", "pymc", "pytensor"  # Their releases write a function differently.
_VISITED = 16  # chains


class Fingerprint:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self._target = posterior, posterior.written
        priors = [
            [prior.name, prior.shape, prior.rate, power]
            for part in self._target.parts
            for prior, power in part.unknowns
        ]
        beta = posterior.inverse_temperature
        self.settings = {"inverse_temperature": beta, "the unknown weights": priors}

    @cached_property
    def facts(self) -> dict[str, Json]:
        shape, starts = starts_of(self._target, self.posterior.init)
        centre = np.zeros(math.prod(shape)) if starts is None else starts[0]
        start = 0.0 if starts is None else np.abs(starts).ravel() @ (2 + _pattern(starts.size))
        with precision.chosen(True):
            bound = [part.bind(shape) for part in self._target.parts]
            arguments = OnDevices((bound, centre)).on()
            probes = compiled(_probe, (), *arguments)(*arguments)
        probed = np.concatenate([np.ravel(found) for found in probes])
        functions = [
            (p.data, p.program.run) for p in bound if isinstance(p, Potential) and p.program
        ]
        numbers = [array for data, run in functions for array in (*data, *run.constants())]
        return {
            "fingerprint": [*map(float, shape), float(start), *probed.tolist()],
            "names": [[name, list(own)] for name, own in getattr(shape, "shapes", {}).items()],
            "unknowns": [[prior.name for prior, _ in part.unknowns] for part in self._target.parts],
            "data": [mark for part in self._target.parts for mark in _data_of(part)],
            # In no order, since PyMC's may change from one process to the next.
            "constants": sorted(_mark(numbers_of(array)) for array in numbers),
            "operations": Counter(name for _, run in functions for name in run.operations),
            "translators": _translators() if functions else [],
        }

    def at(self, x: np.ndarray) -> list[float]:
        """What the functions do where the chains are. Of a callback, nothing more can be known."""
        functions = any(isinstance(part, Potential) for part in self._target.parts)
        if not (functions and precision.DOUBLE.get()):
            return []
        arguments = self._placed.on(), x[:_VISITED, : self.posterior.x_size].T
        return [_mark(np.asarray(a)) for a in compiled(total, (), *arguments)(*arguments)]

    def matches(self, stored: dict[str, Json], state: Record | None) -> bool:
        own = self.facts
        lists, exact = ["fingerprint", "data"], ["names", "unknowns"]
        if stored["translators"] == own["translators"]:
            lists, exact = [*lists, "constants"], [*exact, "operations"]
        same = all(same_marks(stored[name], own[name]) for name in lists)
        if not (same and all(stored[name] == own[name] for name in exact)):
            return False
        visited = state[0]["visited"] if state else None
        return not (state and visited) or np.allclose(visited, self.at(state[1]["x"]), 1e-9, 0)

    @cached_property
    def _placed(self) -> OnDevices[list[Part]]:
        return OnDevices([part for part in self.posterior.parts if not part.sees_weights])


def _translators() -> list[str]:
    found = []
    for name in _TRANSLATORS:
        with suppress(PackageNotFoundError):
            found.append(f"{name} {version(name)}")
    return found


def _data_of(part: Part) -> list[float]:
    """Far from a kink, no probe tells one offset from another with the same sum."""
    if isinstance(part, Constraint):
        return [_mark(part.lower), _mark(part.upper)]
    more = [_mark(array) for array in part.identifying()]
    if isinstance(part, Term):
        return [
            _mark(part.offset),
            _mark(part.weight),
            -1.0 if part.count is None else part.count,
            *more,
        ]
    return more


def _mark(array: np.ndarray) -> float:
    """As `mark` below, but one huge entry does not hide the others."""
    array = np.ravel(array)
    array = np.append(array.real, array.imag) if np.iscomplexobj(array) else array.astype(float)
    array = np.arcsinh(np.nan_to_num(array, nan=math.e))
    return float((np.abs(array) + array / 2) @ (2 + _pattern(array.size)))


def _pattern(size: int) -> np.ndarray:
    return np.sin(1 + 2.4 * np.arange(size))


def _probe(parts: list[Part], centre: jax.Array) -> list[jax.Array]:
    def mark(array: jax.Array) -> jax.Array:
        """A sum without cancellation that depends on the order and the signs."""
        array = jnp.nan_to_num(array.ravel(), posinf=0, neginf=0)
        return (jnp.abs(array) + array / 2) @ (2 + _pattern(array.size))

    def at(part: Part, distance: jax.Array) -> jax.Array:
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
