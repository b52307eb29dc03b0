"""A frame for a regression of any width."""

import numpy as np

from cusps.geometry.frame import Frame
from cusps.types import Points


class LowRankFrame(Frame):
    """Of the precision diag(`diagonal`) + rows' rows, at the cost of a product with `rows`."""

    def __init__(self, centre: np.ndarray, diagonal: np.ndarray, rows: np.ndarray) -> None:
        super().__init__(centre, diagonal**-0.5)
        _, values, self.axes = np.linalg.svd(rows * self.factor, full_matrices=False)
        self.cuts = 1 - (1 + values**2) ** -0.5

    def stretch(self, z: Points) -> Points:
        return self._narrowed(z) * self.factor

    def pull(self, gradient: Points) -> Points:
        return self._narrowed(gradient * self.factor)

    def _narrowed(self, z: Points) -> Points:
        return z - (z @ self.axes.T * self.cuts) @ self.axes
