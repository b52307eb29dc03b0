"""Linear maps from x to a term's residual.

Compiled code sees x flattened, with one column a chain, so `apply` maps (size, chains) to
(rows, chains).
"""

import math
import sys
from abc import ABC, abstractmethod
from typing import overload

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from numpy.typing import ArrayLike

from cusps import checks, precision
from cusps.types import Array, Entries, Pytree, Shape

# Up to this many entries a fused loop is faster than a call to the matrix library.
_SMALL_MATRIX = 144
# A product with a transpose is about twice as fast from a copy, made up to this many entries.
_MOST_COPIED = 2**22
_FEW_COLUMNS = 4  # Fewer are faster one at a time.


def multiply(matrix: Array, columns: jax.Array) -> jax.Array:
    """`matrix @ columns` inside compiled code."""
    if matrix.shape[1] == 1:
        return columns * matrix
    if matrix.size <= _SMALL_MATRIX and (len(matrix) > 1 or columns.shape[1] < 16):
        return (columns[:, None] * matrix.T[:, :, None]).sum(0)
    if columns.shape[1] < _FEW_COLUMNS:
        return jnp.stack([matrix @ column for column in columns.T], axis=1)
    return jnp.matmul(matrix, columns)


class Operator(Pytree, ABC):
    """A linear map and its adjoint. The last three methods are those of a bound operator."""

    __array_ufunc__ = None  # so that `matrix @ operator` comes here

    @property
    def matrix_free(self) -> bool:
        """Whether `matrix` is dear."""
        return False

    def input_shape(self, output: Shape | None) -> Shape | None:
        """The shape of x, if it follows from the operator and from `output`, the residual's."""
        return None

    @abstractmethod
    def output_shape(self, shape: Shape) -> Shape:
        """The residual's shape when x has `shape`."""

    def bind(self, shape: Shape) -> Operator:
        """The operator for an x of this shape."""
        return self

    def apply(self, x: jax.Array) -> jax.Array:
        raise NotImplementedError

    def adjoint(self, r: jax.Array) -> jax.Array:
        raise NotImplementedError

    def matrix(self, size: int) -> Entries:
        """The map as a NumPy or SciPy sparse array with `size` columns."""
        raise NotImplementedError

    def __matmul__(self, inner: object) -> Operator:
        return Composed(self, as_operator("the right side of @", inner))

    def __rmatmul__(self, outer: object) -> Operator:
        return Composed(as_operator("the left side of @", outer), self)

    @overload
    def __call__(self, x: jax.Array) -> jax.Array: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, x: ArrayLike) -> np.ndarray: ...
    def __call__(self, x: ArrayLike) -> Array:
        """The map applied to one array. Of a JAX array, it works under `jit`, `grad` and `vmap`."""
        if isinstance(x, jax.Array):
            with precision.chosen(precision.of_jax()):
                shape, bound = self.output_shape(x.shape), self.bind(x.shape)
            return jax.jit(type(bound).apply)(bound, x.astype(float).reshape(-1, 1)).reshape(shape)
        x = checks.finite_array("x", x)
        shape = self.output_shape(x.shape)
        return self.bind(x.shape)._once("apply", x.reshape(-1, 1)).reshape(shape)

    def back(self, r: np.ndarray, shape: Shape) -> np.ndarray:
        """The adjoint applied to one array, for an x of this shape."""
        return self.bind(shape)._once("adjoint", r.reshape(-1, 1)).reshape(shape)

    def _once(self, method: str, columns: np.ndarray) -> np.ndarray:
        """A bound operator's method, compiled, from and to NumPy."""
        with jax.enable_x64():
            return np.array(jax.jit(getattr(type(self), method))(self, columns))


class Composed(Operator):
    static = ("middle",)
    middle = 0  # the size of inner @ x, once bound

    def __init__(self, outer: Operator, inner: Operator) -> None:
        self.outer, self.inner = outer, inner

    @property
    def matrix_free(self) -> bool:
        return self.outer.matrix_free or self.inner.matrix_free

    def input_shape(self, output: Shape | None) -> Shape | None:
        return self.inner.input_shape(self.outer.input_shape(output))

    def output_shape(self, shape: Shape) -> Shape:
        middle = self.inner.output_shape(shape)
        if (needed := self.outer.input_shape(None)) not in (None, middle):
            raise ValueError(f"in A @ B, B gives shape {middle}, but A takes shape {needed}")
        return self.outer.output_shape(middle)

    def bind(self, shape: Shape) -> Operator:
        middle = self.inner.output_shape(shape)
        outer, inner = self.outer.bind(middle), self.inner.bind(shape)
        bound = self.replace(outer=outer, inner=inner, middle=math.prod(middle))
        return bound if self.matrix_free else as_operator("A @ B", bound.matrix(math.prod(shape)))

    def apply(self, x: jax.Array) -> jax.Array:
        return self.outer.apply(self.inner.apply(x))

    def adjoint(self, r: jax.Array) -> jax.Array:
        return self.inner.adjoint(self.outer.adjoint(r))

    def matrix(self, size: int) -> Entries:
        return self.outer.matrix(self.middle) @ self.inner.matrix(size)


