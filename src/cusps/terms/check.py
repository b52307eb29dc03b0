import math
from typing import Unpack

from cusps import checks
from cusps.operators.named import OperatorLike
from cusps.terms.capabilities import Likelihood
from cusps.terms.piecewise import PiecewiseLinear
from cusps.terms.term import TermOptions


class Check(PiecewiseLinear, Likelihood):
    """sum_i weight_i * e_i (tau - [e_i < 0]), with e = offset - operator @ x.

    This is the loss of quantile regression: tau = 0.9 fits the upper quantile of the offset.
    """

    def __init__(
        self, operator: OperatorLike = None, *, tau: float = 0.5, **shared: Unpack[TermOptions]
    ) -> None:
        super().__init__(operator, **shared)
        self.tau = checks.number("tau", tau, below=1)

    @property
    def slopes(self) -> tuple[float, float]:
        return -self.tau, 1 - self.tau

    @property
    def log_mass(self) -> float:
        return -math.log(self.tau * (1 - self.tau))
