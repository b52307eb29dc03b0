"""A frame for an image, from its operators.

The precision is taken to be sum_t c_t A_t' W_t A_t, with c_t the mean curvature of term t's loss.
Each A'WA is replaced by a convolution, its response to an impulse, and by how much of a flat image
it passes at each pixel, which shows masks and unobserved borders.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from cusps.geometry.frame import Frame
from cusps.geometry.spectral import ComplexFrame, SpectralFrame, is_complex, wave_axes
from cusps.terms.target import Part
from cusps.terms.term import Term
from cusps.tuning.probes import normal_products, on_device, row_weights
from cusps.types import Shape

_IMPULSES = 6  # whose responses are averaged, since a mask makes them differ


def _secants(terms: Sequence[Part], pair: jax.Array) -> jax.Array:
    """Each term's value at the second column, and its curvature between the two."""
    found = []
    for term in terms:
        if isinstance(term, Term):
            r, weights = term.residual(pair), row_weights(term)
            value, slope = term.weighted(r)
        else:  # Its value may be unknown, or negative.
            r, weights, value, slope = pair, jnp.ones(()), jnp.ones((1, 2)), term.evaluate(pair)[1]
        moved, turned = jnp.diff(r, axis=1), jnp.diff(slope, axis=1)
        secant = (turned * moved).sum() / ((weights * moved**2).sum() + 1e-30)
        found.append(jnp.stack([jnp.abs(value[:, 1].sum()), jnp.abs(secant)]))
    return jnp.stack(found, 1)


class SpectralFit:
    def __init__(self, terms: Sequence[Part], shape: Shape) -> None:
        self.shape, size = tuple(shape) or (1,), int(np.prod(shape))
        self.products = on_device(normal_products, terms, np.zeros(size))
        self._secants = on_device(_secants, terms, np.zeros((size, 2)))
        self._spectra: list[np.ndarray] = []
        self._stiffest = np.random.default_rng(0).normal(size=size)

    def measure(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The terms' values at `second`, and their curvatures from `first` to there."""
        return self._secants(np.column_stack([first, second]))

    def frame(self, centre: np.ndarray, curvatures: np.ndarray, diagonal: bool) -> Frame:
        if not self._spectra:
            self._probe()
        pixels = np.maximum(curvatures @ self._diagonals, 1e-300)
        if diagonal or not wave_axes(self.shape):
            top = sum(c * s for c, s in zip(curvatures, self._spectra, strict=True))
            return Frame(centre, (pixels * np.max(top) / np.mean(top) / 2) ** -0.5)
        shares = (curvatures[:, None] * self._diagonals / pixels).mean(1)
        spectrum = sum(share * s for share, s in zip(shares, self._spectra, strict=True))
        kind = ComplexFrame if is_complex(self.shape) else SpectralFrame
        return kind(centre, pixels**-0.5, np.maximum(spectrum, 1e-6) ** -0.5, self.shape)

    def hessian_times(self, frame: Frame, curvatures: np.ndarray, z: np.ndarray) -> np.ndarray:
        """In the frame's coordinates, when the terms have these curvatures."""
        return frame.pull(curvatures @ self.products(frame.stretch(z)))

    def stiffness(self, frame: Frame, curvatures: np.ndarray) -> float:
        """The largest curvature in z. It is 1 where the frame fits, and more at a blur's border.

        Each call takes one more step of the power method, and so follows a frame that changes.
        """
        z = self._stiffest / np.linalg.norm(self._stiffest)
        self._stiffest = self.hessian_times(frame, curvatures, z) + 1e-6 * z
        return float(np.linalg.norm(self._stiffest))

    def _probe(self) -> None:
        """Each term's diagonal, and its spectrum scaled to a mean of 1."""
        shape, axes, random = self.shape, wave_axes(self.shape), np.random.default_rng(0)
        flat = np.abs(self.products(np.ones(np.prod(shape))))
        diagonals = []
        for index, passed in enumerate(flat):
            # Impulses go where the term sees best, and away from the edges if they can.
            edges = np.indices(shape, sparse=True)
            out = sum(np.abs(edges[a] / shape[a] - 0.5) > 0.25 for a in axes) * np.ones(shape)
            blind = passed.max() < 1e-4 * np.abs(self._response(index, out.argmin())).max()
            coverage = np.ones(passed.size) if blind else passed / passed.max()
            merit = np.round(coverage, 2) - 1e-3 * out.ravel() + 1e-4 * random.random(passed.size)
            merit[1::2] -= is_complex(shape)  # Impulses are real.
            places = np.argsort(-merit)[:_IMPULSES]
            response = np.mean([self._response(index, place) for place in places], axis=0)
            across = tuple(slice(None) if a in axes else slice(1) for a in range(len(shape)))
            spectrum = response[across]
            if axes and is_complex(shape):
                imaginary = response[(*across[:-1], slice(1, 2))]
                spectrum = np.fft.fftn(spectrum + 1j * imaginary, axes=axes)
            elif axes:
                spectrum = np.fft.rfftn(spectrum, axes=axes)
            peak = max(response.flat[0], 1e-300)
            full = [spectrum.shape[a] if a in axes else n for a, n in enumerate(shape)]
            self._spectra.append(np.broadcast_to(np.abs(spectrum) / peak, full))
            diagonals.append(peak * coverage)
        self._diagonals = np.array(diagonals)

    def _response(self, term: int, place: int | np.integer) -> np.ndarray:
        """To an impulse at `place`, moved to the origin."""
        impulse = np.zeros(self.shape)
        impulse.flat[place] = 1
        response = self.products(impulse.ravel())[term].reshape(self.shape)
        return np.roll(
            response, [-i for i in np.unravel_index(place, self.shape)], range(impulse.ndim)
        )
