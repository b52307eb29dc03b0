"""The weight for an image with few photons, where the usual estimate creeps.

Scaling x shows that E[x . grad U] is the number of pixels, and at the likeliest weight the prior's
share of that is the whole. So there the likelihood's share is zero: the image accounts for just
the photons that were counted. That is measured by short runs at doubling weights.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cusps.models.image.likelihoods import Counts
from cusps.models.runs import Job, Runs
from cusps.run.options import Use
from cusps.terms.target import Target
from cusps.tuning.spectral import SpectralHMC

_DIM = 3.0  # photons a pixel
_MOST_DOUBLINGS, _DRAWS = 6, 32


def is_dim(law: Counts) -> bool:
    return bool(law.data.y.sum() / law.gain < _DIM * math.prod(law.data.shape))


def likeliest_weight(law: Counts, target: Callable[[float], Target], runs: Runs) -> float:
    """A flat image has none, so the photons need be accounted for only to within their noise."""
    start, data = law.start(), law.data
    sampler = SpectralHMC(exact=False, tolerance=0.05)
    options = replace(
        runs.options, sampler=sampler, init=start, draws=_DRAWS, warmup=None, chains=2, ess=None
    )
    weight, before = 2 / start.mean(), 0.0
    for _ in range(_MOST_DOUBLINGS):
        (outcome,) = runs.many([Job(target(weight), options, Use(summary=True))], later=2)
        if isinstance(outcome, Exception):
            raise outcome
        means = [
            data.operator(x)
            for x in np.asarray(outcome.trace["posterior/x"]).reshape(-1, *data.shape)
        ]
        shares = [m * (data.seen - data.y / np.maximum(m + law.background, 1e-30)) for m in means]
        if (excess := np.sum(shares) / len(shares) - 0.7 * math.sqrt(law.gain * data.y.sum())) < 0:
            return weight * 2 ** (excess / (before - excess)) if before else weight
        weight, before = 2 * weight, excess
    return weight
