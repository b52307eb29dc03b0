"""Every use of a private interface of JAX or XLA, and what plain `jax.jit` does without it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import jax

from cusps.types import Array, Tree

type Device = Any

_MAKING = threading.Lock()
# Eight lanes of doubles fill the widest registers, which XLA by default leaves unused.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


def _private(module: str, name: str) -> Any:
    """None if this JAX has no such thing."""
    with suppress(ImportError):
        return getattr(import_module(module), name, None)
    return None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def device_count() -> int:
    return jax.local_device_count() if accelerated() else cores()


def device(index: int) -> Device:
    """One of JAX's accelerators if it has any, or else a CPU client with one thread.

    JAX's own CPU device splits a long product over threads, so that its rounding, and soon every
    draw, depends on the number of cores; and calls on one client wait for each other. XLA takes
    its thread count from the environment only, and only while a client is made.
    """
    if accelerated():
        return jax.local_devices()[index]
    with _MAKING:
        return _cpu(index)


@cache
def _cpu(index: int) -> Device:
    if not (make_client := _private("jaxlib.xla_client", "make_cpu_client")):
        return jax.local_devices()[0]
    before, os.environ["PJRT_NPROC"] = os.environ.get("PJRT_NPROC"), "1"
    try:
        return make_client(asynchronous=False, num_devices=1).devices()[0]
    finally:
        del os.environ["PJRT_NPROC"]
        if before is not None:
            os.environ["PJRT_NPROC"] = before


def build(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    with suppress(jax.errors.JaxRuntimeError):  # This XLA may not know the options.
        return lowered.compile({} if accelerated() else _CPU_OPTIONS)
    return lowered.compile()


def reads_programs() -> bool:
    return bool(_private("jax.core", "eval_jaxpr"))


def is_traced(value: object) -> bool:
    return isinstance(value, _private("jax.core", "Tracer") or jax.Array)


def code_copier() -> Callable[[jax.stages.Compiled, Device], jax.stages.Compiled | None] | None:
    """What copies machine code to another CPU client, if anything can. Code that came out of JAX's
    cache cannot be copied, but is there for each of them."""
    module = "jax.experimental.serialize_executable"
    pack, unpack = _private(module, "serialize"), _private(module, "deserialize_and_load")
    if (
        accelerated()
        or getattr(jax.config, "jax_compilation_cache_dir", None)
        or not (pack and unpack)
    ):
        return None

    def copy(code: jax.stages.Compiled, to: Device) -> jax.stages.Compiled | None:
        with suppress(jax.errors.JaxRuntimeError):  # Code that sorts cannot be once it has run.
            return unpack(*pack(code), to.client, [to])
        return None

    return copy


class Arithmetic:
    """A function of x, apart from the arrays that it closes over, which are its `data`.

    `own` is applied to every constant at any depth. Without access to JAX's programs the function
    stays whole, and counts as a callback, since nothing tells what it does.
    """

    def __init__(self, function: Callable[[Tree], Tree], x: Tree, own: Callable[[Array], Array]):
        self._function, self._evaluate = function, _private("jax.core", "eval_jaxpr")
        traced = jax.make_jaxpr(lambda x: function(x))(x)
        closed = _with_constants(own, traced) if self._evaluate else None
        self.data: list[Array] = list(closed.consts) if closed else []
        self._jaxpr = closed and closed.jaxpr
        names = [step.primitive.name for step in _steps(self._jaxpr)]
        self.operations: list[str] = names if closed else ["callback"]

    def __call__(self, data: list[Array], x: jax.Array) -> list[jax.Array]:
        if self._evaluate:
            return self._evaluate(self._jaxpr, data, x)
        return jax.tree.leaves(self._function(x))

    def constants(self) -> Iterator[Array]:
        """Every number that is written into the code, those of inner jitted functions too."""
        for step in _steps(self._jaxpr):
            yield from (a for program in _programs(step) for a in getattr(program, "consts", ()))
            yield from (v.val for v in step.invars if hasattr(v, "val"))


type Step = Any  # of a JAX program


class Program:
    """The steps that a function's results need, in order, for a caller to read or to run."""

    def __init__(self, function: Callable[[Tree], Tree], x: Tree) -> None:
        traced, shapes = jax.make_jaxpr(lambda x: function(x), return_shape=True)(x)
        jaxpr, self._layout = traced.jaxpr, jax.tree.structure(shapes)
        self._constants = dict(zip(jaxpr.constvars, traced.consts, strict=True))
        self._inputs, self._outputs, self._steps = jaxpr.invars, jaxpr.outvars, list[Step]()
        needed = set(map(id, self._outputs))
        for step in reversed(jaxpr.eqns):
            if needed.intersection(map(id, step.outvars)):
                self._steps.insert(0, step)
                needed.update(map(id, step.invars))

    def run(
        self,
        x: Tree,
        do: Callable[[Step, list[Tree]], list[Tree]] | None = None,
        constant: Callable[[Tree], Tree] = lambda array: array,
    ) -> Tree:
        """`do` stands in for `perform`, and is given `constant` of each constant."""
        known = {name: constant(array) for name, array in self._constants.items()}
        known.update(zip(self._inputs, jax.tree.leaves(x), strict=True))

        def read(names: list[Tree]) -> list[Tree]:
            return [constant(name.val) if hasattr(name, "val") else known[name] for name in names]

        for step in self._steps:
            known.update(zip(step.outvars, (do or perform)(step, read(step.invars)), strict=True))
        return jax.tree.unflatten(self._layout, read(self._outputs))


def perform(step: Step, given: list[Tree]) -> list[Tree]:
    found = step.primitive.bind(*given, **step.primitive.get_bind_params(step.params))
    return found if step.primitive.multiple_results else [found]


def operations_of(step: Step) -> set[str]:
    """Its name, or those of the steps of the function that it merely calls."""
    if step.primitive.name != "jit":
        return {step.primitive.name}
    return set().union(*map(operations_of, step.params["jaxpr"].eqns))


def _with_constants(change: Callable[[Array], Array], value: Any) -> Any:
    """A jaxpr, or a parameter of one of its steps, with every constant changed at any depth."""
    if isinstance(value, tuple) and any(hasattr(item, "eqns") for item in value):
        return getattr(value, "_make", tuple)(_with_constants(change, item) for item in value)
    if not hasattr(value, "eqns"):
        return value
    inner = getattr(value, "jaxpr", value)
    steps = [
        step.replace(params={k: _with_constants(change, p) for k, p in step.params.items()})
        for step in inner.eqns
    ]
    changes = {"eqns": steps} if inner is value else {"jaxpr": inner.replace(eqns=steps)}
    if getattr(value, "consts", None):
        changes["consts"] = [change(array) for array in value.consts]
    return value.replace(**changes)


def _programs(step: Any) -> Iterator[Any]:
    for value in step.params.values():
        items = value if isinstance(value, tuple) else [value]
        yield from (item for item in items if hasattr(item, "eqns"))


def _steps(jaxpr: Any) -> Iterator[Any]:
    for step in jaxpr.eqns if jaxpr else ():
        yield step
        for program in _programs(step):
            yield from _steps(program)
