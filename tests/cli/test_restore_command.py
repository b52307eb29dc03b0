from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from support import slow

import cusps
from cusps.data import pictures

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(2**16, size=(9, 7), dtype=np.uint16)
COLOUR = RANDOM.integers(2**16, size=(9, 7, 3), dtype=np.uint16)
BYTES, STACK = (GREY >> 8).astype(np.uint8), np.stack([GREY >> i for i in range(5)])


def tiff(pixels, **tags):
    return lambda path: tifffile.imwrite(path, pixels, **tags)


def png(pixels):
    return lambda path: path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("a.PNG", png(COLOUR), COLOUR),
        ("a.png", png(np.dstack([GREY] * 3 + [GREY * 0 + 65535])), GREY),
        ("a.tif", lambda path: tifffile.imwrite(path, GREY, compression="lzw"), GREY),
        (
            "a.tiff",
            lambda p: tifffile.imwrite(p, COLOUR.transpose(2, 0, 1), photometric="rgb"),
            COLOUR,
        ),
        ("a.npy", lambda path: np.save(path, GREY / 3), GREY / 3),
        ("a.tif", tiff(GREY > 9999, photometric="miniswhite"), GREY <= 9999),
        ("a.tif", tiff(GREY, photometric="miniswhite"), 65535 - GREY),
        (
            "a.tif",
            tiff(BYTES, colormap=np.tile(257 * np.arange(256, dtype="u2")[::-1], (3, 1))),
            255 - BYTES,
        ),
        ("a.tif", tiff(GREY[None]), GREY),
        (
            "a.tif",
            tiff(COLOUR[..., :2], photometric="minisblack", planarconfig="contig"),
            COLOUR[..., :2],
        ),
        (
            "a.tif",
            tiff(np.dstack([GREY, 0 * GREY + 65535]), photometric="minisblack", extrasamples=[2]),
            GREY,
        ),
        ("a.tif", tiff(STACK, photometric="minisblack"), STACK),
        (
            "a.tif",
            tiff(STACK[:4], imagej=True, metadata={"axes": "CYX"}),
            np.moveaxis(STACK[:4], 0, 2),
        ),
    ],
)
def test_pictures_are_read_at_full_depth(tmp_path, name, write, expected):
    write(tmp_path / name)
    np.testing.assert_array_equal(pictures.read(tmp_path / name), expected)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.png", lambda p: p.write_bytes(imagecodecs.png_encode(GREY)[:90]), "cannot read"),
        (
            "a.tif",
            lambda p: [tifffile.imwrite(p, a, append=True) for a in (GREY, GREY.T)],
            "several shapes",
        ),
        ("a.npy", lambda p: np.save(p, np.array([{}])), "allow_pickle"),
    ],
)
def test_what_is_no_picture_is_named(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        pictures.read(tmp_path / name)


def test_restore(run, tmp_path):
    x = np.kron([[60.0, 200], [120, 30]], np.ones((12, 12)))
    y = ndimage.uniform_filter(x, 3) + 2 * RANDOM.normal(size=x.shape)
    known = RANDOM.random(x.shape) < 0.9
    png((y * known).astype(np.uint8))(tmp_path / "in.png")
    png(known * np.uint8(255))(tmp_path / "mask.png")
    command = "restore in.png --blur box:3 --mask mask.png --seed 0 --out a --region"
    assert "--region must be" in run(f"{command} 0:30,0:5")[0]
    code, printed, _ = run(f"{command} 2:9,14:20")
    assert (code, "noise and weight estimated" in printed) == (0, True)
    region = pd.read_csv("a/summary.csv", index_col=0).loc["mean of 2:9,14:20"]
    assert region["mean"] == pytest.approx(199.5, abs=4.5 * region["sd"])
    assert np.abs(tifffile.imread("a/mode.tif") - x).mean() < 0.5 * np.abs(y - x).mean()
    assert pictures.read(tmp_path / "a/restored.png").dtype == np.uint8
    assert "predicts nothing" in run("predict a data.csv")[0]


def test_a_stack_of_counts_with_its_spacing_and_a_contrast(run):
    x = np.full((4, 12, 12), 20.0)
    x[:, :, 6:] = 60
    tags = {"imagej": True, "resolution": (2, 2), "metadata": {"axes": "ZYX", "spacing": 1.5}}
    tifffile.imwrite("in.tif", 3 * np.random.default_rng(0).poisson(x).astype("u2"), **tags)
    assert pictures.spacing(Path("in.tif")) == (3, 1, 1)
    regions = "--region 0:4,0:12,7:12 --region 0:4,0:12,0:5"
    assert (
        run(f"restore in.tif --noise poisson --gain 3 {regions} --ess 50 --seed 0 --out a")[0] == 0
    )
    contrast = pd.read_csv("a/summary.csv", index_col=0).iloc[-1]
    assert contrast["mean"] == pytest.approx(120, abs=4.5 * contrast["sd"])
    assert pictures.read(Path("a/best.tif")).shape == x.shape


@pytest.mark.parametrize("kind", ["sinogram", slow("k-space")])
def test_scanners(run, kind):
    x = np.pad(np.full((6, 6), 9.0), 3)
    radon = cusps.operators.Radon(np.linspace(0, 180, 9, False), 12)
    y = radon(x) if kind == "sinogram" else np.fft.fft2(1j * x, norm="ortho")
    np.save("in.npy", y + np.random.default_rng(0).normal(size=y.shape))
    angles = "--angles 0:180" * (kind == "sinogram")
    assert run(f"restore in.npy {angles} --noise 1 --ess 50 --seed 0 --out a")[0] == 0
    assert np.abs(np.abs(tifffile.imread("a/best.tif")) - x).mean() < 0.5
