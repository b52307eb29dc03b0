"""The figure of a restored image."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure


def plot_restoration(pictures: dict[str, np.ndarray], sd: np.ndarray) -> Figure:
    """The pictures on one grey or colour scale, that of the mean; then the sd."""
    height = 3 * min(max(sd.shape[0] / sd.shape[1], 0.3), 2) + 0.4
    figure, panels = plt.subplots(1, 4, figsize=(12.6, height), layout="constrained")
    low, high = pictures["mean"].min(), pictures["mean"].max()
    colours = plt.get_cmap("gray").with_extremes(bad="tab:red")
    for axes, (title, picture) in zip(panels, pictures.items(), strict=False):
        scaled = ((np.atleast_3d(picture) - low) / (high - low)).clip(0, 1)
        shown = np.nan_to_num(scaled[..., :3]) if scaled.shape[2] > 2 else scaled[..., 0]
        axes.imshow(shown, cmap=colours, vmin=0, vmax=1)
        axes.set_title(title)
    figure.colorbar(panels[3].imshow(np.atleast_3d(sd).mean(2), cmap="magma"), shrink=0.85)
    panels[3].set_title("posterior sd")
    for axes in panels:
        axes.set_axis_off()
    return figure
