"""Products in single precision, where that cannot be told from double and is twice as fast.

In a fitted frame every number is of about the size of an sd, so seven digits leave the potential
right to about five decimals.
"""

import jax
import jax.numpy as jnp
import numpy as np

from cusps.backend import accelerated
from cusps.terms.capabilities import Convex, Smoothable
from cusps.terms.target import Summand
from cusps.terms.term import Term
from cusps.types import Array, Evaluation, Pytree

_LEAST_ENTRIES = 1024  # With fewer, converting costs more than it saves.
_ROUNDING, _ALLOWED = 2.0**-24, 1e-4  # of a number, and of the potential


class SingleTerm(Pytree):
    """Here a chain is a row, since eight singles would not fill a register. Each loss is counted
    from its value at z = 0, so that their sum stays small."""

    def __init__(self, term: Smoothable) -> None:
        self.transposed = np.ascontiguousarray(term.operator.matrix(0).T, np.float32)
        self.term = jax.tree.map(_rounded, term.replace(operator=None))
        rows = np.zeros(term.offset.size)
        self.base = _rounded(term.weight * term.smoothed(-term.offset, rows + 1e-20)[0])
        self.constant = self.base.sum(dtype=float)

    def evaluate(self, z: jax.Array) -> Evaluation:
        barrier = jax.lax.optimization_barrier  # What XLA would fuse across these is slower.
        r = barrier(z.T.astype(jnp.float32)) @ self.transposed - self.term.offset
        value, slope = (a[..., 0] for a in jax.vmap(self.term.weighted)(r[..., None]))
        gradient = jnp.inner(self.transposed, slope)
        return barrier(value - self.base).sum(1).astype(z.dtype) + self.constant, gradient.astype(
            z.dtype
        )


def _rounded(numbers: Array) -> np.ndarray:
    return np.clip(numbers, -1e30, 1e30).astype(np.float32)


def rounded(term: Term) -> Summand:
    """A dense term of z ~ N(0, I), in single precision unless a wild row forbids it."""
    matrix = term.operator.matrix(0)
    if matrix.size < _LEAST_ENTRIES or accelerated():  # A GPU would keep fewer digits still.
        return term
    if not (isinstance(term, Convex) and isinstance(term, Smoothable)):
        return term
    sizes = np.abs(term.offset) + 3 * np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    error = _ROUNDING * term.largest_slope * np.linalg.norm(term.per_row(term.weight) * sizes)
    in_range = 1e-12 < sizes.max() < 1e12
    return SingleTerm(term) if error < _ALLOWED and in_range else term
