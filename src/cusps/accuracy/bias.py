"""ULA's bias in Wasserstein-2 distance, measured by coupling.

The distance between two laws is at most the root-mean-square distance under any coupling. The one
used here is that of the convergence proof: the same Brownian path.
"""

import math
from dataclasses import dataclass

import numpy as np

from cusps.chains.chains import Chains
from cusps.chains.workers import Workers
from cusps.samplers.coupled import Coupled
from cusps.samplers.ula import Langevin
from cusps.targets.energy import Energy

_REFINEMENTS = 3, 9
COST = 1 + sum(_REFINEMENTS)  # gradients a coupled step
CHAINS = 16
RELAXATION_TIMES = 9  # a length at which the coupled chains have long forgotten their common start
_MOST_KEPT = 2048  # draws a chain


@dataclass(frozen=True)
class Bias:
    value: float
    error: float  # the standard error of `value`
    position: np.ndarray  # where the coarse chains ended


def measure_bias(
    workers: Workers,
    kernel: Langevin,
    energy: Energy,
    z: np.ndarray,
    iterations: int,
    relaxation: float,
) -> Bias:
    """Couple chains from the rows of `z` for `iterations`; they forget in `relaxation` of those."""
    chains = Chains(workers, Coupled(kernel, _REFINEMENTS), energy, CHAINS)
    chains.restart(np.resize(z, (CHAINS, z.shape[1])))
    chains.limit_flight(kernel.step_size, 2 * kernel.step_size / kernel.inverse_temperature)
    chains.skip(iterations // 3)
    kept = max(8, min(_MOST_KEPT, 2**16 // z.shape[1]))
    thin = math.ceil((iterations - iterations // 3) / kept)
    draws = chains.advance(iterations - iterations // 3, thin=thin)
    levels = np.concatenate([draws["position"][:, :, None], draws["finer"]], axis=2)

    # The slowest mode's error grows from zero as 1 - exp(-t). Assuming that of all errs high.
    times = (iterations // 3 + thin * np.arange(1, levels.shape[1] + 1)) / relaxation
    grown = math.sqrt(np.mean(np.expm1(-times) ** 2))
    whole = _extrapolate(levels)
    eighths = np.arange(CHAINS) % 8
    jackknife = [_extrapolate(levels[eighths != left_out]) for left_out in range(8)]
    return Bias(whole / grown, math.sqrt(7 * np.var(jackknife)) / grown, chains.position)


def _extrapolate(levels: np.ndarray) -> float:
    """From the coarse chain to the diffusion, given (chain, draw, level, coordinate)."""
    coarse, middle, fine = np.moveaxis(levels, 2, 0)

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        return math.sqrt(((a - b) ** 2).sum(-1).mean())

    # Each refinement shrinks the error by this factor: order 1 at best, and 1/4 by the theorem.
    shrink = distance(middle, fine) / (distance(coarse, middle) + 1e-300)
    shrink = min(max(shrink, 1 / 3), 3**-0.25)
    measured = distance(coarse, fine)
    if levels.shape[-1] == 1:
        # Across a kink paths part at order 3/4 but laws at order 1, so the bound grows loose. On a
        # line, sorting gives the best coupling; it is doubled so as still to err high.
        ordered = np.sort(coarse, axis=None)[:, None], np.sort(fine, axis=None)[:, None]
        measured = min(measured, 2 * distance(*ordered))
    return measured / (1 - shrink**2)
