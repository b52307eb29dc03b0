"""The plots of a convergence study."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter


def label_steps(axes: Axes, steps: np.ndarray) -> None:
    axes.set_xticks(steps, [f"{step:.2g}" for step in steps])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("step size")


def draw_orders(axes: Axes, table: pd.DataFrame, orders: pd.DataFrame) -> None:
    """Each column against the step, under lines of the two theorems' slopes."""
    steps = table.index.to_numpy()
    for name in table.columns[(table > 0).all()]:
        style = "s:" if name == "across" else "o-"
        axes.loglog(steps, table[name], style, label=f"{name}: {orders['order'][name]:.2f}")
    top = 1.3 * table.filter(like="L").iloc[0].max()
    for order, label, style in (0.5, "slope 1/2", "--"), (0.25, "slope 1/4", "-."):
        axes.loglog(steps, top * (steps / steps[0]) ** order, style, color="grey", label=label)
    label_steps(axes, steps)
    axes.set_ylabel("largest error" + ("; time across a kink" if "across" in table else ""))
    axes.legend(fontsize="x-small", loc="lower right", title="order", title_fontsize="x-small")


def plot_study(table: pd.DataFrame, orders: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    draw_orders(left, table, orders)
    name = curves.columns[-1]
    for step, curve in curves[name].groupby("step_size", sort=False):
        right.semilogy(curve.droplevel("step_size"), label=f"step {step:.2g}")
    right.set(xlabel="time", ylabel=f"{name} error")
    right.legend(fontsize="x-small")
    return figure
