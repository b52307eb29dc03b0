"""Maps x(w) of each coordinate by itself, which give a target a shape that a frame can fit."""

from abc import ABC, abstractmethod

import numpy as np

from cusps.types import Points, Pytree


class Warp(Pytree, ABC):
    """Methods take one point a row."""

    @abstractmethod
    def to_x(self, w: Points) -> Points: ...

    @abstractmethod
    def to_w(self, x: Points) -> Points: ...

    @abstractmethod
    def stretch(self, w: Points) -> tuple[Points, Points]:
        """dx / dw, and the slope of its logarithm."""

    def log_stretch(self, w: Points) -> Points:
        return w.__array_namespace__().log(self.stretch(w)[0]).sum(-1)


class Sinh(Warp):
    """x = centre + scale sinh((w - centre) / scale) in the `heavy` coordinates, and elsewhere w.

    A tail that falls off as a power of x does so exponentially in w.
    """

    def __init__(self, centre: np.ndarray, scale: np.ndarray, heavy: np.ndarray) -> None:
        self.centre, self.scale, self.heavy = centre, scale, heavy

    def to_x(self, w: Points) -> Points:
        xp = w.__array_namespace__()
        return xp.where(self.heavy, self.centre + self.scale * xp.sinh(self._angle(w)), w)

    def to_w(self, x: Points) -> Points:
        xp = x.__array_namespace__()
        return xp.where(self.heavy, self.centre + self.scale * xp.asinh(self._angle(x)), x)

    def stretch(self, w: Points) -> tuple[Points, Points]:
        xp, angle = w.__array_namespace__(), self._angle(w)
        return xp.cosh(angle), xp.tanh(angle) / self.scale

    def _angle(self, w: Points) -> Points:
        return (w - self.centre) / self.scale * self.heavy


class Softplus(Warp):
    """x = floor + scale log(1 + exp((w - floor) / scale)), which is w well above the floor.

    So a bound needs no wall, off which only a diagonal frame could bounce cheaply.
    """

    def __init__(self, floor: np.ndarray, scale: np.ndarray) -> None:
        self.floor, self.scale = floor, scale

    def to_x(self, w: Points) -> Points:
        xp, (t, small) = w.__array_namespace__(), self._parts(w)
        return self.floor + self.scale * (xp.maximum(t, 0) + xp.log1p(small))

    def to_w(self, x: Points) -> Points:
        xp = x.__array_namespace__()
        t = xp.maximum((x - self.floor) / self.scale, 1e-30)
        return self.floor + self.scale * (t + xp.log(-xp.expm1(-t)))

    def stretch(self, w: Points) -> tuple[Points, Points]:
        t, small = self._parts(w)
        share = w.__array_namespace__().where(t > 0, 1, small) / (1 + small)
        return share, (1 - share) / self.scale

    def _parts(self, w: Points) -> tuple[Points, Points]:
        xp, t = w.__array_namespace__(), (w - self.floor) / self.scale
        return t, xp.exp(-xp.minimum(xp.abs(t), 60))
