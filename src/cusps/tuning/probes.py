"""What tuning learns of operators that it can only apply."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps.chains.compiler import OnDevices, compiled
from cusps.terms.target import Part
from cusps.terms.term import Term


def on_device(
    function: Callable[[Sequence[Part], jax.Array], jax.Array], terms: Sequence[Part], x: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """x -> function(terms, x), compiled for arrays like `x`, from and to NumPy."""
    placed = OnDevices(list(terms)).on()
    call = compiled(function, (), placed, x)
    return lambda x: np.array(call(placed, x), float)


def row_weights(term: Term) -> jax.Array:
    return jnp.repeat(term.stiffness(), term.offset.size // term.weight.size)[:, None]


def normal_products(parts: Sequence[Part], v: jax.Array) -> jax.Array:
    """A' W A v for each term, with W its `stiffness`. Any other part counts as the identity."""

    def product(part: Part, v: jax.Array) -> jax.Array:
        if not isinstance(part, Term):
            return v
        return part.operator.adjoint(row_weights(part) * part.operator.apply(v))

    return jnp.stack([product(part, v[:, None]) for part in parts])[..., 0]


def largest_eigenvalue(apply: Callable[[np.ndarray], np.ndarray], size: int) -> float:
    """Of a positive map, by Lanczos's method, and a hundredth more so as to err high."""
    start = np.random.default_rng(0).normal(size=size)
    if size == 1 or not apply(start).any():
        return float(apply(start)[0] / start[0])
    operator = scipy.sparse.linalg.LinearOperator((size, size), apply, dtype=float)
    values, _ = scipy.sparse.linalg.eigsh(operator, 1, v0=start, tol=1e-2)
    return 1.01 * float(values[0])
