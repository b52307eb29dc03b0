"""Call a NumPy function from compiled code."""

import threading
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from cusps.types import Evaluation

_ONE_AT_A_TIME = threading.Lock()  # A force field or a solver is seldom safe under threads.


def call_back(
    function: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], x: jax.Array
) -> Evaluation:
    """The value and gradient that `function` gives at x. Under `vmap` there is one trip for all.

    Numbers travel as pairs of 32-bit words, because JAX would round them to single precision in a
    thread where double precision is not switched on.
    """
    if x.dtype != np.float64:
        raise TypeError("a NumPy function is called in double precision only")
    shape, size = x.shape, x.size

    def on_host(words: np.ndarray) -> np.ndarray:
        points = np.array(words).view(float).reshape(-1, size)
        results = np.full((len(points), 1 + size), np.nan)
        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            for row in np.flatnonzero(np.isfinite(points).all(1)):
                value, gradient = function(points[row].reshape(shape))
                results[row, 0], results[row, 1:] = value, gradient.ravel()
        return results.view(np.uint32).reshape(*words.shape[:-2], 1 + size, 2)

    words = jax.lax.bitcast_convert_type(x.ravel(), jnp.uint32)
    layout = jax.ShapeDtypeStruct((1 + size, 2), jnp.uint32)
    words = jax.pure_callback(on_host, layout, words, vmap_method="expand_dims")
    results = jax.lax.bitcast_convert_type(words, jnp.float64)
    return results[0], results[1:].reshape(shape)
