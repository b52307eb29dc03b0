"""Burn-in for samplers that have nothing left to tune."""

import numpy as np

from cusps.chains.chains import Chains
from cusps.tuning.problem import Problem

_WINDOW_DRAWS = 32
_MOST_ITERATIONS = 2**20


def spread_ratio(draws: np.ndarray) -> np.ndarray:
    """The plain split R-hat of each coordinate of (chain, draw, coordinate): quick and rough."""
    half = draws.shape[1] // 2
    halves = draws[:, :half], draws[:, -half:]
    within = np.mean([part.var(1, ddof=1).mean(0) for part in halves], axis=0)
    between = np.concatenate([part.mean(1) for part in halves]).var(0, ddof=1)
    return np.sqrt(1 + between / (within + 1e-300))


def burn_in(chains: Chains, problem: Problem) -> None:
    """Run `warmup` iterations, or else doubling windows until the chains agree within one."""
    if problem.warmup is not None:
        return chains.skip(problem.warmup - chains.iterations)
    most = _MOST_ITERATIONS if problem.draws is None else max(2 * problem.draws, 4096)
    thin, spent, clock = 2, 0, problem.workers.clock
    for_sampling = min(clock.left / 2, 1e9)
    while spent + thin * _WINDOW_DRAWS <= most and clock.left > for_sampling:
        window = chains.advance(thin * _WINDOW_DRAWS, thin=thin)["position"]
        if spread_ratio(window).max() < 1.25:
            break
        thin, spent = 2 * thin, spent + thin * _WINDOW_DRAWS
    return None
