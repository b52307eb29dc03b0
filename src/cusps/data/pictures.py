"""Read and write images at their full depth."""

import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from cusps.errors import DataWarning


def read(path: Path) -> np.ndarray:
    """An image or a stack, with any channels last. Pixels that are not opaque are masked."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            with path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        if suffix in (".tif", ".tiff"):
            pixels, colour, alpha = _read_tiff(path)
        else:
            pixels = np.asarray(imagecodecs.imread(path.read_bytes(), ["png", "jpeg8"]))
            colour, alpha = pixels.ndim == 3, pixels.shape[2:] in ((2,), (4,))
    except Exception as error:  # Each reader has its own kinds.
        reason = str(error).strip().split("\n")[0]
        raise ValueError(f"cannot read {path} as PNG, TIFF, JPEG or npy: {reason}") from None
    if alpha:
        opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
        pixels, clear = pixels[..., :-1], pixels[..., -1:] < opaque
        if clear.any():
            message = f"{clear.sum():,} pixels of {path} are not opaque, and count as missing."
            warnings.warn(message, DataWarning, stacklevel=2)
            pixels = np.ma.masked_array(pixels, np.broadcast_to(clear, pixels.shape))
    grey = (colour or alpha) and (pixels == pixels[..., :1]).all()
    return pixels[..., 0] if grey else pixels


def _read_tiff(path: Path) -> tuple[np.ndarray, bool, bool]:
    """Also whether its last axis is of colours, and whether it ends with an alpha."""
    with tifffile.TiffFile(path) as file:
        each, page = file.series, file.series[0].keyframe
        if len({(own.shape, own.dtype) for own in each}) > 1:
            raise ValueError("it holds images of several shapes; save one stack by itself")
        pixels, axes = np.stack([own.asarray() for own in each]), "I" + each[0].axes
        kind, palette = tifffile.PHOTOMETRIC(page.photometric).name, page.colormap
    if kind not in ("MINISBLACK", "MINISWHITE", "PALETTE", "RGB"):
        raise ValueError(f"its colours are stored as {kind}; save it as grey or RGB")
    channels = [i for i, axis in enumerate(axes) if axis in "CS"]
    pixels = np.moveaxis(pixels, channels, range(-len(channels), 0))
    kept = [
        n > 1 or axis in "YX"
        for n, axis in zip(pixels.shape, sorted(axes, key="CS".__contains__), strict=True)
    ]
    pixels = pixels.reshape(np.array(pixels.shape)[kept])
    if kind == "MINISWHITE":
        if pixels.dtype.kind not in "bu":
            raise ValueError("white is zero in it, and nothing says what black is")
        pixels = ~pixels if pixels.dtype == bool else 2**page.bitspersample - 1 - pixels
    if kind == "PALETTE" and palette is not None:
        pixels = (palette.T[pixels * 1] >> 8 * (palette.max() > 255)).astype(np.uint8)
    alpha = bool(page.extrasamples) and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED
    return pixels, kind in ("RGB", "PALETTE"), alpha


def spacing(path: Path) -> tuple[float, float, float] | None:
    """Of the planes, rows and columns of an ImageJ stack, in columns, if it records them."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return None
    with tifffile.TiffFile(path) as file:
        planes, (across, down) = (
            (file.imagej_metadata or {}).get("spacing"),
            file.pages.first.resolution,
        )
    return (planes * across, across / down, 1.0) if planes else None


def write_values(values: np.ndarray, path: Path) -> None:
    channels = values.shape[-1] if values.ndim > 2 and values.shape[-1] <= 4 else 1
    tifffile.imwrite(
        path,
        values.astype(np.complex64 if np.iscomplexobj(values) else np.float32),
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
    )


def write_preview(values: np.ndarray, like: np.dtype, path: Path) -> None:
    """A PNG in the range of the input's type if that is 8 or 16 bits, or else stretched to fit.

    It shows the magnitude of a complex image, and the mean of channels that are not three.
    """
    values = np.abs(values) if np.iscomplexobj(values) else values
    values = values if values.shape[2:] in ((), (3,)) else values.mean(2)
    if like not in (np.uint8, np.uint16):
        values, like = 255 * (values - values.min()) / np.ptp(values), np.dtype(np.uint8)
    pixels = values.round().clip(0, np.iinfo(like).max).astype(like, order="C")
    path.write_bytes(imagecodecs.png_encode(pixels))
