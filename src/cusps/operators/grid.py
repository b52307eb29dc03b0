"""Matrix-free operators on signals and images. Their adjoints are derived by JAX.

They act on the leading axes of x, so a trailing colour axis passes through.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from numpy.typing import ArrayLike

from cusps import checks, precision
from cusps.operators.base import Operator
from cusps.operators.convolve import convolver
from cusps.tracing import TracedFunction, trace
from cusps.types import Array, Entries, Shape

_MOST_ENTRIES = 5 * 10**7  # 400 MB


class MatrixFree(Operator):
    static: ClassVar[tuple[str, ...]] = ("shape",)
    shape: Shape = ()  # of x, once bound
    matrix_free = True

    @abstractmethod
    def forward(self, x: jax.Array) -> jax.Array:
        """The map on one x in its own shape."""

    def input_shape(self, output: Shape | None) -> Shape | None:
        return output

    def output_shape(self, shape: Shape) -> Shape:
        return jax.eval_shape(self.bind(shape).forward, jax.ShapeDtypeStruct(shape, "f")).shape

    def bind(self, shape: Shape) -> Self:
        return self.replace(shape=tuple(shape))

    def apply(self, x: jax.Array) -> jax.Array:
        chains = x.shape[1]
        return jax.vmap(self.forward, -1, -1)(x.reshape(*self.shape, chains)).reshape(-1, chains)

    def adjoint(self, r: jax.Array) -> jax.Array:
        return jax.vjp(self.apply, jnp.zeros((math.prod(self.shape), r.shape[1]), r.dtype))[1](r)[0]

    def matrix(self, size: int) -> Entries:
        if size * size > _MOST_ENTRIES:
            raise ValueError(
                f"this needs the entries of {type(self).__name__}, which are too many for an x of "
                f"{size:,} numbers. Leave the sampler out"
            )
        return self._once("apply", np.eye(size))

    def _leading(self, array: np.ndarray, shape: Shape) -> Self:
        if shape[: array.ndim] != array.shape:
            name = type(self).__name__
            raise ValueError(f"the mask of {name} has shape {array.shape}, but x has {shape}")
        return self.replace(shape=tuple(shape))


def _trailing(array: np.ndarray, ndim: int) -> np.ndarray:
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def _mask(mask: ArrayLike) -> np.ndarray:
    mask = checks.finite_array("mask", mask)
    if not mask.ndim or not np.isin(mask, (0, 1)).all() or not mask.any():
        raise ValueError("mask must be an array of True and False, with True where there is data")
    return mask


class Difference(MatrixFree):
    """Forward differences along `axes` (by default all), stacked in a new last axis.

    They do not wrap round: the last one along each axis is zero. `Norms(Difference())` is isotropic
    total variation, and `L1(Difference())` anisotropic. Each is divided by its axis's `spacing`.
    """

    static = ("shape", "axes", "spacing")

    def __init__(
        self, axes: Sequence[int] | None = None, spacing: Sequence[float] | None = None
    ) -> None:
        self.spacing = tuple(
            checks.number("spacing", s) for s in (() if spacing is None else spacing)
        )
        self.axes = () if axes is None else tuple(np.atleast_1d(axes).tolist())

    def input_shape(self, output: Shape | None) -> Shape | None:
        return output[:-1] if output else None

    def bind(self, shape: Shape) -> Self:
        if not shape:
            raise ValueError("Difference needs an array x; pass one as init")
        axes = np.lib.array_utils.normalize_axis_tuple(self.axes or range(len(shape)), len(shape))
        if len(self.spacing) not in (0, len(axes)):
            raise ValueError(f"spacing must have {len(axes)} numbers, one for each axis")
        return self.replace(
            shape=tuple(shape), axes=axes, spacing=self.spacing or (1.0,) * len(axes)
        )

    def each(self, x: jax.Array) -> list[jax.Array]:
        return [
            jnp.pad(jnp.diff(x, axis=axis) / step, [(0, int(i == axis)) for i in range(x.ndim)])
            for axis, step in zip(self.axes, self.spacing, strict=True)
        ]

    def forward(self, x: jax.Array) -> jax.Array:
        return jnp.stack(self.each(x), -1)

    def matrix(self, size: int) -> Entries:
        index, eye = np.arange(size).reshape(self.shape), scipy.sparse.eye_array(size, format="csr")
        ahead = [index.take(np.arange(self.shape[a]) + 1, a, mode="clip") for a in self.axes]
        steps = eye[np.stack(ahead, -1).ravel()] - eye[index.repeat(len(ahead))]
        return scipy.sparse.diags_array(1 / np.tile(self.spacing, size)) @ steps


class Convolution(MatrixFree):
    """Convolution with `kernel`, centred as in `scipy.ndimage.convolve`.

    Beyond its edge x is taken to "reflect" or to "wrap" round. With "valid" nothing is assumed, and
    the result is smaller than x by the kernel's size less one.
    """

    static = ("shape", "boundary")
    valid: Callable[[jax.Array], jax.Array]  # the convolution of a padded x, once bound

    def __init__(self, kernel: ArrayLike, boundary: str = "reflect") -> None:
        self.kernel, self.boundary = checks.finite_array("kernel", kernel), boundary
        if not self.kernel.ndim or not self.kernel.any():
            raise ValueError("kernel must be an array with an entry that is not zero")
        if boundary not in ("reflect", "wrap", "valid"):
            raise ValueError(f'boundary must be "reflect", "wrap" or "valid", not {boundary!r}')

    def margins(self, ndim: int) -> list[tuple[int, int]]:
        """How far the kernel reaches before and after a point, along each axis."""
        return [((k - 1) // 2, k // 2) for k in _trailing(self.kernel, ndim).shape]

    def input_shape(self, output: Shape | None) -> Shape | None:
        if output is None or self.boundary != "valid" or len(output) < self.kernel.ndim:
            return output
        return tuple(n + sum(m) for n, m in zip(output, self.margins(len(output)), strict=True))

    def bind(self, shape: Shape) -> Self:
        taps = self.kernel.shape
        if len(taps) > len(shape) or any(k > n for k, n in zip(taps, shape, strict=False)):
            raise ValueError(f"a kernel of shape {taps} does not fit in an x of shape {shape}")
        pads = [sum(pad) * (self.boundary != "valid") for pad in self.margins(len(shape))]
        padded = tuple(n + pad for n, pad in zip(shape, pads, strict=True))
        return self.replace(shape=tuple(shape), valid=convolver(self.kernel, padded))

    def forward(self, x: jax.Array) -> jax.Array:
        if self.boundary != "valid":
            x = jnp.pad(x, self.margins(x.ndim), "wrap" if self.boundary == "wrap" else "symmetric")
        return self.valid(x)


class Mask(MatrixFree):
    """x where `mask` is True, and zero elsewhere."""

    def __init__(self, mask: ArrayLike) -> None:
        self.mask = _mask(mask)

    def bind(self, shape: Shape) -> Self:
        return self._leading(self.mask, shape)

    def forward(self, x: jax.Array) -> jax.Array:
        return x * _trailing(self.mask, x.ndim)


class Downsample(MatrixFree):
    """The mean of each block of `factor` by `factor` entries in the first two axes."""

    static = ("shape", "factor")

    def __init__(self, factor: int) -> None:
        self.factor = checks.count("factor", factor)

    def input_shape(self, output: Shape | None) -> Shape | None:
        return None if output is None else (*(n * self.factor for n in output[:2]), *output[2:])

    def forward(self, x: jax.Array) -> jax.Array:
        if not x.ndim or any(n % self.factor for n in x.shape[:2]):
            raise ValueError(f"an x of shape {x.shape} cannot be cut into blocks of {self.factor}")
        for axis, n in enumerate(x.shape[:2]):
            blocks = (*x.shape[:axis], n // self.factor, self.factor, *x.shape[axis + 1 :])
            x = x.reshape(blocks).mean(axis + 1)
        return x


class Fourier(MatrixFree):
    """`np.fft.fftn(x, norm="ortho")` where `mask` is True, and zero elsewhere, as in MRI.

    The zero frequency comes first. Real and imaginary parts are stacked in a new last axis.
    """

    def __init__(self, mask: ArrayLike) -> None:
        self.mask = _mask(mask)

    def input_shape(self, output: Shape | None) -> Shape | None:
        return output[:-1] if output else None

    def bind(self, shape: Shape) -> Self:
        return self._leading(self.mask, shape)

    def forward(self, x: jax.Array) -> jax.Array:
        waves = jnp.fft.fftn(x, axes=range(self.mask.ndim), norm="ortho")
        return jnp.stack([waves.real, waves.imag], -1) * _trailing(self.mask, x.ndim + 1)


class Linear(MatrixFree):
    """Any linear JAX function of an x of this `shape`. It is checked to be linear."""

    static = ("shape", "function", "traced", "result")
    traced: TracedFunction | None = None  # once bound

    def __init__(
        self, function: Callable[[jax.Array], jax.Array], shape: Sequence[int] | int
    ) -> None:
        self.shape = tuple(checks.count("shape", n) for n in np.atleast_1d(shape).tolist())
        self.function: Callable[[jax.Array], jax.Array] | None = function
        self.data: list[Array] = []
        a, b = np.random.default_rng(0).normal(size=(2, *self.shape))
        with precision.chosen(True):
            traced, data = trace(function, self.shape)
        with jax.enable_x64():
            results = [traced.run(data, jnp.asarray(x))[0] for x in (a, b, 3 * b - 100 * a)]
        first, second, both = (checks.finite_array("the function's result", r) for r in results)
        if np.abs(3 * second - 100 * first - both).max() > 1e-5 * np.abs(both).max():
            raise ValueError("the function in Linear is not linear; a constant goes in offset=")
        self.result = both.shape

    def input_shape(self, output: Shape | None) -> Shape:
        return self.shape

    def output_shape(self, shape: Shape) -> Shape:
        return self.result

    def bind(self, shape: Shape) -> Self:
        assert self.function
        traced, data = trace(self.function, self.shape)
        return self.replace(function=None, traced=traced, data=data)

    def forward(self, x: jax.Array) -> jax.Array:
        assert self.traced
        return self.traced.run(self.data, x)[0].astype(x.dtype)
