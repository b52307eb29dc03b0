"""Read and write images at their full depth."""

import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from cusps.errors import DataWarning


def read(path: Path) -> np.ndarray:
    """(rows, columns) or (rows, columns, 3). Pixels that are not opaque are masked."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            with path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        if suffix in (".tif", ".tiff"):
            pixels = _read_tiff(path)
        else:
            pixels = np.asarray(imagecodecs.imread(path.read_bytes(), ["png", "jpeg8"]))
    except Exception as error:  # Each reader has its own kinds.
        reason = str(error).strip().split("\n")[0]
        raise ValueError(f"cannot read {path} as PNG, TIFF, JPEG or npy: {reason}") from None
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
        pixels, clear = pixels[..., :-1], pixels[..., -1:] < opaque
        if clear.any():
            message = f"{clear.sum():,} pixels of {path} are not opaque, and count as missing."
            warnings.warn(message, DataWarning, stacklevel=2)
            pixels = np.ma.masked_array(pixels, np.broadcast_to(clear, pixels.shape))
    grey = pixels.ndim == 3 and (pixels == pixels[..., :1]).all()
    return pixels[..., 0] if grey else pixels


def _read_tiff(path: Path) -> np.ndarray:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        if len(file.series) > 1 or len(series.pages) > 1:
            raise ValueError("it holds several images; save one by itself")
        kind = tifffile.PHOTOMETRIC(series.keyframe.photometric).name
        if kind not in ("MINISBLACK", "RGB") and series.dtype != bool:
            raise ValueError(f"its colours are stored as {kind}; save it as grey or RGB")
        pixels = series.asarray()
    return np.moveaxis(pixels, 0, -1) if series.axes[0] == "S" else pixels


def write_values(values: np.ndarray, path: Path) -> None:
    colour = values.shape[2:] == (3,)
    tifffile.imwrite(path, values.astype(np.float32), photometric="rgb" if colour else "minisblack")


def write_preview(values: np.ndarray, like: np.dtype, path: Path) -> None:
    """A PNG in the range of the input's type if that is 8 or 16 bits, or else stretched to fit."""
    if like not in (np.uint8, np.uint16):
        values, like = 255 * (values - values.min()) / np.ptp(values), np.dtype(np.uint8)
    pixels = values.round().clip(0, np.iinfo(like).max).astype(like, order="C")
    path.write_bytes(imagecodecs.png_encode(pixels))
