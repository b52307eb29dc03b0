"""`cusps restore`."""

import itertools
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
    from cusps.operators.base import Operator

_MAPS = "best", "mean", "mode", "sd", "lower", "upper"
_file_option = partial(typer.Option, exists=True, dir_okay=False)


@fitting("restored.png", *(f"{name}.tif" for name in _MAPS))
def restore(
    options: ModelOptions,
    image: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help="A PNG, TIFF, JPEG or npy file; complex for k-space."
        ),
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
    angles: Annotated[
        str | None,
        typer.Option(help="For a sinogram, a column an angle: their span, as in 0:180."),
    ] = None,
    real: Annotated[bool, typer.Option("--real", help="The k-space is of a real image.")] = False,
    noise: Annotated[
        str | None, typer.Option(help='Its sd, or "poisson" for counts. By default, estimated.')
    ] = None,
    background: Annotated[float, typer.Option(help="Of counts, in the file's units.")] = 0.0,
    gain: Annotated[float, typer.Option(help="The file's units for one photon.")] = 1.0,
    spacing: Annotated[
        str | None, typer.Option(help="A pixel's size along each axis, as in 3,1,1.")
    ] = None,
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
    """Denoise, deblur, inpaint or reconstruct an image or a stack, with its uncertainty."""
    import numpy as np
    import pandas as pd

    from cusps.data import pictures

    pixels = pictures.read(image)
    if sum(map(bool, [blur, kernel, angles, np.iscomplexobj(pixels)])) > 1:
        raise ValueError("give --blur or --kernel, not both; and neither with --angles or k-space")
    grid = pixels.shape[: pixels.ndim - (pixels.ndim > 2 and pixels.shape[-1] <= 4)]
    regions = {text: _slices(text, (grid[0],) * 2 if angles else grid) for text in region or []}
    if mask:
        known = np.ma.filled(pictures.read(mask), 0)
        known = known.max(-1) if known.ndim > len(grid) else known
        if known.shape != grid:
            raise ValueError(f"the mask has shape {known.shape}, but the image has {pixels.shape}")
        if len(np.unique(known[known != 0])) > 1:
            raise ValueError(f"{mask} has shades of grey, but a mask must be black and white")
        pixels = np.ma.masked_array(pixels, np.broadcast_to(known.T == 0, pixels.T.shape).T)
    steps = _numbers("--spacing", spacing, ",") if spacing else None
    steps = steps or (pictures.spacing(image) if len(grid) == 3 else None)
    taps = pictures.read(kernel) if kernel else _named_blur(blur, grid) if blur else None
    operator: Operator | None = None
    if taps is not None:
        if taps.ndim not in (2, len(grid)) or not taps.sum() > 0:
            raise ValueError("the kernel must be a grey image or stack with a positive sum")
        operator = cusps.operators.Convolution(np.array(taps / taps.sum(), ndmin=len(grid)))
    elif angles:
        if len(span := _numbers("--angles", angles, ":")) != 2 or len(grid) != 2:
            raise ValueError("--angles must be like 0:180, and the file one sinogram")
        operator = cusps.operators.Radon(np.linspace(span[0], span[1], grid[1], False), grid[0])
    elif np.iscomplexobj(pixels):
        operator = cusps.operators.Fourier(np.nan_to_num(np.ma.filled(pixels, 0)) != 0)
    counted = str(noise).lower() == "poisson"
    fit = cusps.restore(
        pixels,
        operator,
        noise="poisson"
        if counted
        else None
        if noise is None
        else _numbers("--noise", str(noise))[0],
        background=background,
        gain=gain,
        real=real,
        spacing=steps,
        regions=regions,
        weight=weight,
        isotropic=isotropic,
        positive=positive,
        **options,
    )

    summary, named = fit.summary(), "regions" in fit.trace["summary"]  # as format 1 has none
    found = {f"mean of {text}": fit.region(text if named else regions[text]) for text in regions}
    for first, second in itertools.combinations(regions if named else (), 2):
        found[f"{first} less {second}"] = fit.contrast(first, second)
    for text, rows in found.items():
        rows.index = [text + f" channel {c}" * (len(rows) > 1) for c in rows.index]
        summary = pd.concat([summary, rows]).rename_axis("pixel")
    shown = fit.best[len(fit.best) // 2] if len(grid) == 3 else fit.best
    files: dict[str, Callable[[Path], object]] = {
        "restored.png": partial(
            pictures.write_preview, shown, np.dtype(float) if angles else pixels.dtype
        )
    }
    files |= {f"{name}.tif": partial(pictures.write_values, getattr(fit, name)) for name in _MAPS}
    return Answer(fit, summary, files)


def _numbers(option: str, text: str, separator: str = " ") -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(separator)))
    except ValueError:
        raise ValueError(f"{option} cannot be {text}; see --help") from None


def _slices(text: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
    found = [re.fullmatch(r"(\d+):(\d+)", own) for own in text.replace(" ", "").split(",")]
    spans = [slice(int(own[1]), int(own[2])) if own else slice(0, 0) for own in found]
    inside = all(own.start < own.stop <= n for own, n in zip(spans, shape, strict=False))
    if not (inside and len(spans) == len(shape)):
        whole = ",".join(f"0:{n}" for n in shape)
        raise ValueError(f"--region must be like {whole} or inside it, not {text}")
    return tuple(spans)


def _named_blur(text: str, shape: tuple[int, ...]) -> np.ndarray:
    import numpy as np

    found = re.fullmatch(r"(gaussian|box|dis[ck]):(\d*\.?\d+)", text.replace(" ", "").lower())
    if not found or not 0 < float(found[2]) < min(shape[-2:]):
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
