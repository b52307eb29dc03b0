"""Restoration of an image, with its uncertainty."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, Unpack

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from cusps import checks, terms
from cusps.errors import DataWarning
from cusps.models.image.averages import Averages, Where
from cusps.models.image.dim import is_dim, likeliest_weight
from cusps.models.image.estimates import Estimates
from cusps.models.image.fit import ImageFit
from cusps.models.image.likelihoods import Counts, Gaussian, Likelihood
from cusps.models.image.measurements import Measurements
from cusps.models.runs import Job, ModelOptions, Runs
from cusps.operators.complex import Joined
from cusps.operators.grid import Convolution, Difference
from cusps.operators.named import OperatorLike
from cusps.run.options import Use
from cusps.terms.target import Target, as_target
from cusps.terms.unknown import Weight, unknown
from cusps.tuning.spectral import SpectralHMC
from cusps.types import Attrs, Shape

_ESS = 200  # of the worst pixel: its sd to 5%, and most pixels' far better
_FLATTEST = 0.02  # A learned prior expects neighbours to differ by at least this many noise sds.


def restore(
    image: ArrayLike,
    operator: OperatorLike = None,
    *,
    noise: float | Literal["poisson"] | None = None,
    weight: float | None = None,
    isotropic: bool = True,
    positive: bool = False,
    background: ArrayLike = 0.0,
    gain: float = 1.0,
    real: bool = False,
    shape: Shape | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    prior: Target | None = None,
    regions: Mapping[str, Where] | None = None,
    **options: Unpack[ModelOptions],
) -> ImageFit:
    """Sample exp(-U) for U = |operator @ x - image|^2 / (2 noise^2) + weight * TV(x).

    Args:
        image: (rows, columns) or (planes, rows, columns), and then up to four channels; or what the
            operator makes of that, such as k-space or a sinogram. NaN marks a missing value.
        operator: one of `cusps.operators`, several joined by `@`, or a matrix; none to denoise.
        noise: its sd, in the image's own units; left out, it is estimated. "poisson" is for counts.
        weight: left out, it is estimated.
        isotropic: whether TV sums the length of the gradient, or the sizes of its parts.
        positive: whether to require x >= 0, as counts always do.
        background, gain: the image is gain * Poisson((operator @ x + background) / gain).
        real: whether k-space is known to come from a real image.
        shape: of x, if the operator is a matrix.
        spacing: the size of a pixel along each spatial axis.
        channel_axis: where any number of channels lie. In the fit they come last.
        prior: a target to use in place of weight * TV(x).
        regions: masks or slices by name, whose means and contrasts are to come from all the draws.
        options: passed to `sample`, such as `seed`. `ess` is 200 by default.
    """
    runs, counted = Runs(options), isinstance(noise, str) and noise.lower() == "poisson"
    sd = None if counted or noise is None else checks.number("noise", noise)
    weight = None if weight is None else checks.number("weight", weight)
    if not counted and (np.any(background) or gain != 1):
        raise TypeError('background and gain are for noise="poisson"')
    if prior is not None and (weight or spacing is not None or not isotropic):
        raise TypeError("weight, spacing and isotropic are for total variation, not for prior=")
    with runs:
        data = Measurements.of(image, operator, shape, channel_axis, real or runs.of_format_1)
        if (positive := positive or counted) and "part" in data.axes:
            raise TypeError("a complex image cannot be positive; pass real=True if it is real")
        law: Likelihood = (
            Counts.of(data, background, gain)
            if counted
            else Gaussian.of(data, sd, runs.of_format_1)
        )
        start, unit = law.start(), law.unit
        estimated = ["noise"] * (not (sd or counted)) + ["weight"] * (not (weight or prior))

        def penalty(rate: Weight | float) -> Target:
            return _variation(data, isotropic, spacing, rate) if prior is None else as_target(prior)

        bound, likelihood = [terms.Constraint(lower=0)] * positive, law.target()
        if isinstance(law, Counts) and "weight" in estimated and is_dim(law):
            weight = likeliest_weight(law, lambda own: sum(bound, likelihood + penalty(own)), runs)
        # Where x is held above zero, the likelihood blames the noise for what lifts a black ground.
        evident = data.pointwise or (positive and data.is_picture and not runs.of_format_1)
        learned = "noise" in estimated and not evident and penalty(1).has_value
        if isinstance(law, Gaussian) and learned:
            precision = unknown("precision", shape=1, rate=1e-3) * unit**-2
            likelihood = law.target(precision.counting(int(law.exact.sum())))
        free = start.size - math.prod(start.shape[data.spatial :])  # TV is blind to each level.
        rate = (unknown("rate", shape=1, rate=_FLATTEST * free) * (1 / unit)).counting(free)
        target = sum(bound, likelihood + penalty(weight or rate))
        sampler = runs.options.sampler or SpectralHMC()
        if target.has_unknowns and not isinstance(sampler, SpectralHMC):
            raise TypeError("only the default sampler estimates the noise and the weight")
        returned = np.zeros(start.shape, bool)
        returned[data.inside] = True  # The pixels past the edge are far slower to mix.
        averages = None if runs.of_format_1 else Averages(data, regions or {})
        own = replace(runs.options, sampler=sampler, init=start, ess=runs.options.ess or _ESS)
        run = runs.one(Job(target, own, Use(summary=True, returned=returned, derived=averages)))

    attrs = {str(name): value for name, value in run.attrs.items()}
    draws, summary = np.asarray(run["posterior/x"]), run.children["summary"].to_dataset()
    mean = summary["x"].sel(statistic="mean").values
    if isinstance(law, Gaussian) and learned:
        law = replace(law, unit=unit * attrs.pop("precision_estimate") ** -0.5)
        if not law.determined(mean):
            runs.fail("The data do not determine the noise. Give its value as noise=.")
    weight = weight or (1.0 if prior else attrs.pop("rate_estimate") / unit)
    attrs |= {"weight": math.nan if prior else weight, "estimated": " and ".join(estimated)}
    attrs |= {"isotropic": int(isotropic), "positive": int(positive)} | _of_noise(law)

    estimates = Estimates(law, penalty(weight), np.array([draws[0, 0], draws[-1, -1]]), positive)
    mode = runs.mode(estimates.mode, start.shape)
    tuned = None
    if prior is None and np.isfinite(mode).all():
        tuned = estimates.tuned(mode, runs.random, runs.going_on)
    attrs |= runs.verdict([run]) | {"best_weight": weight * tuned[1] if tuned else math.nan}
    maps = {"mode": mode, "best": tuned[0] if tuned else mean}
    fit = ImageFit(_trace(law, attrs, draws, summary, maps, averages))
    if isinstance(operator, Convolution) and _rings(fit, data.y):
        message = (
            f"The restored mean falls to {fit.mean.min():.3g}, though the picture has no negative "
            "pixel. Such ringing suggests that the kernel is wider than the true blur."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    return fit


def _variation(
    data: Measurements, isotropic: bool, spacing: Sequence[float] | None, rate: Weight | float
) -> Target:
    differences = Difference(range(data.spatial), spacing)
    if not isotropic:
        return terms.L1(differences, weight=rate)
    return terms.Norms(Joined() @ differences if "part" in data.axes else differences, weight=rate)


def _of_noise(law: Likelihood) -> Attrs:
    if isinstance(law, Counts):
        return {"noise": math.nan, "gain": law.gain}
    return {"noise": law.unit, "saturated": int(np.count_nonzero(law.sides))}


def _trace(
    law: Likelihood,
    attrs: Attrs,
    draws: np.ndarray,
    summary: xr.Dataset,
    maps: dict[str, np.ndarray],
    averages: Averages | None,
) -> xr.DataTree:
    data, axes = law.data, law.data.axes
    table = xr.Dataset(
        {"x": (("statistic", *axes), summary["x"].values[:, *data.inside])}
        | {name: (axes, own[data.inside]) for name, own in maps.items()},
        {"statistic": summary["statistic"].values},
    )
    if averages:
        table = table.merge(averages.dataset(summary["derived"].values))
    own = [f"data_{axis}" for axis in range(data.y.ndim)]
    if np.array_equal(data.y.shape[-1:], [2]) and not data.is_picture and data.y.ndim > 2:
        own[-1] = "part"
    residuals = law.residuals(summary["x"].sel(statistic="mean").values)
    groups = {
        "/": xr.Dataset(attrs=attrs | {"data_is_picture": int(data.is_picture)}),
        "posterior": xr.Dataset({"x": (("chain", "draw", *axes), draws[:, :, *data.inside])}),
        "summary": table,
        "constant_data": xr.Dataset({"image": (own, data.values), "residual": (own, residuals)}),
    }
    return xr.DataTree.from_dict(groups)


def _rings(fit: ImageFit, y: np.ndarray) -> bool:
    return bool(
        y.min() >= 0 and np.real(fit.mean).min() < -np.quantile(np.real(fit.mean), 0.99) / 4
    )
