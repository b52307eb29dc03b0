"""Total-variation restoration of an image, with its uncertainty."""

import math
import os
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import ndimage, special

from cusps import checks, terms
from cusps.errors import DataWarning
from cusps.models.image.fit import ImageFit, axes_of
from cusps.models.runs import Job, ModelOptions, Runs
from cusps.operators.base import Identity, Operator
from cusps.operators.grid import Convolution, Difference, Mask
from cusps.posterior import bind
from cusps.run.options import Use
from cusps.terms.capabilities import Kinked
from cusps.terms.target import Target
from cusps.terms.term import Term
from cusps.terms.unknown import Weight, unknown
from cusps.tuning.mode import Search, find_mode
from cusps.tuning.probes import largest_eigenvalue
from cusps.tuning.spectral import SpectralHMC
from cusps.tuning.spectral_fit import SpectralFit
from cusps.types import GoingOn

_MOST_NUMBERS = 2**24  # 4,096 a side, which takes tens of gigabytes
_VAGUEST_NOISE = 1.0  # the error of its logarithm; past this its very order is in doubt
_MODE_ROUNDS = 150  # Photographs take under twenty.
_ESS = 200  # of the worst pixel: its sd to 5%, and most pixels' far better
_FLATTEST = 0.02  # A learned prior expects neighbours to differ by at least this many noise sds.


