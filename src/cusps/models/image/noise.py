"""What a picture's own values tell of its noise, and of where its sensor was full or empty."""

import math

import numpy as np
import scipy

_BLOCK = 8
_FLAT_SHARE, _FEWEST_BLOCKS = 0.1, 30  # are used; the latter give the noise to about 4%
_TIED = 0.75  # A block with such a share of equal neighbours was drawn or filled in.
_NO_NOISE = "the image is flat or shows no noise, so there is none to estimate; pass noise="


def of_flat_blocks(y: np.ndarray, axes: int, bounds: tuple[float, float]) -> float:
    """From the fine detail of the blocks that have least coarse detail, after Ponomarenko et al.

    The two are independent under white noise, so the choice brings no bias. Missing values are
    NaN, and the first so many `axes` are spatial. Blocks near the `bounds` have lost some noise.
    """
    planes = np.moveaxis(y, (axes - 2, axes - 1), (-2, -1))
    if min(planes.shape[-2:]) < _BLOCK:
        return of_differences(y)
    stride = int(np.clip(math.sqrt(y.size) / 64, 2, _BLOCK))
    blocks = np.lib.stride_tricks.sliding_window_view(planes, (_BLOCK, _BLOCK), (-2, -1))
    blocks = blocks[..., ::stride, ::stride, :, :].reshape(-1, _BLOCK, _BLOCK)
    blocks = blocks[np.isfinite(blocks).all((1, 2))]
    if len(blocks) < _FEWEST_BLOCKS:
        return of_differences(y)
    tied = np.mean([(np.diff(blocks, axis=a) == 0).mean((1, 2)) for a in (1, 2)], 0) > _TIED
    if tied.mean() > 0.95:
        raise ValueError(_NO_NOISE)
    waves = scipy.fft.dctn(blocks[~tied], axes=(1, 2), norm="ortho")
    order = np.add.outer(range(_BLOCK), range(_BLOCK))
    flattest = np.argsort((waves[:, (order > 0) & (order <= _BLOCK)] ** 2).sum(1), kind="stable")
    fine, level, noise = waves[flattest][:, order > _BLOCK], waves[flattest, 0, 0] / _BLOCK, 0.0
    count = max(int(_FLAT_SHARE * len(fine)), _FEWEST_BLOCKS * (_BLOCK // stride))
    for _ in range(3):
        clear = (level > bounds[0] + 2.5 * noise) & (level < bounds[1] - 2.5 * noise)
        noise = _spread(fine[clear][:count]) if clear.any() else noise
    if noise < 1e-9 * np.abs(level).max():
        raise ValueError(_NO_NOISE)
    return noise


def of_differences(y: np.ndarray) -> float:
    """From the finest detail, for data that are too few, or too full of gaps, for blocks."""
    sizes = []
    for axes in (0, 0, 1, 1), (0, 1), (0,), (1,):
        detail = y
        for axis in axes:
            detail = np.diff(detail, axis=min(axis, y.ndim - 1))
        gain = math.sqrt({4: 36, 2: 4, 1: 2}[len(axes)])
        sizes.append(detail[np.isfinite(detail) & (detail != 0)] / gain)
    found = next((s for s in sizes if s.size >= 30), max(sizes, key=len))
    if not found.size:
        raise ValueError(_NO_NOISE)
    return _spread(found)


def _spread(values: np.ndarray) -> float:
    return float(np.median(np.abs(values)) / scipy.special.ndtri(0.75))


def saturation(values: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest value if noise was cut off there, and else infinity.

    Many pixels then share it, and others lie just inside. A drawing has too few levels for that,
    and a black border has nothing just inside.
    """
    levels, counts = np.unique(values, return_counts=True)
    found = []
    for side, near, own in (-1, levels, counts), (1, levels[::-1], counts[::-1]):
        inside = own[1:][np.abs(near[1:] - near[0]) <= np.ptp(levels) / 32]
        heaped = levels.size > 32 and own[0] >= 8 and own[0] > 1.5 * inside[:3].max(initial=0)
        found.append(float(near[0]) if heaped and inside.sum() > own[0] / 200 else side * math.inf)
    return found[0], found[1]
