"""Compile once for each layout of arguments and each device, in the background."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from cusps import precision


@cache
def devices() -> list[Any]:
    """JAX's accelerators if it has any, or else CPU devices that compute in the calling thread.

    JAX's own CPU device splits a long product over threads, so that its rounding, and soon every
    draw, depends on the number of cores. The chains fill the cores anyway. XLA takes its thread
    count from the environment only, and only while a client is made.
    """
    found = jax.local_devices()
    if found[0].platform != "cpu":
        return found
    before, os.environ["PJRT_NPROC"] = os.environ.get("PJRT_NPROC"), "1"
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=len(found))
    del os.environ["PJRT_NPROC"]
    if before is not None:
        os.environ["PJRT_NPROC"] = before
    return client.devices()


def accelerated() -> bool:
    return devices()[0].platform != "cpu"


class Placed:
    """A tree of arrays, with the copies of it that devices have asked for."""

    def __init__(self, tree: Any) -> None:
        self.tree, self._precision = tree, precision.DOUBLE.get()
        self._copies: dict[int, Any] = {}

    def on(self, device: int = 0) -> Any:
        if device not in self._copies:
            with jax.enable_x64(self._precision):
                arrays = jax.tree.map(np.asarray, self.tree)
                self._copies[device] = jax.device_put(arrays, devices()[device])
        return self._copies[device]


def compiled(
    function: Callable[..., Any], static: tuple[Any, ...], *args: Any, device: int = 0
) -> Any:
    """`partial(function, *static)`, compiled for arguments shaped like `args`.

    This returns before the compiler is done; the first call waits for it.
    """
    return _compiled(function, static, device, *_signature(args))


def output_layout(function: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    """The shapes and types that the same function returns, without compiling it."""
    return _traced(function, static, 0, *_signature(args)).out_info


def _signature(args: Any) -> tuple[Any, ...]:
    leaves, layout = jax.tree.flatten(args)
    return layout, tuple((leaf.shape, leaf.dtype) for leaf in leaves), precision.DOUBLE.get()


@lru_cache(maxsize=96)
def _traced(function: Any, static: Any, device: int, layout: Any, leaves: Any, double: bool) -> Any:
    with jax.enable_x64(double):
        where = jax.device_put(0, devices()[device]).sharding
        specs = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(kind), sharding=where)
            for shape, kind in leaves
        ]
        args = jax.tree.unflatten(layout, specs)
        return jax.jit(lambda *args: function(*static, *args)).trace(*args)


@lru_cache(maxsize=96)
def _compiled(*key: Any) -> Any:
    double = key[-1]
    with jax.enable_x64(double):
        lowered = _traced(*key).lower()
    background = ThreadPoolExecutor(1)
    future = background.submit(jax.enable_x64(double)(lowered.compile))
    background.shutdown(wait=False)

    def call(*args: Any) -> Any:
        with jax.enable_x64(double):
            return future.result()(*args)

    return call
