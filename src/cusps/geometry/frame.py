"""The coordinates in which chains run."""

import numpy as np

from cusps.geometry.warps import Warp
from cusps.types import Entries, Points, Pytree

# Past this size a dense factor costs more to fit and to apply than it saves.
DENSE_LIMIT = 1000


class Frame(Pytree):
    """x = centre + factor @ z. A one-dimensional factor stands for a diagonal matrix.

    Read as the Gaussian that z ~ N(0, I) gives, a frame is also an approximation of the target.
    A `warp` bends x after that. Methods take one point a row.
    """

    def __init__(self, centre: np.ndarray, factor: np.ndarray, warp: Warp | None = None) -> None:
        self.centre, self.factor, self.warp = centre, factor, warp

    @classmethod
    def unit(cls, centre: np.ndarray) -> Frame:
        """A dense frame of scale 1."""
        return cls(centre, np.eye(centre.size))

    @classmethod
    def shifted(cls, centre: np.ndarray) -> Frame:
        """x = centre + z."""
        return cls(centre, np.ones(centre.size))

    @property
    def dense(self) -> bool:
        return self.factor.ndim == 2

    @property
    def diagonal(self) -> bool:
        return not self.dense

    @property
    def rank(self) -> int:
        """Of what is added to the factor."""
        return 0

    @property
    def sd(self) -> np.ndarray:
        return np.linalg.norm(self.factor, axis=1) if self.dense else self.factor

    def variances(self) -> np.ndarray:
        """Along the principal axes."""
        return (np.linalg.svdvals(self.factor) if self.dense else self.factor) ** 2

    def row_sd(self, matrix: Entries) -> np.ndarray:
        """The sd of each entry of `matrix @ x`."""
        if not self.dense:
            return np.sqrt(matrix**2 @ self.factor**2)
        pieces = (matrix[i : i + 4096] @ self.factor for i in range(0, matrix.shape[0], 4096))
        return np.concatenate([np.linalg.norm(piece, axis=1) for piece in pieces])

    def stretch(self, z: Points) -> Points:
        return z @ self.factor.T if self.dense else z * self.factor

    def pull(self, gradient: Points) -> Points:
        """A gradient in x as one in z."""
        return gradient @ self.factor if self.dense else gradient * self.factor

    def push(self, gradient: np.ndarray) -> np.ndarray:
        """The inverse of `pull`, unless the frame is dense."""
        return gradient / self.factor

    def plain(self) -> Frame:
        """With nothing but a factor."""
        return self

    def to_x(self, z: Points) -> Points:
        straight = self.stretch(z) + self.centre
        return self.warp.to_x(straight) if self.warp else straight

    def to_z(self, x: Points) -> Points:
        shifted = (self.warp.to_w(x) if self.warp else x) - self.centre
        if not self.dense:
            return shifted / self.factor
        return shifted.__array_namespace__().linalg.solve(self.factor, shifted.T).T

    def then(self, inner: Frame) -> Frame:
        """The frame of w, where z = inner.centre + inner.factor @ w."""
        factor = self.factor @ inner.factor if inner.dense else self.factor * inner.factor
        return Frame(self.stretch(inner.centre) + self.centre, factor, self.warp)


class LowRankFrame(Frame):
    """Before a diagonal factor, z is stretched by `scales` along the orthonormal rows of `axes`."""

    def __init__(
        self,
        centre: np.ndarray,
        factor: np.ndarray,
        axes: np.ndarray,
        scales: np.ndarray,
        warp: Warp | None = None,
    ) -> None:
        super().__init__(centre, factor, warp)
        self.axes, self.scales = np.ascontiguousarray(axes), scales

    @classmethod
    def of_precision(cls, centre: np.ndarray, diagonal: np.ndarray, rows: np.ndarray) -> Frame:
        """Of diag(`diagonal`) + rows' rows."""
        _, values, axes = np.linalg.svd(rows * diagonal**-0.5, full_matrices=False)
        return cls(centre, diagonal**-0.5, axes, (1 + values**2) ** -0.5)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def diagonal(self) -> bool:
        return False

    @property
    def sd(self) -> np.ndarray:
        return self.factor * np.sqrt(np.maximum(1 + (self.scales**2 - 1) @ self.axes**2, 1e-16))

    def row_sd(self, matrix: Entries) -> np.ndarray:
        along = (matrix @ (self.axes * self.factor).T) ** 2 @ (self.scales**2 - 1)
        whole = matrix**2 @ self.factor**2
        return np.sqrt(np.maximum(whole + along, 1e-16 * whole))

    def stretch(self, z: Points) -> Points:
        return self._along(z, self.scales) * self.factor

    def pull(self, gradient: Points) -> Points:
        return self._along(gradient * self.factor, self.scales)

    def push(self, gradient: np.ndarray) -> np.ndarray:
        return self._along(gradient, 1 / self.scales) / self.factor

    def to_z(self, x: Points) -> Points:
        return self._along(super().to_z(x), 1 / self.scales)

    def then(self, inner: Frame) -> Frame:
        """Roughly: as if a diagonal `inner` came after the axes."""
        centre = self.stretch(inner.centre) + self.centre
        return self.replace(centre=centre, factor=self.factor * inner.factor)

    def plain(self) -> Frame:
        """Past the dense limit it keeps only each coordinate's sd."""
        size = len(self.centre)
        factor = self.stretch(np.eye(size)).T if size <= DENSE_LIMIT else self.sd
        return Frame(self.centre, factor, self.warp)

    def _along(self, z: Points, scales: np.ndarray) -> Points:
        return z + (z @ self.axes.T * (scales - 1)) @ self.axes
