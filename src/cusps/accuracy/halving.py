"""The bias of HMC without its test, from the same run again at half the step."""

import math

import numpy as np

from cusps.chains.chains import Chains
from cusps.samplers.hmc import OptionallyTested

_SETTLING, _MEASURED = 4, 12  # iterations


def bias_by_halving(chains: Chains[OptionallyTested]) -> float:
    """The larger of the errors of the mean and of the sd, as a share of the sd, RMS over x.

    Under the same noise the two runs stay close, so a few iterations show how they differ. What is
    left of chance is independent between chains, and drops out of a product of two chains'
    differences. The error is taken to halve with the step; it falls faster, so this errs high.
    """
    start, coarse = chains.save(), chains.kernel
    fine = coarse.replace(step_size=coarse.step_size / 2, steps=2 * coarse.steps)
    sums, origin = [], chains.frame.to_x(chains.position).mean(0)
    for kernel in coarse, fine:
        chains.load(start)
        chains.kernel = kernel
        chains.skip(_SETTLING)
        first, second = np.zeros((2, chains.count, chains.frame.centre.size))
        for _ in range(_MEASURED):
            chains.skip(1)
            x = chains.frame.to_x(chains.position) - origin
            first, second = first + x / _MEASURED, second + x**2 / _MEASURED
        sums.append((first, second))
    chains.kernel = coarse
    (first, second), (fine_first, fine_second) = sums
    # Each chain is measured about its own mean, which keeps the chains' errors independent.
    within, fine_within = second - first**2, fine_second - fine_first**2
    variance = (second + fine_second).mean(0) / 2 - ((first + fine_first).mean(0) / 2) ** 2
    errors = (first - fine_first) / np.sqrt(variance), (within - fine_within) / (2 * variance)
    return 2 * max(map(_common_size, errors))


def _common_size(errors: np.ndarray) -> float:
    """The RMS of what the rows have in common, raised by one standard error."""
    count = len(errors)
    products = (errors.sum(0) ** 2 - (errors**2).sum(0)) / (count * (count - 1))
    return math.sqrt(max(products.mean(), 0) + products.std() / math.sqrt(products.size))
