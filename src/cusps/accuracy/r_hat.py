"""The split R-hat of Gelman and Rubin."""

import numpy as np


def r_hat_of_halves(means: np.ndarray, variances: np.ndarray, length: float) -> np.ndarray:
    """Given, along the first axis, the mean and the plain variance of each half of each chain."""
    return np.sqrt((1 - 1 / length) * (1 + means.var(0, ddof=1) / (variances.mean(0) + 1e-300)))


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """Of (chain, draw, ...)."""
    length = draws.shape[1] // 2
    halves = draws[:, :length], draws[:, -length:]
    means, variances = ([f(half, axis=1) for half in halves] for f in (np.mean, np.var))
    return r_hat_of_halves(np.concatenate(means), np.concatenate(variances), length)
