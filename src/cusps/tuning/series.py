"""The sampler of `cusps.trend_filter`.

Where a little drift and a few jumps explain a series about equally well, chains pass between the
two once in hundreds of sweeps. So warm-up estimates the drifts, and the scales of any seasons, as
the root of their mean square, and then holds them.
"""

from dataclasses import dataclass, replace

import numpy as np

from cusps.chains.chains import Chains
from cusps.chains.context import random_stream
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.samplers.series import SeriesSweep
from cusps.terms.series import Series, drift
from cusps.tuning.base import Sampler, Tuned, Warmup
from cusps.tuning.start import start_at

_LOOKS, _BETWEEN_LOOKS = 16, 8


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
        roots += fixed.context.random.uniform(0.3, 0.9, roots.shape)
        start_at(chains, x.reshape(-1, chains.count).T)

        def run(iterations: float, gain: float, thin: int = 10**9) -> np.ndarray | None:
            chains.kernel = chains.kernel.replace(gain=gain)
            length = int(min(iterations, warmup.budget() - chains.iterations))
            return chains.advance(length, thin=thin).get("position")

        run(40, 0.5)
        run(60, 0.2)
        seen = run(_LOOKS * _BETWEEN_LOOKS, 0.05, _BETWEEN_LOOKS)
        if self.hold and seen is not None:
            _hold(chains, series, seen.reshape(-1, *posterior.shape))
        chains.rekey(int(warmup.context.random.integers(2**32)))
        run(40, 0.1)
        run(warmup.iterations or 0, 0.0)
        return Tuned(chains)


@dataclass(frozen=True)
class BatchGibbs(SeriesGibbs):
    """It soon gives up, so that a slow series holds up no other."""

    patience = 1


def _hold(chains: Chains[SeriesSweep], series: Series, seen: np.ndarray) -> None:
    """`seen` has draws of x along its first axis."""
    found = series.split(np.moveaxis(seen, 0, -1))
    roots = np.mean(drift(found.scales[1:]) ** 2, -1) ** (1 / 8)
    blocks = np.log(np.mean(np.exp(2 * found.log_blocks), -1)) / 2
    chains.kernel = chains.kernel.replace(held=True, roots=roots, blocks=blocks)
