"""The sampler of `cusps.trend_filter`.

Where a little drift and a few jumps explain a series about equally well, chains pass between the
two once in hundreds of sweeps. So half of the chains start with drift and half without. The better
half gives the drifts and any seasons' scales, as roots of mean squares, and those are then held.
"""

from dataclasses import dataclass, replace

import numpy as np

from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.chains.context import random_stream
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.samplers.series import SeriesSweep
from cusps.terms.series import Series, drift
from cusps.tuning.base import Sampler, Tuned, Warmup
from cusps.tuning.start import start_at

_LOOKS, _BETWEEN_LOOKS = 16, 6
_WILD_SQUARE = 16.0
_JUMP_COST = 1.0  # for the choice of its place, which the criterion does not count


@dataclass(frozen=True)
class SeriesGibbs(Sampler):
    """For a `Series`, from a start that follows its data. Unless it may `hold`, all is sampled."""

    hold: bool = True

    accuracy = "exact"
    patience = 200

    def tune(self, warmup: Warmup) -> Tuned:
        posterior, (series,) = warmup.posterior, warmup.posterior.having(Series)
        assert posterior.starts is not None
        # The estimates do not depend on the seed, so every seed samples the same law.
        fixed = replace(warmup, context=replace(warmup.context, random=random_stream(0)))
        energy = Energy([], Frame.shifted(np.zeros(posterior.size)))
        chains = fixed.make_chains(SeriesSweep(series), energy)
        x = np.repeat(posterior.starts.reshape(*posterior.shape, 1), chains.count, -1)
        roots = series.split(x).scales[1:]
        roots[:], roots[-1, :, 1::2] = -0.5, 0.6
        start_at(chains, x.reshape(-1, chains.count).T)

        def run(iterations: float, thin: int = 10**9, **settings: float) -> Draws:
            chains.kernel = chains.kernel.replace(**settings)
            length = int(min(iterations, warmup.budget() - chains.iterations))
            return chains.advance(length, thin=thin)

        run(40, gain=0.5, early=True)
        run(70, gain=0.2, early=False)
        if (seen := run(_LOOKS * _BETWEEN_LOOKS, _BETWEEN_LOOKS, gain=0.05)) and self.hold:
            _hold(chains, series, seen)
        chains.rekey(int(warmup.context.random.integers(2**32)))
        run(50, gain=0.1)
        run(warmup.iterations or 0, gain=0.0)
        return Tuned(chains)


@dataclass(frozen=True)
class BatchGibbs(SeriesGibbs):
    """It soon gives up, so that a slow series holds up no other."""

    patience = 1


def _hold(chains: Chains[SeriesSweep], series: Series, seen: Draws) -> None:
    """By the half of the chains that would predict better, as its deviance criterion says."""
    halves = [
        {name: a[first::2] for name, a in seen.items()} for first in range(min(chains.count, 2))
    ]
    scores, roots, blocks = [], [], []
    for half in halves:
        x = series.split(np.moveaxis(half["position"].reshape(-1, *series.implied_shape), 0, -1))
        fitted = x.trend + np.tensordot(series.columns, x.coefficients, 1)
        noise = np.hypot(np.exp(x.scales[0]), series.floor[:, None])
        noise = np.where(series.noise[:, None] > 0, series.noise[:, None], noise)
        squares = np.minimum(((series.y[..., None] - fitted) / noise) ** 2, _WILD_SQUARE)
        freedom = np.minimum(fitted.var(-1) / (noise**2).mean(-1), 1)
        each = squares.mean(-1) / 2 + np.log(noise).mean(-1) + freedom / 2
        jumps = (half["kind"] > 0).reshape(-1, *series.y.shape).mean(0)
        scores.append((each * series.seen + _JUMP_COST * jumps).sum(0))
        roots.append(np.mean(drift(x.scales[1:]) ** 2, -1) ** (1 / 8))
        blocks.append(np.log(np.mean(np.exp(2 * x.log_blocks), -1)) / 2)
    better = np.argmin(scores, 0)
    held = {"roots": np.choose(better, roots), "blocks": np.choose(better, blocks)}
    chains.kernel = chains.kernel.replace(held=True, **held)
