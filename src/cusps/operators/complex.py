"""Operators on a complex image, whose real and imaginary parts lie along a last axis."""

import jax
import jax.numpy as jnp

from cusps.operators.base import Operator
from cusps.operators.grid import MatrixFree
from cusps.types import Shape


class Complex(Operator):
    """A(real part) + i A(imaginary part), for an A with complex results such as `Fourier`."""

    matrix_free = True

    def __init__(self, inner: Operator) -> None:
        self.inner = inner

    def input_shape(self, output: Shape | None) -> Shape | None:
        shape = self.inner.input_shape(output)
        return shape and (*shape, 2)

    def output_shape(self, shape: Shape) -> Shape:
        return self.inner.output_shape(shape[:-1])

    def bind(self, shape: Shape) -> Operator:
        return Complex(self.inner.bind(shape[:-1]))

    def apply(self, x: jax.Array) -> jax.Array:
        chains = x.shape[1]
        r = self.inner.apply(x.reshape(-1, 2 * chains)).reshape(-1, 2, 2, chains)
        return jnp.stack([r[:, 0, 0] - r[:, 1, 1], r[:, 1, 0] + r[:, 0, 1]], 1).reshape(-1, chains)

    def adjoint(self, r: jax.Array) -> jax.Array:
        chains = r.shape[1]
        pairs = r.reshape(-1, 2, chains)
        both = jnp.stack([pairs, jnp.stack([pairs[:, 1], -pairs[:, 0]], 1)], 2)
        return self.inner.adjoint(both.reshape(-1, 2 * chains)).reshape(-1, chains)


class Joined(MatrixFree):
    """The last two axes as one, so that a norm of differences does not depend on the phase."""

    def input_shape(self, output: Shape | None) -> None:
        return None

    def forward(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-2], -1)
