"""A frame for images: a scale for each spatial frequency, and then one for each pixel."""

from types import ModuleType

import numpy as np

from cusps.geometry.frame import Frame
from cusps.types import Points, Shape


def wave_axes(shape: Shape) -> tuple[int, ...]:
    """The axes that are transformed: not a short one such as colour, and at most JAX's three."""
    return tuple(axis for axis, length in enumerate(shape) if length > 4)[-3:]


def is_complex(shape: Shape) -> bool:
    """Whether the last axis can hold real and imaginary parts. Two channels lose nothing by it."""
    return len(shape) > 2 and shape[-1] == 2


class SpectralFrame(Frame):
    """x = centre + factor * H (spectrum * z), with H the Hartley transform, real and orthogonal.

    `spectrum` is given as `np.fft.rfftn` lays it out. Methods take NumPy or JAX arrays.
    H is applied in single precision, which rounds x at about a millionth of its sd.
    """

    static = ("shape",)

    def __init__(
        self, centre: np.ndarray, factor: np.ndarray, spectrum: np.ndarray, shape: Shape
    ) -> None:
        super().__init__(centre, factor)
        self.shape = tuple(shape)
        self.spectrum = self._pack(spectrum, spectrum, np).ravel()

    @property
    def diagonal(self) -> bool:
        return False

    @property
    def sd(self) -> np.ndarray:
        return self.factor * np.sqrt(np.mean(self.spectrum**2))

    def stretch(self, z: Points) -> Points:
        xp, axes = z.__array_namespace__(), self._axes
        last, length = axes[-1], self.shape[axes[-1]]
        packed = (z * self.spectrum).astype("float32").reshape(z.shape[:-1] + self.shape)
        minus, plus = xp.split(packed, [length // 2 + 1], last)
        # The first and the Nyquist column hold their own mirror images.
        first, _, nyquist = xp.split(minus, [1, length - length // 2], last)
        for axis in axes[:-1]:
            first, nyquist = (xp.roll(xp.flip(a, axis), 1, axis) for a in (first, nyquist))
        plus = xp.concatenate([first, plus, nyquist], last)
        waves = (minus + plus) / 2 + 0.5j * (plus - minus)
        x = xp.fft.irfftn(waves, [self.shape[axis] for axis in axes], axes, "ortho")
        return x.reshape(z.shape) * self.factor

    def pull(self, gradient: Points) -> Points:
        return self._hartley(gradient * self.factor) * self.spectrum

    def to_z(self, x: Points) -> Points:
        w = self.warp.to_w(x) if self.warp else x
        return self._hartley((w - self.centre) / self.factor) / self.spectrum

    @property
    def _axes(self) -> list[int]:
        return [axis - len(self.shape) for axis in wave_axes(self.shape)]

    def _hartley(self, x: Points) -> Points:
        xp = x.__array_namespace__()
        image = x.astype("float32").reshape(x.shape[:-1] + self.shape)
        waves = xp.fft.rfftn(image, None, self._axes, "ortho")
        return self._pack(waves.real - waves.imag, waves.real + waves.imag, xp).reshape(x.shape)

    def _pack(self, minus: Points, plus: Points, xp: ModuleType) -> Points:
        last = self._axes[-1]
        inner = xp.split(plus, [1, self.shape[last] - self.shape[last] // 2], last)[1]
        return xp.concatenate([minus, inner], last)


class ComplexFrame(SpectralFrame):
    """The same with the Fourier transform, so that k and -k have scales of their own.

    `spectrum` is given as `np.fft.fftn` lays it out.
    """

    def stretch(self, z: Points) -> Points:
        return self._turned(z * self.spectrum, "ifftn") * self.factor

    def _hartley(self, x: Points) -> Points:
        return self._turned(x, "fftn")

    def _pack(self, minus: Points, plus: Points, xp: ModuleType) -> Points:
        return minus

    def _turned(self, x: Points, transform: str) -> Points:
        xp, pairs = x.__array_namespace__(), x.astype("float32").reshape(x.shape[:-1] + self.shape)
        waves = getattr(xp.fft, transform)(
            pairs[..., :1] + 1j * pairs[..., 1:], None, self._axes, "ortho"
        )
        return xp.concatenate([waves.real, waves.imag], -1).reshape(x.shape)
