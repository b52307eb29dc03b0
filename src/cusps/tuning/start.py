"""Where chains start."""

from collections.abc import Callable

import numpy as np

from cusps.chains.chains import Chains
from cusps.targets.frame import DENSE_LIMIT, Frame
from cusps.targets.target import off_kinks
from cusps.targets.term import Term
from cusps.tuning.gaussian_fit import fit_gaussian, least_squares
from cusps.tuning.problem import Problem


def rough_centre(problem: Problem) -> np.ndarray:
    """A point to start around when there is no Gaussian fit."""
    if problem.init is not None:
        return problem.init.mean(0)
    terms = [part for part in problem.terms if isinstance(part, Term)]
    size, centre = problem.size - len(problem.unknowns), np.zeros(problem.size)
    if terms and size <= DENSE_LIMIT:
        centre[:size] = least_squares(terms, size).centre
    return centre


def start_spread(chains: Chains, problem: Problem, fit: Frame | None) -> None:
    """Start the chains wider apart than the target is, so that R-hat means something.

    A start for each chain in `init` is taken as it is.
    """
    if problem.init is not None and len(problem.init) > 1:
        return start_at(chains, problem.init)
    around = fit or Frame(rough_centre(problem), np.ones(problem.size))
    z, todo = np.zeros((chains.count, problem.size)), np.ones(chains.count, bool)
    for attempt in range(200):
        # Where the support is narrow, close in on the centre.
        width = 2.5 * 0.7 ** max(attempt - 10, 0)
        offsets = problem.workers.random.uniform(-width, width, (todo.sum(), problem.size))
        z[todo] = chains.frame.to_z(around.to_x(offsets))
        todo = ~_finite(chains, z)
        if not todo.any():
            return chains.restart(z)
    raise ValueError(
        "the potential or its gradient is not finite anywhere near the starting point. Look for "
        "NaN in the data, or pass an init inside the support"
    )


def start_at(chains: Chains, x: np.ndarray) -> None:
    """Start the chains at the rows of `x`, or all at its only row."""
    x = np.broadcast_to(x, (chains.count, x.shape[1]))
    z = chains.frame.to_z(off_kinks(x, lambda x: chains.evaluate(chains.frame.to_z(x))[1]))
    if not (finite := _finite(chains, z)).all():
        raise ValueError(
            f"the potential or its gradient is not finite at the start of chain {finite.argmin()}. "
            "Look for NaN in the data, or pass an init inside the support"
        )
    chains.restart(z)


def start_as_asked(problem: Problem, build: Callable[[np.ndarray], Chains]) -> Chains:
    """For a sampler that the user has tuned: start exactly at `init`, or else spread out.

    `build` makes the chains in a frame with the centre that it is given.
    """
    clock = problem.workers.clock
    fit = fit_gaussian(problem.tempered, problem.size, clock) if problem.init is None else None
    chains = build(fit.centre if fit else rough_centre(problem))
    if problem.init is None:
        start_spread(chains, problem, fit)
    else:
        start_at(chains, problem.init)
    return chains


def _finite(chains: Chains, z: np.ndarray) -> np.ndarray:
    value, gradient = chains.evaluate(z)
    return np.isfinite(value) & np.isfinite(gradient).all(1)
