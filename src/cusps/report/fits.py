"""Plots of fitted models. Tables have the columns mean, lower and upper."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ContextDecorator
from typing import cast

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

_MOST_TERMS, _MOST_POINTS = 40, 5000  # More cannot be told apart.
# The points x and y, and named curves whose tables are indexed by x.
Panel = tuple[pd.Series, np.ndarray, Mapping[str, pd.DataFrame | pd.Series]]
# A column may be called "price in $".
_plain_text = cast(ContextDecorator, plt.rc_context({"text.parse_math": False}))


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    across = min(count, 3)
    down = math.ceil(count / across)
    size = (width * across, height * down) if count > 1 else (7.5, 4.5)
    figure = plt.figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]


@_plain_text
def plot_intervals(table: pd.DataFrame, title: str) -> Figure:
    if len(table) > _MOST_TERMS:
        title += f"\nthe {_MOST_TERMS} largest of {len(table):,}"
        table = table.loc[table["mean"].abs().nlargest(_MOST_TERMS).index]
    figure, axes = plt.subplots(figsize=(7.5, 1.6 + 0.26 * len(table)), layout="constrained")
    rows = -np.arange(len(table))
    axes.hlines(rows, table["lower"], table["upper"], label="95% interval")
    axes.plot(table["mean"], rows, "o", label="mean")
    if "mode" in table:
        axes.plot(table["mode"], rows, "x", label="mode")
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_yticks(rows, table.index.get_level_values("term"))
    axes.set_title(title, wrap=True)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


@_plain_text
def plot_paths(table: pd.DataFrame) -> Figure:
    """Each coefficient against tau."""
    terms = table.index.unique("term")
    figure, panels = _panels(min(len(terms), _MOST_TERMS), 3.4, 2.5)
    if len(terms) > _MOST_TERMS:
        figure.suptitle(f"the first {_MOST_TERMS} of {len(terms):,} terms")
    for axes, term in zip(panels, terms, strict=False):
        path = table.xs(term, level="term")
        axes.fill_between(path.index, path["lower"], path["upper"], alpha=0.25, linewidth=0)
        axes.plot(path["mean"], "o-")
        axes.set(title=term, xlabel="tau")
    return figure


@_plain_text
def plot_curves(
    panels: Mapping[str, Panel],
    xlabel: str,
    ylabel: str,
    heading: str = "",
) -> Figure:
    """Panels by their titles."""
    figure, all_axes = _panels(len(panels), 4.2, 2.8)
    for axes, (title, (x, y, curves)) in zip(all_axes, panels.items(), strict=True):
        stride = max(math.ceil(len(x) / _MOST_POINTS), 1)
        label = "data" if stride == 1 else f"one point in {stride}"
        axes.plot(x[::stride], y[::stride], ".", color="grey", markersize=4, alpha=0.6, label=label)
        for name, band in curves.items():
            axes.plot(band["mean"], label=f"{name or 'fit'}, with 95% band")
            axes.fill_between(band.index, band["lower"], band["upper"], alpha=0.25, linewidth=0)
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.set_title(title, wrap=True)
    all_axes[0].legend(fontsize="small")
    if heading:
        figure.suptitle(heading, wrap=True)
        for axes in all_axes[1:]:
            axes.sharey(all_axes[0])
        all_axes[0].autoscale(axis="y")
    return figure


@_plain_text
def plot_shares(order: np.ndarray, events: Mapping[str, tuple[np.ndarray, ArrayLike]]) -> Figure:
    """In each fifth of the rows by `order`: how often each event happens, and its mean chance."""
    figure, (axes,) = _panels(1, 0, 0)
    fifths = np.array_split(np.argsort(order, kind="stable"), min(5, len(order)))
    places, sizes = 1 + np.arange(len(fifths)), np.array([len(rows) for rows in fifths])
    for name, event in events.items():
        seen, expected = (
            [np.broadcast_to(a, order.shape)[r].mean() for r in fifths] for a in event
        )
        (line,) = axes.plot(places, expected, linewidth=1)
        centre = (sizes * seen + 2) / (sizes + 4)  # Agresti and Coull's interval
        half = 1.96 * np.sqrt(centre * (1 - centre) / (sizes + 4))
        axes.vlines(places, *np.clip([centre - half, centre + half], 0, 1), color=line.get_color())
        axes.plot(places, seen, "o", color=line.get_color(), label=name)
    axes.set(
        xticks=places, xlabel="fifth of the rows", ylabel="share of rows", title="Check of the fit"
    )
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


def mark_events(figure: Figure, events: Sequence[tuple[pd.DataFrame, pd.DataFrame]]) -> None:
    """The changes and the outliers of each panel. Outliers beyond the plot sit on its edge."""
    for axes, (changes, outliers) in zip(figure.axes, events, strict=True):
        for x, change in changes.iterrows():
            axes.axvline(cast(float, x), color="tab:red", linewidth=0.9, label="change")
            axes.axvspan(change["earliest"], change["latest"], color="tab:red", alpha=0.12, lw=0)
        if len(outliers):
            y = np.asarray(axes.lines[0].get_ydata(), float)
            ends = np.append(y[~np.isin(y, outliers["value"])], axes.lines[1].get_ydata())
            low, high = np.nanmin(ends), np.nanmax(ends)
            shown = outliers["value"].clip(low - (high - low) / 2, high + (high - low) / 2)
            moved = np.sign(outliers["value"] - shown)
            for side, mark in enumerate("vx^", -1):
                if (moved == side).any():
                    label = "outlier, off the scale" if side else "outlier"
                    axes.plot(shown[moved == side], mark, color="tab:red", label=label)
            margin = (high - low) / 20
            axes.set_ylim(min(low, shown.min()) - margin, max(high, shown.max()) + margin)
    handles = {
        h.get_label(): h for axes in figure.axes for h in axes.get_legend_handles_labels()[0]
    }
    figure.axes[0].legend(handles=list(handles.values()), fontsize="small")


@_plain_text
def plot_components(bands: Mapping[str, pd.DataFrame | pd.Series], title: str) -> Figure:
    figure = plt.figure(figsize=(7.5, 1 + 1.7 * len(bands)), layout="constrained")
    panels = figure.subplots(len(bands), sharex=True, squeeze=False)[:, 0]
    for axes, (name, band) in zip(panels, bands.items(), strict=True):
        axes.plot(band["mean"])
        axes.fill_between(band.index, band["lower"], band["upper"], alpha=0.25, linewidth=0)
        axes.set_ylabel(name)
    figure.suptitle(title)
    return figure


def stamp(figure: Figure, words: str) -> None:
    style = {"facecolor": "white", "edgecolor": "tab:red", "alpha": 0.85}
    figure.text(0.5, 0.5, words, color="tab:red", size=15, ha="center", va="center", bbox=style)
