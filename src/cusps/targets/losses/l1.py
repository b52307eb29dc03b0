from cusps.targets.piecewise import PiecewiseLinear


class L1(PiecewiseLinear):
    """sum_i weight_i * |r_i|, with r = operator @ x - offset."""

    @property
    def slopes(self) -> tuple[float, float]:
        return -1.0, 1.0