class Identity(Operator):
    def input_shape(self, output: Shape | None) -> Shape | None:
        return output

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def apply(self, x: jax.Array) -> jax.Array:
        return x

    def adjoint(self, r: jax.Array) -> jax.Array:
        return r

    def matrix(self, size: int) -> Entries:
        return Repeat(1).matrix(size)


class Repeat(Operator):
    """Stack `times` copies of x along a new first axis, one for each observation of it."""

    static = ("times",)

    def __init__(self, times: int) -> None:
        self.times = checks.count("times", times)

    def input_shape(self, output: Shape | None) -> Shape | None:
        return output[1:] if output else None

    def output_shape(self, shape: Shape) -> Shape:
        return (self.times, *shape)

    def apply(self, x: jax.Array) -> jax.Array:
        return jnp.tile(x, (self.times, 1))

    def adjoint(self, r: jax.Array) -> jax.Array:
        return r.reshape(self.times, -1, r.shape[-1]).sum(0)

    def matrix(self, size: int) -> Entries:
        rows = np.arange(self.times * size)
        return scipy.sparse.csr_array((np.ones(rows.size), (rows, rows % size)))


class Matrix(Operator):
    """An operator on vectors that is given by its entries."""

    static = ("shape",)
    shape: tuple[int, int]

    def input_shape(self, output: Shape | None) -> Shape:
        return self.shape[1:]

    def output_shape(self, shape: Shape) -> Shape:
        return self.shape[:1]


class Dense(Matrix):
    def __init__(self, entries: np.ndarray) -> None:
        self.entries = entries
        self.shape = entries.shape
        self.transposed = entries.T.copy() if entries.size <= _MOST_COPIED else None

    def bind(self, shape: Shape) -> Operator:
        return Dense(self.entries)  # The caller may have changed them in place since.

    def apply(self, x: jax.Array) -> jax.Array:
        return multiply(self.entries, x)

    def adjoint(self, r: jax.Array) -> jax.Array:
        return multiply(self.entries.T if self.transposed is None else self.transposed, r)

    def matrix(self, size: int) -> Entries:
        return self.entries


class Sparse(Matrix):
    def __init__(self, matrix: Entries) -> None:
        listed = matrix.tocsr().tocoo()
        self.rows, self.columns = listed.row, listed.col
        self.entries = listed.data.astype(float)
        self.shape = matrix.shape

    def apply(self, x: jax.Array) -> jax.Array:
        products = self.entries[:, None] * x[self.columns]
        return jax.ops.segment_sum(products, self.rows, self.shape[0], indices_are_sorted=True)

    def adjoint(self, r: jax.Array) -> jax.Array:
        products = self.entries[:, None] * r[self.rows]
        return jax.ops.segment_sum(products, self.columns, self.shape[1])

    def matrix(self, size: int) -> Entries:
        return scipy.sparse.csr_array((self.entries, (self.rows, self.columns)), shape=self.shape)


def as_operator(name: str, operator: Entries) -> Operator:
    """Check what the user passed as an operator."""
    if operator is None:
        return Identity()
    if isinstance(operator, Operator):
        return operator
    if callable(operator):
        raise TypeError(f"{name} is a function; wrap it in cusps.operators.Linear(function, shape)")
    # Whoever holds a sparse matrix has imported SciPy already; the others need not wait for it.
    is_sparse = "scipy.sparse" in sys.modules and scipy.sparse.issparse(operator)
    if not is_sparse:
        operator = checks.finite_array(name, operator)
    elif operator.nnz:
        checks.finite_array(f"{name} (its stored entries)", operator.tocoo().data)
    if operator.ndim != 2:
        raise ValueError(
            f"{name} must be a matrix, but has shape {operator.shape}. For one column use "
            "operator[:, None]; data and weights go in offset= and weight="
        )
    return Sparse(operator) if is_sparse else Dense(operator)
