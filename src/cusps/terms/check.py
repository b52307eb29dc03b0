import math

from numpy.typing import ArrayLike

from cusps import checks
from cusps.operators.named import OperatorLike
from cusps.terms.capabilities import Likelihood
from cusps.terms.piecewise import PiecewiseLinear
from cusps.terms.unknown import Weight


class Check(PiecewiseLinear, Likelihood):
    """sum_i weight_i * e_i (tau - [e_i < 0]), with e = offset - operator @ x.

    This is the loss of quantile regression: tau = 0.9 fits the upper quantile of the offset.
    """

    def __init__(
        self,
        operator: OperatorLike = None,
        *,
        offset: ArrayLike = 0.0,
        weight: ArrayLike | Weight = 1.0,
        tau: float = 0.5,
    ) -> None:
        super().__init__(operator, offset=offset, weight=weight)
        self.tau = checks.number("tau", tau, below=1)

    @property
    def slopes(self) -> tuple[float, float]:
        return -self.tau, 1 - self.tau

    @property
    def log_mass(self) -> float:
        return -math.log(self.tau * (1 - self.tau))
