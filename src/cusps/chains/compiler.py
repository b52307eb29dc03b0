"""Compile once for each layout of arguments and each device, in the background."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from cusps import backend, precision
from cusps.backend import device
from cusps.tracing import TracedFunction
from cusps.types import Shape, Tree


class OnDevices[T]:
    """A tree of arrays, with the copies of it that devices have asked for."""

    def __init__(self, tree: T, double: bool | None = None) -> None:
        self.tree, self.double = tree, precision.DOUBLE.get() if double is None else double
        self._copies: dict[int, T] = {}

    def on(self, index: int = 0) -> T:
        if index not in self._copies:
            # The first copy is aligned, so other CPU clients can share its memory.
            source = self.on(0) if index else self.tree
            with jax.enable_x64(self.double):
                self._copies[index] = jax.device_put(
                    jax.tree.map(np.asarray, source), device(index)
                )
        return self._copies[index]


class _Signature(NamedTuple):
    """All that compiled code depends on."""

    function: Callable[..., Tree]
    static: tuple[Hashable, ...]
    layout: Tree
    leaves: tuple[tuple[Shape, np.dtype], ...]
    double: bool


def compiled[T](
    function: Callable[..., T], static: tuple[Hashable, ...], *args: Tree, device: int = 0
) -> Callable[..., T]:
    """`partial(function, *static)`, compiled for arguments shaped like `args`.

    This returns before the compiler is done; the first call waits for it.
    """
    signature = _signature(function, static, args)
    future = _executable(signature, device)

    def call(*args: Tree) -> T:
        with jax.enable_x64(signature.double):
            return future.result()(*args)

    return call


def output_layout[T](function: Callable[..., T], static: tuple[Hashable, ...], *args: Tree) -> T:
    """The shapes and types that the same function returns, without compiling it."""
    return _traced(_signature(function, static, args), 0).out_info


def _signature(
    function: Callable[..., Tree], static: tuple[Hashable, ...], args: Tree
) -> _Signature:
    leaves, layout = jax.tree.flatten(args)
    kinds = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return _Signature(function, static, layout, kinds, precision.DOUBLE.get())


@lru_cache(maxsize=96)
def _traced(signature: _Signature, index: int) -> jax.stages.Traced:
    function, static, layout, leaves, double = signature
    with jax.enable_x64(double):
        where = jax.device_put(0, device(index)).sharding
        specs = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(kind), sharding=where)
            for shape, kind in leaves
        ]
        return jax.jit(lambda *args: function(*static, *args)).trace(*layout.unflatten(specs))


@lru_cache(maxsize=1024)
def _executable(signature: _Signature, index: int) -> Future[jax.stages.Compiled]:
    """Machine code is copied to other CPU clients, unless it calls back into Python."""
    first = _executable(signature, 0) if index else None
    if first and device(index) is device(0):
        return first
    calls_back = any(function.calls_back for function in functions_in(signature.layout))
    copy = None if not first or calls_back else backend.code_copier()
    with jax.enable_x64(signature.double):
        lowered = None if copy else _traced(signature, index).lower()

    def work() -> jax.stages.Compiled:
        original = first.result() if first else None  # JAX's cache may then hold the code.
        with jax.enable_x64(signature.double):
            copied = copy(original, device(index)) if copy and original else None
            return copied or backend.build(lowered or _traced(signature, index).lower())

    background = ThreadPoolExecutor(1)
    future = background.submit(work)
    background.shutdown(wait=False)
    return future


def functions_in(layout: Tree) -> Iterator[TracedFunction]:
    """The user's, in a tree of this structure."""
    _, static = layout.node_data() or (None, None)
    yield from (leaf for leaf in jax.tree.leaves(static) if isinstance(leaf, TracedFunction))
    for child in layout.children():
        yield from functions_in(child)