def restore(
    image: ArrayLike,
    operator: Operator | None = None,
    *,
    noise: float | None = None,
    weight: float | None = None,
    isotropic: bool = True,
    positive: bool = False,
    **options: Unpack[ModelOptions],
) -> ImageFit:
    """Sample exp(-U) for U = |operator @ x - image|^2 / (2 noise^2) + weight * TV(x).

    Args:
        image: (rows, columns), or (rows, columns, channels); complex for `operators.Fourier`. NaN
            marks a missing pixel.
        operator: one of `cusps.operators`, or several joined by `@`. Left out, it denoises.
        noise, weight: in the image's own units. Left out, they are estimated.
        isotropic: whether TV sums the length of the gradient, or the sizes of its two parts.
        positive: whether to require x >= 0.
        options: passed to `sample`, such as `seed`. `ess` is 200 by default.
    """
    runs = Runs(options)
    noise = None if noise is None else checks.number("noise", noise)
    weight = None if weight is None else checks.number("weight", weight)
    model = _Model.of(image, operator, isotropic)
    start, unit = model.first_guess(), noise or model.rough_noise()
    estimated = [name for name, given in [("noise", noise), ("weight", weight)] if not given]
    noise = noise or (unit if model.pointwise else None)
    bound = [terms.Constraint(lower=0)] if positive else []
    free = start.size - math.prod(start.shape[2:])  # TV is blind to each channel's level.
    precision = (unknown("precision", shape=1, rate=1e-3) * unit**-2).counting(model.observations)
    rate = (unknown("rate", shape=1, rate=_FLATTEST * free) * (1 / unit)).counting(free)
    target = sum(bound, model.target(noise**-2 if noise else precision, weight or rate))

    with runs:
        sampler = runs.options.sampler or SpectralHMC()
        if not (isinstance(sampler, SpectralHMC) or (noise and weight)):
            raise TypeError("only the default sampler estimates the noise and the weight")
        returned = np.zeros(start.shape, bool)
        returned[model.inside] = True  # The pixels past the edge are far slower to mix.
        own = replace(runs.options, sampler=sampler, init=start, ess=runs.options.ess or _ESS)
        run = runs.one(Job(target, own, Use(summary=True, returned=returned)))
    attrs = {str(name): value for name, value in run.attrs.items()}
    draws, summary = np.asarray(run["posterior/x"]), run.children["summary"].to_dataset()["x"]
    if not noise:
        noise = unit * attrs.pop("precision_estimate") ** -0.5
        if not model.determines(noise, summary.sel(statistic="mean").values):
            runs.fail("The data do not determine the noise. Give its value as noise=.")
    weight = weight or attrs.pop("rate_estimate") / unit
    attrs |= {"noise": noise, "weight": weight, "estimated": " and ".join(estimated)}
    attrs |= {"isotropic": int(isotropic), "positive": int(positive)}

    pair = np.array([draws[0, 0], draws[-1, -1]])
    lower = 0.0 if positive else -math.inf
    mode = runs.mode(partial(_mode, model.target(noise**-2, weight), pair, lower), start.shape)
    attrs |= runs.verdict([run])
    axes = axes_of(start.ndim)
    groups = {
        "/": xr.Dataset(attrs=attrs),
        "posterior": xr.Dataset({"x": (("chain", "draw", *axes), draws[:, :, *model.inside])}),
        "summary": xr.Dataset(
            {
                "x": (("statistic", *axes), summary.values[:, *model.inside]),
                "mode": (axes, mode[model.inside]),
            },
            {"statistic": summary["statistic"].values},
        ),
        "constant_data": xr.Dataset({"image": ([f"data_{a}" for a in axes], model.shown(start))}),
    }
    fit = ImageFit(xr.DataTree.from_dict(groups))
    if isinstance(operator, Convolution) and _rings(fit, model.y):
        message = (
            f"The restored mean falls to {fit.mean.min():.3g}, though the picture has no negative "
            "pixel. Such ringing suggests that the kernel is wider than the true blur."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    return fit


def _mode(target: Target, pair: np.ndarray, lower: float, going_on: GoingOn) -> np.ndarray | None:
    """Given two draws. It is found to a three-hundredth of their spread."""
    posterior, (first, second) = bind(target, pair[0]), pair.reshape(2, -1)
    fit, (variation,) = (
        SpectralFit(posterior.having(Term), posterior.shape),
        posterior.having(Kinked),
    )
    values, curvatures = fit.measure(first, second)
    # The mode is flatter than a draw; and two small draws may have no kink between them.
    curvatures[1] = max(4 * curvatures[1], variation.weight.sum() / values[1])
    frame = fit.frame((first + second) / 2, curvatures, diagonal=lower > -math.inf)
    stiffness = largest_eigenvalue(
        partial(fit.hessian_times, frame, curvatures * [0.5, 1]), first.size
    )
    frame = frame.replace(factor=frame.factor / stiffness**0.5)
    search = Search(posterior.lacking(Kinked), [variation], [curvatures[1]], frame, lower)
    found = find_mode(search, float(np.linalg.norm(first - second)) / 424, _MODE_ROUNDS, going_on)
    return found[0] if found else None


def _rings(fit: ImageFit, y: np.ndarray) -> bool:
    return bool(y.min() >= 0 and fit.mean.min() < -np.quantile(fit.mean, 0.99) / 4)


@dataclass
class _Model:
    y: np.ndarray  # zero where missing
    seen: np.ndarray
    operator: Operator
    shape: tuple[int, ...]  # of x
    inside: tuple[slice, ...]  # the part of x that is returned
    pointwise: bool  # whether each observation is one pixel
    isotropic: bool

    @classmethod
    def of(cls, image: ArrayLike, operator: Operator | None, isotropic: bool) -> _Model:
        if not isinstance(operator, Operator | None):
            raise TypeError(
                "operator must be one of cusps.operators, such as Convolution(kernel) for a blur, "
                "Mask(mask), or Linear(function, shape)"
            )
        if isinstance(image, str | os.PathLike):
            raise TypeError("image must be an array; read the file first, or use `cusps restore`")
        if np.size(image) > _MOST_NUMBERS:
            raise ValueError(f"the image is past the limit of {_MOST_NUMBERS:,} numbers; crop it")
        y = (
            np.ma.filled(np.ma.asarray(image) * 1.0, np.nan)
            if np.ma.isMA(image)
            else np.asarray(image)
        )
        y = np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y
        seen = y == y
        y = checks.finite_array("image", np.where(seen, y, 0))
        pointwise, margins = isinstance(operator, Mask | None), None
        if isinstance(operator, Convolution) and operator.boundary == "reflect":
            # Light from beyond the edge is in the picture, so those pixels are unknowns too.
            operator = Convolution(operator.kernel, "valid")
            margins = operator.margins(max(y.ndim, operator.kernel.ndim))
        operator = operator or Identity()
        shape = operator.input_shape(y.shape) or y.shape
        if len(shape) not in (2, 3) or math.prod(shape[:2]) < 2 or math.prod(shape[2:]) > 4:
            raise ValueError(
                f"an image has shape (rows, columns), or (rows, columns, channels) with up to four "
                f"channels, not {shape}"
            )
        if (made := operator.output_shape(shape)) != y.shape:
            raise ValueError(f"the operator gives shape {made}, but the image has shape {y.shape}")
        seen &= operator(np.random.default_rng(0).normal(size=shape)) != 0
        if not seen.any():
            raise ValueError("every pixel of the image is missing")
        pads = margins or [(0, 0)] * len(shape)
        inside = tuple(slice(a, n - b) for (a, b), n in zip(pads, shape, strict=True))
        operator = Identity() if pointwise else operator
        return cls(y * seen, seen, operator, shape, inside, pointwise, isotropic)

    @property
    def observations(self) -> int:
        return int(self.seen.sum())

    def target(self, precision: Weight | float, rate: Weight | float) -> Target:
        operator = self.operator if self.seen.all() else Mask(self.seen) @ self.operator
        variation = terms.Norms if self.isotropic else terms.L1
        likelihood = terms.Quadratic(operator, offset=self.y, weight=precision)
        return likelihood + variation(Difference((0, 1)), weight=rate)

    def first_guess(self) -> np.ndarray:
        """The data spread back over the pixels, with each gap taken from its nearest pixel."""
        back, mass = (
            self.operator.back(a, self.shape)
            for a in (self.y, self.seen * self.operator(np.ones(self.shape)))
        )
        if mass.max() <= 1e-12 * np.abs(self.operator.back(1.0 * self.seen, self.shape)).max():
            raise ValueError(
                "the operator does not see a flat image, and neither does total variation, so "
                "nothing fixes the level. A Fourier mask must include the zero frequency, at [0, 0]"
            )
        known = mass > 1e-3 * mass.max()
        spacing = [1, 1, 1e6][: known.ndim]  # never from another channel
        nearest = ndimage.distance_transform_edt(
            ~known, spacing, return_distances=False, return_indices=True
        )
        return (back / np.where(known, mass, 1))[tuple(nearest)]

    def rough_noise(self) -> float:
        """From the finest detail, where a picture has least and white noise has its full share."""
        y, sizes = np.where(self.seen, self.y, np.nan), []
        for axes in (0, 0, 1, 1), (0, 1), (0,), (1,):
            detail = y
            for axis in axes:
                detail = np.diff(detail, axis=min(axis, y.ndim - 1))
            gain = math.sqrt({4: 36, 2: 4, 1: 2}[len(axes)])
            sizes.append(np.abs(detail[np.isfinite(detail) & (detail != 0)]) / gain)
        found = next((s for s in sizes if s.size >= 30), max(sizes, key=len))
        if not found.size:
            raise ValueError("the image is flat, so its noise cannot be estimated; pass noise=")
        return float(np.median(found) / special.ndtri(0.75))

    def determines(self, noise: float, mean: np.ndarray) -> bool:
        """Only what the mean leaves unexplained tells of the noise. If that is a share s of its
        variance, the log of the estimate has an error of at most about 1 / (s sqrt(2 n))."""
        share = np.mean((self.operator(mean) - self.y)[self.seen] ** 2) / noise**2
        return bool(share * math.sqrt(2 * self.observations) > 1 / _VAGUEST_NOISE)

    def shown(self, start: np.ndarray) -> np.ndarray:
        """The data, if it is a picture, or else the first guess."""
        return (
            np.where(self.seen, self.y, np.nan)
            if self.y.shape[2:] == self.shape[2:] and self.y.ndim == len(self.shape)
            else start
        )
