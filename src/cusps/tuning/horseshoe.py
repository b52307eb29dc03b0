"""The sampler of `cusps.horseshoe`. Warm-up finds the columns on which it is to focus."""

from dataclasses import dataclass

import numpy as np

from cusps.chains.chains import Chains
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.geometry.shortcuts import compressed
from cusps.posterior import Posterior
from cusps.samplers.horseshoe import HorseshoeSweep
from cusps.terms.capabilities import Mixture
from cusps.terms.horseshoe import Horseshoe
from cusps.terms.term import Term
from cusps.tuning.base import Sampler, Tuned, Warmup
from cusps.tuning.gibbs import LARGEST_SYSTEM, review_solves, settle_stride
from cusps.tuning.start import burn_in, start_at

_EVEN = 0.3  # of the mean interest is added to each, for what warm-up has not seen


@dataclass(frozen=True)
class HorseshoeGibbs(Sampler):
    """For a likelihood, a `Horseshoe`, and then quadratic priors on the other coefficients."""

    accuracy = "exact"
    patience = 100

    def suits(self, posterior: Posterior) -> bool:
        return bool(posterior.having(Horseshoe))

    def default_chains(self, posterior: Posterior) -> int:
        return 4

    def tune(self, warmup: Warmup) -> Tuned:
        posterior = warmup.posterior
        likelihood, horseshoe, *priors = posterior.having(Term)
        assert isinstance(likelihood, Mixture)
        assert isinstance(horseshoe, Horseshoe)
        if (order := min(likelihood.offset.size, posterior.x_size)) > LARGEST_SYSTEM:
            raise ValueError(
                f"the horseshoe takes up to {LARGEST_SYSTEM:,} rows or up to so many columns, and "
                f"here both are {order:,} or more. Use the lasso"
            )
        kernel = HorseshoeSweep(compressed(likelihood), horseshoe, priors, posterior.hyper)
        chains = warmup.make_chains(kernel, Energy([], Frame.shifted(np.zeros(posterior.size))))
        spread = np.where(np.arange(posterior.size) < posterior.x_size, 1 / kernel.rate, 0.5)
        start_at(chains, spread * warmup.context.random.normal(size=(chains.count, posterior.size)))
        chains.kernel = kernel.replace(stride=0.2 * kernel.stride)
        for iterations in 8, 16:
            _settle_focus(chains, iterations, warmup.budget())
        settle_stride(chains, warmup.budget(), each=6, rounds=12)
        _settle_focus(chains, 64, warmup.budget())
        burn_in(chains, warmup)
        return Tuned(chains, review=review_solves)


def _settle_focus(chains: Chains[HorseshoeSweep], iterations: int, budget: float) -> None:
    """A column's interest follows how often its effect stands out from the noise."""
    kernel = chains.kernel
    if chains.iterations + iterations > budget:
        return
    position = chains.advance(iterations)["position"].reshape(-1, chains.position.shape[1])
    scale = kernel.hyper.scales(position[:, -len(kernel.hyper) :].T)[0]
    noise = scale ** (-1 / degree) if (degree := kernel.likelihood.degree) else 2 * scale
    lengths = np.sqrt(kernel.likelihood.weight ** (2 / (degree or 2)) @ kernel.shrunk**2)
    sizes = np.abs(position[:, kernel.columns[0]]) * lengths / noise[:, None]
    shares = np.minimum(sizes**2 / 4, 1).mean(0)
    pinning = (sizes > 2).mean(0) ** 2
    pinned = np.argsort(-pinning, kind="stable")[: kernel.pinned.size]
    interest = shares + _EVEN * shares.mean()
    chains.kernel = kernel.replace(interest=interest, pinned=pinned, pinning=pinning[pinned])
