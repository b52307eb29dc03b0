"""Plots of a restored image, and of its measurements."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from cusps.types import Tree


def plot_restoration(
    pictures: dict[str, np.ndarray], sd: np.ndarray, phase: np.ndarray | None
) -> Figure:
    """The pictures on one grey or colour scale, that of the mean; then any phase, and the sd."""
    figure, panels = _row(len(pictures) + 1 + (phase is not None), sd)
    low, high = pictures["mean"].min(), pictures["mean"].max()
    colours = plt.get_cmap("gray").with_extremes(bad="tab:red")
    for axes, (title, picture) in zip(panels, pictures.items(), strict=False):
        scaled = ((np.atleast_3d(picture) - low) / (high - low)).clip(0, 1)
        shown = np.nan_to_num(scaled[..., :3]) if scaled.shape[2] > 2 else scaled[..., 0]
        axes.imshow(shown, cmap=colours, vmin=0, vmax=1)
        axes.set_title(title)
    if phase is not None:
        _map(panels[-2], "phase", phase, cmap="twilight", vmin=-np.pi, vmax=np.pi)
    _map(panels[-1], "posterior sd", sd, cmap="magma")
    return figure


def plot_measurements(data: np.ndarray, residual: np.ndarray) -> Figure:
    """K-space is shown by its magnitude, with the zero frequency in the middle."""
    if data.ndim == 1:
        figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
        for axes, title, values in (left, "data", data), (right, "residual", residual):
            axes.plot(np.real(values), ".", markersize=2)
            axes.set(title=title, xlabel="measurement")
        return figure
    figure, panels = _row(2, data)
    if waves := np.iscomplexobj(data):
        data, residual = (np.fft.fftshift(a, (0, 1)) for a in (np.abs(data), residual.real))
    _map(panels[0], "data", data, cmap="gray", norm=LogNorm() if waves else None)
    _map(panels[1], "residual", residual, cmap="RdBu_r", vmin=-4, vmax=4)
    return figure


def _row(count: int, like: np.ndarray) -> tuple[Figure, list[Axes]]:
    height = 3 * min(max(like.shape[0] / like.shape[1], 0.3), 2) + 0.4
    figure, panels = plt.subplots(
        1, count, figsize=(3.15 * count + 0.6, height), layout="constrained"
    )
    for axes in panels:
        axes.set_axis_off()
    return figure, list(panels)


def _map(axes: Axes, title: str, values: np.ndarray, **style: Tree) -> None:
    plt.colorbar(axes.imshow(np.atleast_3d(values).mean(2), **style), ax=axes, shrink=0.85)
    axes.set_title(title)
