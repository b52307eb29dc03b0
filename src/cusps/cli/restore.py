"""`cusps restore`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import cusps
from cusps.cli.job import Answer, fitting

if TYPE_CHECKING:
    import numpy as np

    from cusps.models.runs import ModelOptions

_MAPS = "mean", "mode", "sd", "lower", "upper"
_file_option = partial(typer.Option, exists=True, dir_okay=False)


@fitting("restored.png", *(f"{name}.tif" for name in _MAPS))
def restore(
    options: ModelOptions,
    image: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A PNG, TIFF, JPEG or npy file.")
    ],
    blur: Annotated[
        str | None, typer.Option(help="gaussian:SD, box:WIDTH or disc:RADIUS, in pixels.")
    ] = None,
    kernel: Annotated[
        Path | None,
        _file_option(help="An image of the blur, which is scaled to sum to 1."),
    ] = None,
    mask: Annotated[
        Path | None, _file_option(help="An image that is black where pixels are missing.")
    ] = None,
    noise: Annotated[float | None, typer.Option(help="Its sd. By default, estimated.")] = None,
    weight: Annotated[
        float | None, typer.Option(help="Of the prior. By default, estimated.")
    ] = None,
    isotropic: Annotated[bool, typer.Option("--isotropic/--anisotropic")] = True,
    positive: Annotated[bool, typer.Option("--positive", help="Allow no pixel under 0.")] = False,
    region: Annotated[
        list[str] | None,
        typer.Option(help="Rows and columns from 0, as in 10:20,40:60, to average; repeatable."),
    ] = None,
) -> Answer:
    """Denoise, deblur or inpaint an image, with a map of the uncertainty."""
    import numpy as np
    import pandas as pd

    from cusps.data import pictures

    if blur and kernel:
        raise ValueError("give --blur or --kernel, not both")
    pixels = pictures.read(image)
    regions = {text: _slices(text, pixels.shape) for text in region or []}
    if mask:
        known = np.atleast_3d(np.ma.filled(pictures.read(mask), 0)).max(2)
        if known.shape != pixels.shape[:2]:
            raise ValueError(f"the mask has shape {known.shape}, but the image has {pixels.shape}")
        if len(np.unique(known[known != 0])) > 1:
            raise ValueError(f"{mask} has shades of grey, but a mask must be black and white")
        pixels = np.ma.masked_array(pixels, np.broadcast_to(known.T == 0, pixels.T.shape).T)
    taps = pictures.read(kernel) if kernel else _named_blur(blur, pixels.shape) if blur else None
    if taps is not None and (taps.ndim != 2 or not taps.sum() > 0):
        raise ValueError("the kernel must be a grey image with a positive sum")
    operator = None if taps is None else cusps.operators.Convolution(taps / taps.sum())
    fit = cusps.restore(
        pixels,
        operator,
        noise=noise,
        weight=weight,
        isotropic=isotropic,
        positive=positive,
        **options,
    )

    summary = fit.summary()
    for text, where in regions.items():
        rows = fit.region(where)
        rows.index = [f"mean of {text}" + f" channel {c}" * (len(rows) > 1) for c in rows.index]
        summary = pd.concat([summary, rows]).rename_axis("pixel")
    files: dict[str, Callable[[Path], object]] = {
        "restored.png": partial(pictures.write_preview, fit.mean, pixels.dtype)
    }
    files |= {f"{name}.tif": partial(pictures.write_values, getattr(fit, name)) for name in _MAPS}
    return Answer(fit, summary, files)


def _slices(text: str, shape: tuple[int, ...]) -> tuple[slice, slice]:
    found = re.fullmatch(r"(\d+):(\d+),(\d+):(\d+)", text.replace(" ", ""))
    top, bottom, left, right = map(int, found.groups()) if found else (0, 0, 0, 0)
    if not (top < bottom <= shape[0] and left < right <= shape[1]):
        raise ValueError(
            f"--region must be like 0:{shape[0]},0:{shape[1]} or inside it, not {text}"
        )
    return slice(top, bottom), slice(left, right)


def _named_blur(text: str, shape: tuple[int, ...]) -> np.ndarray:
    import numpy as np

    found = re.fullmatch(r"(gaussian|box|dis[ck]):(\d*\.?\d+)", text.replace(" ", "").lower())
    if not found or not 0 < float(found[2]) < min(shape[:2]):
        raise ValueError(f"--blur must be like gaussian:1.5, box:5 or disc:3, not {text}")
    kind, size = found[1], float(found[2])
    reach = np.ceil({"gaussian": 3 * size, "box": (size - 1) / 2}.get(kind, size - 0.5))
    rows, columns = np.abs(np.mgrid[-reach : reach + 1, -reach : reach + 1])
    if kind == "gaussian":
        return np.exp(-(rows**2 + columns**2) / (2 * size**2))
    # A pixel on the rim counts by about how much of it is covered.
    if kind == "box":
        return np.clip(size / 2 + 0.5 - rows, 0, 1) * np.clip(size / 2 + 0.5 - columns, 0, 1)
    return np.clip(size + 0.5 - np.hypot(rows, columns), 0, 1)
