"""From the jumps in each draw to a list of changes."""

from typing import cast

import numpy as np
import pandas as pd

_KINDS = "level", "slope", "curvature"
_LISTED = 0.5  # the probability from which a change is listed
_ABOVE_CHANCE = 3.0  # times as dense as the jumps are on average


def list_changes(events: pd.DataFrame, draws: int, x: pd.Index) -> pd.DataFrame:
    """`events` has a row for each jump: its draw_number, point, derivative and size.

    A change is the shortest stretch in which there is half a jump a draw. Each draw gives it the
    nearest jump that it has there or close by, and the search goes on without those.
    """
    rows = []
    for derivative, own in events.groupby("derivative"):
        own = own.sort_values("point", kind="stable")
        while len(own) >= (half := max(round(_LISTED * draws), 1)):
            points = own["point"].to_numpy()
            lengths = points[half - 1 :] - points[: len(points) - half + 1] + 1
            first = int(lengths.argmin())
            if half / lengths[first] < _ABOVE_CHANCE * len(points) / len(x):
                break
            distance = (own["point"] - points[first + half // 2]).abs()
            near = own.loc[
                distance[distance <= 2 + 2.5 * lengths[first]].sort_values(kind="stable").index
            ]
            taken = near.drop_duplicates("draw_number")
            own = own.drop(taken.index)
            if len(taken) >= half:
                when = x[np.quantile(taken["point"], [0.5, 0.025, 0.975], method="nearest")]
                sizes = taken["size"].mean(), *taken["size"].quantile([0.025, 0.975])
                rows.append([*when, _KINDS[cast(int, derivative)], *sizes, len(taken) / draws])
    names = ["x", "earliest", "latest", "of", "size", "lower", "upper", "probability"]
    kinds = dict(zip(names, [x.dtype] * 3 + [str] + [float] * 4, strict=True))
    return pd.DataFrame(rows, columns=names).astype(kinds).set_index("x").sort_index()
