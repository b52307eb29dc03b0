"""Compile once for each layout of arguments and each device, in the background."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jaxlib import xla_client

from cusps import precision
from cusps.targets.traced import Traced

_MAKING = threading.Lock()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def device_count() -> int:
    return jax.local_device_count() if accelerated() else cores()


def device(index: int) -> Any:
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
def _cpu(index: int) -> Any:
    before, os.environ["PJRT_NPROC"] = os.environ.get("PJRT_NPROC"), "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    finally:
        del os.environ["PJRT_NPROC"]
        if before is not None:
            os.environ["PJRT_NPROC"] = before
    return client.devices()[0]


class Placed:
    """A tree of arrays, with the copies of it that devices have asked for."""

    def __init__(self, tree: Any) -> None:
        self.tree, self._double = tree, precision.DOUBLE.get()
        self._copies: dict[int, Any] = {}

    def on(self, index: int = 0) -> Any:
        if index not in self._copies:
            # The first copy is aligned, so other CPU clients can share its memory.
            source = self.on(0) if index else self.tree
            with jax.enable_x64(self._double):
                self._copies[index] = jax.device_put(
                    jax.tree.map(np.asarray, source), device(index)
                )
        return self._copies[index]


def compiled(function: Callable[..., Any], static: Any, *args: Any, device: int = 0) -> Any:
    """`partial(function, *static)`, compiled for arguments shaped like `args`.

    This returns before the compiler is done; the first call waits for it.
    """
    key = function, static, *_signature(args)
    future, double = _executable(key, device), key[-1]

    def call(*args: Any) -> Any:
        with jax.enable_x64(double):
            return future.result()(*args)

    return call


def output_layout(function: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    """The shapes and types that the same function returns, without compiling it."""
    return _traced(0, function, static, *_signature(args)).out_info


def _signature(args: Any) -> tuple[Any, ...]:
    leaves, layout = jax.tree.flatten(args)
    return layout, tuple((leaf.shape, leaf.dtype) for leaf in leaves), precision.DOUBLE.get()


@lru_cache(maxsize=96)
def _traced(index: int, function: Any, static: Any, layout: Any, leaves: Any, double: bool) -> Any:
    with jax.enable_x64(double):
        where = jax.device_put(0, device(index)).sharding
        specs = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(kind), sharding=where)
            for shape, kind in leaves
        ]
        args = jax.tree.unflatten(layout, specs)
        return jax.jit(lambda *args: function(*static, *args)).trace(*args)


@lru_cache(maxsize=1024)
def _executable(key: Any, index: int) -> Future[Any]:
    """Machine code is copied to other CPU clients, unless it calls back into Python. Code that came
    out of JAX's cache cannot be copied, but is there for each of them."""
    first: Any = _executable(key, 0) if index else None
    caching = jax.config.values["jax_compilation_cache_dir"]
    if first and not (accelerated() or _calls_back(key[2]) or caching):
        work = partial(_copied, first, index)
    else:
        with jax.enable_x64(key[-1]):
            work = partial(_built, _traced(index, *key).lower(), first)
    background = ThreadPoolExecutor(1)
    future = background.submit(jax.enable_x64(key[-1])(work))
    background.shutdown(wait=False)
    return future


def _built(lowered: Any, after: Future[Any] | None) -> Any:
    if after:
        after.result()
    # Eight lanes of doubles fill the widest registers, which XLA by default leaves unused.
    return lowered.compile({} if accelerated() else {"xla_cpu_prefer_vector_width": 512})


def _copied(original: Future[Any], index: int) -> Any:
    own = device(index)
    code, inputs, outputs = serialize_executable.serialize(original.result())
    return serialize_executable.deserialize_and_load(code, inputs, outputs, own.client, [own])


def _calls_back(layout: Any) -> bool:
    _, static = layout.node_data() or (None, None)
    own = any(isinstance(leaf, Traced) and leaf.calls_back for leaf in jax.tree.leaves(static))
    return own or any(map(_calls_back, layout.children()))
