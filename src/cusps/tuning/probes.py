"""What tuning learns of operators that it can only apply."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps.chains.compiler import OnDevices, compiled
from cusps.terms.term import Term


def on_device(
    function: Callable[[Sequence[Term], jax.Array], jax.Array], terms: Sequence[Term], x: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """x -> function(terms, x), compiled for arrays like `x`, from and to NumPy."""
    placed = OnDevices(list(terms)).on()
    call = compiled(function, (), placed, x)
    return lambda x: np.array(call(placed, x), float)


def row_weights(term: Term) -> jax.Array:
    return jnp.repeat(term.weight, term.offset.size // term.weight.size)[:, None]


def normal_products(terms: Sequence[Term], v: jax.Array) -> jax.Array:
    """A' W A v for each term, with W its weights."""
    products = [t.operator.adjoint(row_weights(t) * t.operator.apply(v[:, None])) for t in terms]
    return jnp.stack(products)[..., 0]


def largest_eigenvalue(apply: Callable[[np.ndarray], np.ndarray], size: int) -> float:
    """Of a positive map, by Lanczos's method, and a hundredth more so as to err high."""
    start = np.random.default_rng(0).normal(size=size)
    if size == 1 or not apply(start).any():
        return float(apply(start)[0] / start[0])
    operator = scipy.sparse.linalg.LinearOperator((size, size), apply, dtype=float)
    values, _ = scipy.sparse.linalg.eigsh(operator, 1, v0=start, tol=1e-2)
    return 1.01 * float(values[0])
