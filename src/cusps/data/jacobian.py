"""How a transformed response stretches the scale of the data's own."""

import numpy as np
import pandas as pd

from cusps.data.dates import as_days
from cusps.data.formula import Formula


def log_slopes(formula: Formula, table: pd.DataFrame) -> np.ndarray:
    """log |d response / d column| in each row, with every other column held.

    The column is the response's first that is no predictor, or else just its first.
    """
    name = min(formula.response_columns, key=formula.columns.__contains__)
    others = {column: table[column] for column in formula.response_columns}

    def response(values: np.ndarray) -> np.ndarray:
        columns = others | {name: pd.Series(values)}
        product = np.ones(len(values))
        for factor in formula.response:
            product = product * np.ravel(factor.evaluate(columns))
        return product

    def slope(values: np.ndarray, step: float = 1e-40) -> np.ndarray:
        """By a complex step, which subtracts nothing and so is exact."""
        return np.imag(response(values + step * 1j)) / step

    def refusal(reason: str) -> ValueError:
        return ValueError(
            f"the response {formula.response_name} is no smooth one-to-one function of {name} "
            f"({reason}), so it has no log-likelihood on the scale of {name}. Compute it as a "
            "column to have one on its own scale"
        )

    with np.errstate(all="ignore"):
        try:
            own = as_days(table[name]).to_numpy(float)
            slopes = slope(own)
        except TypeError, ValueError:
            raise refusal("it has no slope") from None
        # A slope that follows the step's size is in truth zero or infinite, as a root's is at 0.
        sound = (slopes != 0) & np.isclose(slopes, slope(own, 1e-50), rtol=1e-6, atol=0)
        if not sound.all():
            raise refusal(f"its slope is zero or infinite at {own[~sound][0]:g}")
        for end in np.full_like(own, own.min()), np.full_like(own, own.max()):
            if ((slope(end) * slopes < 0) & np.isfinite(response(end))).any():
                raise refusal("it both rises and falls")
    return np.log(np.abs(slopes))
