"""Two ways to convolve with no assumption about the edges, so that the result is smaller."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps.types import Pytree, Shape, Tree

_MOST_TAPS = 64  # Past this, sums of shifted copies cost as much as four Fourier transforms.


def convolver(kernel: np.ndarray, shape: Shape) -> Stencils | Transforms:
    """The faster way for an x of this shape. A Gaussian or a box splits into one line an axis."""
    peak = np.unravel_index(np.abs(kernel).argmax(), kernel.shape)
    lines = [
        kernel[tuple(slice(None) if b == a else slice(i, i + 1) for b, i in enumerate(peak))]
        / (kernel[peak] if a else 1)
        for a in range(kernel.ndim)
    ]
    splits = np.abs(functools.reduce(np.multiply, lines) - kernel).max() < 1e-14 * abs(kernel[peak])
    passes = lines if splits else [kernel]
    if sum(taps.size for taps in passes) <= _MOST_TAPS:
        return Stencils(passes)
    return Transforms(kernel, shape)


class Stencils(Pytree):
    def __init__(self, passes: list[np.ndarray]) -> None:
        self.passes = passes

    def __call__(self, x: jax.Array) -> jax.Array:
        for taps in self.passes:
            x = _stencil(taps, x)
        return x


@jax.custom_vjp
def _stencil(taps: Tree, x: jax.Array) -> jax.Array:
    x = jax.lax.optimization_barrier(x)  # or else XLA computes x again for every tap

    def shifted(tap: tuple[int, ...]) -> jax.Array:
        spans = zip(tap, taps.shape, x.shape, strict=False)
        return x[tuple(slice(k - 1 - i, n - i) for i, k, n in spans)]

    return functools.reduce(jnp.add, (taps[tap] * shifted(tap) for tap in np.ndindex(taps.shape)))


def _adjoint(taps: Tree, r: jax.Array) -> tuple[None, jax.Array]:
    """Another stencil. JAX's own adjoint pads once a tap, and takes three times as long."""
    margins = [(k - 1, k - 1) for k in taps.shape] + [(0, 0)] * (r.ndim - taps.ndim)
    return None, _stencil(jnp.flip(taps), jnp.pad(r, margins))


_stencil.defvjp(lambda taps, x: (_stencil(taps, x), taps), _adjoint)


class Transforms(Pytree):
    static = ("taps", "lengths")

    def __init__(self, kernel: np.ndarray, shape: Shape) -> None:
        self.taps = kernel.shape
        self.lengths = tuple(scipy.fft.next_fast_len(n, real=True) for n in shape[: kernel.ndim])
        response = np.fft.rfftn(kernel, self.lengths, range(kernel.ndim))
        self.response = response.reshape(response.shape + (1,) * (len(shape) - kernel.ndim))

    def __call__(self, x: jax.Array) -> jax.Array:
        axes = range(len(self.taps))
        product = jnp.fft.rfftn(x, self.lengths, axes) * self.response
        inside = tuple(slice(k - 1, n) for k, n in zip(self.taps, x.shape, strict=False))
        return jnp.fft.irfftn(product, self.lengths, axes)[inside]
