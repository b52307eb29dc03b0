"""ULA's bias in Wasserstein-2 distance, measured by coupling.

The distance between two laws is at most the root-mean-square distance under any coupling. The one
used here is that of the convergence proof: the same Brownian path.
"""

import math
from dataclasses import dataclass

import numpy as np

from cusps.chains.chains import Chains
from cusps.chains.context import Context
from cusps.geometry.energy import Energy
from cusps.samplers.coupled import CoupledLangevin
from cusps.samplers.ula import Langevin

_REFINEMENTS = 3, 9
COST = 1 + sum(_REFINEMENTS)  # gradients a coupled step
CHAINS = 16
RELAXATION_TIMES = 9  # a length at which the coupled chains have long forgotten their common start
_MOST_KEPT = 2048  # draws a chain


@dataclass(frozen=True)
class Bias:
    value: float
    error: float  # the standard error of `value`
    each: np.ndarray  # the same for each coordinate's own law, with its standard error added
    position: np.ndarray  # where the coarse chains ended


def measure_bias(
    context: Context,
    kernel: Langevin,
    energy: Energy,
    z: np.ndarray,
    iterations: int,
    relaxation: float,
) -> Bias:
    """Couple chains from the rows of `z` for `iterations`; they forget in `relaxation` of those."""
    chains = Chains(context, CoupledLangevin(kernel, _REFINEMENTS), energy, CHAINS)
    chains.restart(np.resize(z, (CHAINS, z.shape[1])))
    chains.limit_flight(kernel.time)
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
    value, error = whole / grown, np.sqrt(7 * np.var(jackknife, axis=0)) / grown
    return Bias(float(value[0]), float(error[0]), (value + error)[1:], chains.position)


def _extrapolate(levels: np.ndarray) -> np.ndarray:
    """From the coarse chain to the diffusion, given (chain, draw, level, coordinate): the distance
    of the whole, and then that of each coordinate."""
    coarse, middle, fine = np.moveaxis(levels.reshape(-1, *levels.shape[2:]), 1, 0)

    def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.sqrt(((a - b) ** 2).mean(0))

    # Each refinement shrinks the error by this factor: order 1 at best, and 1/4 by the theorem.
    steps = distances(middle, fine), distances(coarse, middle)
    later, first = (np.append(np.linalg.norm(step), step) for step in steps)
    shrink = np.clip(later / (first + 1e-300), 1 / 3, 3**-0.25)
    coupled = distances(coarse, fine)
    # Across a kink paths part at order 3/4 but laws at order 1, so the bound grows loose. On a
    # line, sorting gives the best coupling; it is doubled so as still to err high.
    each = np.minimum(coupled, 2 * distances(np.sort(coarse, 0), np.sort(fine, 0)))
    whole = each[0] if each.size == 1 else np.linalg.norm(coupled)
    return np.append(whole, each) / (1 - shrink**2)
