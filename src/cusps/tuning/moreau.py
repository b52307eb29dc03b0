"""MYULA and SK-ROCK, whose smoothing and step follow from the norms of the operators."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cusps import checks
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.operators.base import Identity
from cusps.posterior import Posterior
from cusps.samplers.moreau import DAMPING, ChebyshevLangevin, MoreauLangevin
from cusps.terms.capabilities import Convex, Kinked
from cusps.terms.term import Term
from cusps.tuning.base import (
    Findings,
    Sampler,
    Tuned,
    Warmup,
    fills_a_core,
    known_weights,
    no_constraints,
)
from cusps.tuning.probes import largest_eigenvalue, normal_products, on_device
from cusps.tuning.start import burn_in, start_as_asked


@dataclass(frozen=True)
class MYULA(Sampler):
    """x' = x - step_size * grad(f + envelope of g) + sqrt(2 step_size) z.

    With L the Lipschitz constant of grad f, the defaults are Durmus, Moulines and Pereyra's:
    smoothing = 1 / L and step_size = 1 / (L + 1 / smoothing). A proximal map with no closed form
    takes `prox_iterations` steps on its dual. The bias is not measured.
    """

    step_size: float | None = None
    smoothing: float | None = None
    prox_iterations: int = 20

    accuracy = "approximate"
    needs = no_constraints, known_weights

    def __post_init__(self) -> None:
        checks.count("prox_iterations", self.prox_iterations)
        for name in "step_size", "smoothing":
            if getattr(self, name) is not None:
                checks.number(name, getattr(self, name))

    def default_chains(self, posterior: Posterior) -> int:
        return 2 if fills_a_core(posterior) else 16

    def tune(self, warmup: Warmup) -> Tuned:
        posterior, size = warmup.posterior, warmup.posterior.size
        kinked, smooth = posterior.having(Kinked), posterior.lacking(Kinked)
        step_size, smoothing, name = self.step_size, self.smoothing, type(self).__name__
        if not (step_size and smoothing):
            if posterior.lacking(Convex):
                raise TypeError(f"for a function, give {name} its step_size and smoothing")
            curved = [t.times(t.largest_curvature) for t in smooth if isinstance(t, Convex)]
            lipschitz = _squared_norm(curved, size)
            if not (smoothing or lipschitz):
                raise ValueError(f"the target has no smooth term, so give {name} its smoothing")
            smoothing = smoothing or 1 / lipschitz
            step_size = step_size or self._reach() / (lipschitz + 1 / smoothing)
        closed_form = len(kinked) == 1 and isinstance(kinked[0].operator, Identity)
        unit = [term.replace(weight=np.ones_like(term.weight)) for term in kinked]
        norm = 1.0 if closed_form or not kinked else _squared_norm(unit, size)
        iterations = 1 if closed_form else self.prox_iterations
        kernel = self._kernel(MoreauLangevin(kinked, norm, iterations, smoothing, step_size))
        chains = start_as_asked(
            warmup, kernel, step_size, lambda x: Energy(smooth, Frame.shifted(x))
        )
        burn_in(chains, warmup)
        return Tuned(chains, Findings({"step_size": step_size, "smoothing": smoothing}))

    def _reach(self) -> float:
        return 1.0

    def _kernel(self, plain: MoreauLangevin) -> MoreauLangevin:
        return plain


@dataclass(frozen=True)
class SKROCK(MYULA):
    """The stabilised scheme of Pereyra, Vargas-Mieles and Zygalakis: `stages` gradients a step.

    By default the step is ((s - 1/2)^2 (2 - 4 eta / 3) - 3/2) / (L + 1 / smoothing), the longest
    that is stable with s stages and the damping eta = 0.05.
    """

    stages: int = 15

    patience = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("stages", self.stages, least=2)

    def _reach(self) -> float:
        return (self.stages - 0.5) ** 2 * (2 - 4 * DAMPING / 3) - 1.5

    def _kernel(self, plain: MoreauLangevin) -> MoreauLangevin:
        return ChebyshevLangevin(self.stages, plain)


def _squared_norm(terms: Sequence[Term], size: int) -> float:
    if not terms:
        return 0.0
    products = on_device(normal_products, terms, np.zeros(size))
    return largest_eigenvalue(lambda v: products(v).sum(0), size)
