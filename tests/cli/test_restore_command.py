import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from cusps.data import pictures

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(2**16, size=(9, 7), dtype=np.uint16)
COLOUR = RANDOM.integers(2**16, size=(9, 7, 3), dtype=np.uint16)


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
    ],
)
def test_pictures_are_read_at_full_depth(tmp_path, name, write, expected):
    write(tmp_path / name)
    np.testing.assert_array_equal(pictures.read(tmp_path / name), expected)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.png", lambda p: p.write_bytes(imagecodecs.png_encode(GREY)[:90]), "cannot read"),
        ("a.tif", lambda p: tifffile.imwrite(p, np.stack([GREY] * 5)), "several images"),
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
