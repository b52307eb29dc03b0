"""Compile once for each layout of arguments, in the background."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client


@cache
def _device() -> jax.sharding.Sharding:
    """JAX's accelerator if it has one, or else a CPU that computes in the calling thread.

    JAX's own CPU device splits a long product over threads, so that its rounding, and soon every
    draw, depends on the number of cores. The chains fill the cores anyway. XLA takes its thread
    count from the environment only, and only while a client is made.
    """
    device = jax.devices()[0]
    if device.platform == "cpu":
        before, os.environ["PJRT_NPROC"] = os.environ.get("PJRT_NPROC"), "1"
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
        device = client.devices()[0]
        del os.environ["PJRT_NPROC"]
        if before is not None:
            os.environ["PJRT_NPROC"] = before
    return jax.device_put(0, device).sharding


def to_device(tree: Any) -> Any:
    """`tree` with every leaf on the device, in double precision."""
    with jax.enable_x64():
        return jax.device_put(jax.tree.map(np.asarray, tree), _device())


def compiled(function: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    """`partial(function, *static)`, compiled for arguments shaped like `args`.

    This returns before the compiler is done; the first call waits for it.
    """
    return _compiled(function, static, *_signature(args))


def output_layout(function: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    """The shapes and types that the same function returns, without compiling it."""
    return _traced(function, static, *_signature(args)).out_info


def _signature(args: Any) -> tuple[Any, Any]:
    leaves, layout = jax.tree.flatten(args)
    return layout, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


@lru_cache(maxsize=96)
def _traced(function: Callable[..., Any], static: tuple[Any, ...], layout: Any, leaves: Any) -> Any:
    with jax.enable_x64():
        specs = [jax.ShapeDtypeStruct(*leaf, sharding=_device()) for leaf in leaves]
        args = jax.tree.unflatten(layout, specs)
        return jax.jit(lambda *args: function(*static, *args)).trace(*args)


@lru_cache(maxsize=96)
def _compiled(*key: Any) -> Any:
    with jax.enable_x64():
        lowered = _traced(*key).lower()
    background = ThreadPoolExecutor(1)
    future = background.submit(jax.enable_x64()(lowered.compile))
    background.shutdown(wait=False)

    def call(*args: Any) -> Any:
        with jax.enable_x64():
            return future.result()(*args)

    return call
