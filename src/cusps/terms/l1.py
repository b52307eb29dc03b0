import math

from cusps.terms.capabilities import Likelihood
from cusps.terms.piecewise import PiecewiseLinear


class L1(PiecewiseLinear, Likelihood):
    """sum_i weight_i * |r_i|, with r = operator @ x - offset."""

    slopes = -1.0, 1.0
    log_mass = math.log(2)
