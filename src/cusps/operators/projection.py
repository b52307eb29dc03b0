"""Matrices that act on an image, such as those of tomography."""

import math

import jax
import numpy as np
import scipy
from numpy.typing import ArrayLike

from cusps import checks
from cusps.operators.base import Dense, Matrix, Operator, Sparse
from cusps.types import Entries, Pytree, Shape

_MOST_ENTRIES = 3 * 10**8  # about 10 GB, held both ways round
_MOST_PADDING = 3


class Shaped(Operator):
    """A matrix between arrays of these shapes. Along further axes of x it acts on each slice."""

    static = ("shape", "result")
    matrix_free = True  # It is to be treated as an image's operator, and never made dense.

    def __init__(self, entries: Entries, shape: Shape, result: Shape) -> None:
        self.shape, self.result = shape, result
        self.forth, self.back_again = _product(entries), _product(entries.T)

    def input_shape(self, output: Shape | None) -> Shape:
        return (*self.shape, *(output or ())[len(self.result) :])

    def output_shape(self, shape: Shape) -> Shape:
        if shape[: len(self.shape)] != self.shape:
            raise ValueError(f"the operator takes an x of shape {self.shape}, not {shape}")
        return (*self.result, *shape[len(self.shape) :])

    def apply(self, x: jax.Array) -> jax.Array:
        return self.forth.apply(x.reshape(math.prod(self.shape), -1)).reshape(-1, x.shape[1])

    def adjoint(self, r: jax.Array) -> jax.Array:
        return self.back_again.apply(r.reshape(math.prod(self.result), -1)).reshape(-1, r.shape[1])

    def matrix(self, size: int) -> Entries:
        slices = scipy.sparse.eye_array(size // math.prod(self.shape))
        return scipy.sparse.kron(self.forth.matrix(0), slices, "csr")


class Radon(Shaped):
    """The sinogram of an image with `size` pixels a side, at `angles` in degrees.

    It is that of scikit-image's `radon`: a row for each of `size` detectors, and a column an angle.
    """

    def __init__(self, angles: ArrayLike, size: int) -> None:
        angles, size = checks.finite_array("angles", angles), checks.count("size", size)
        if angles.ndim != 1 or not angles.size:
            raise ValueError("angles must list the angles in degrees")
        if 2.5 * angles.size * size**2 > _MOST_ENTRIES:
            raise ValueError(
                f"{angles.size:,} angles of {size:,} pixels a side are past the limit of "
                f"{_MOST_ENTRIES:,} entries"
            )
        by_angle = scipy.sparse.vstack([_view(a, size) for a in np.deg2rad(angles)], "csr")
        rows = np.arange(angles.size * size).reshape(-1, size).T.ravel()
        super().__init__(by_angle[rows], (size, size), (size, angles.size))


def _view(angle: float, size: int) -> Entries:
    """The sums down the columns of the image once it is turned, with bilinear interpolation."""
    down, across = np.indices((size, size)) - size // 2
    cos, sin = math.cos(angle), math.sin(angle)
    place = np.array([cos * down - sin * across, cos * across + sin * down]) + size // 2
    corners = np.floor(place) + np.indices((2, 2)).reshape(2, 4).T[..., None, None]
    shares = (1 - np.abs(place - corners)).prod(1)
    kept = (shares > 1e-12) & ((corners >= 0) & (corners < size)).all(1)
    pixels = (corners[:, 0] * size + corners[:, 1]).astype(np.int32)
    detectors = np.broadcast_to(np.arange(size, dtype=np.int32), kept.shape)
    return scipy.sparse.csr_array((shares[kept], (detectors[kept], pixels[kept])), (size, size**2))


class _Padded(Pytree):
    """Sparse rows of one length. To gather is several times faster than to scatter."""

    static = ("width",)

    def __init__(self, matrix: Entries) -> None:
        listed, self.width = matrix.tocoo(), matrix.shape[1]
        self.places = np.zeros((matrix.shape[0], np.diff(matrix.indptr).max()), np.int32)
        self.entries = np.zeros(self.places.shape)
        slots = listed.row, np.arange(matrix.nnz) - matrix.indptr[listed.row]
        self.places[slots], self.entries[slots] = listed.col, listed.data

    def apply(self, x: jax.Array) -> jax.Array:
        picked = x.at[self.places].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return (picked * self.entries[..., None]).sum(1)

    def matrix(self, size: int) -> Entries:
        rows = np.arange(len(self.places)).repeat(self.places.shape[1])
        listed = self.entries.ravel(), (rows, self.places.ravel())
        return scipy.sparse.csr_array(listed, (len(self.places), self.width))


def _product(entries: Entries) -> Matrix | _Padded:
    if isinstance(entries, np.ndarray):
        return Dense(entries).replace(transposed=None)
    matrix = scipy.sparse.csr_array(entries)
    even = np.diff(matrix.indptr).max() * matrix.shape[0] <= _MOST_PADDING * matrix.nnz
    return _Padded(matrix) if even else Sparse(matrix)
