from typing import Any

from cusps import checks
from cusps.targets.piecewise import PiecewiseLinear


class Check(PiecewiseLinear):
    """sum_i weight_i * e_i (tau - [e_i < 0]), with e = offset - operator @ x.

    This is the loss of quantile regression: tau = 0.9 fits the upper quantile of the offset.
    """

    def __init__(
        self, operator: Any = None, *, offset: Any = 0.0, weight: Any = 1.0, tau: float = 0.5
    ) -> None:
        super().__init__(operator, offset=offset, weight=weight)
        self.tau = checks.number("tau", tau, below=1)

    @property
    def slopes(self) -> tuple[float, float]:
        return -self.tau, 1 - self.tau
