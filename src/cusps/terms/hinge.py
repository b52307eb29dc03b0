from cusps.terms.piecewise import PiecewiseLinear


class Hinge(PiecewiseLinear):
    """sum_i weight_i * max(0, 1 - r_i), with the margin r = operator @ x - offset.

    For labels y of -1 and 1 the operator is `y[:, None] * X`.
    """

    kink = 1.0
    degree = None  # exp(-loss) has no finite integral
    slopes = -1.0, 0.0
