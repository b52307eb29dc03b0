"""Compile once for each layout of arguments, in the background."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import jax
import numpy as np

# Chains already fill the cores, and a product split over threads would round by their number.
_OPTIONS: Any = {"xla_cpu_multi_thread_eigen": False}


def to_device(tree: Any) -> Any:
    """`tree` with every leaf on the device, in double precision."""
    with jax.enable_x64():
        return jax.device_put(jax.tree.map(np.asarray, tree))


def compiled(function: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    """`partial(function, *static)`, compiled for arguments shaped like `args`.

    This returns before the compiler is done; the first call waits for it.
    """
    leaves, layout = jax.tree.flatten(args)
    return _compiled(function, static, layout, tuple((leaf.shape, leaf.dtype) for leaf in leaves))


@lru_cache(maxsize=96)
def _compiled(
    function: Callable[..., Any], static: tuple[Any, ...], layout: Any, leaves: Any
) -> Any:
    with jax.enable_x64():
        args = jax.tree.unflatten(layout, [jax.ShapeDtypeStruct(*leaf) for leaf in leaves])
        lowered = jax.jit(lambda *args: function(*static, *args)).lower(*args)
    background = ThreadPoolExecutor(1)
    future = background.submit(jax.enable_x64()(lowered.compile), _OPTIONS)
    background.shutdown(wait=False)

    def call(*args: Any) -> Any:
        with jax.enable_x64():
            return future.result()(*args)

    return call
