"""Gibbs, with the solve that suits the structure, and the stride of unknown weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.chains.context import Context
from cusps.geometry.arrow import Arrow
from cusps.geometry.energy import Energy
from cusps.geometry.frame import DENSE_LIMIT, Frame
from cusps.geometry.shortcuts import compressed
from cusps.geometry.solves import MOST_BANDS, Banded, Solve, Tall, Wide, band_layout
from cusps.operators.base import Dense
from cusps.operators.grid import Difference
from cusps.posterior import Posterior
from cusps.samplers.gibbs import GibbsSweep
from cusps.terms.capabilities import Convex, Mixture
from cusps.terms.hyperparameters import Hyperparameters
from cusps.terms.term import Term
from cusps.tuning.base import (
    Findings,
    Sampler,
    Tuned,
    Warmup,
    every_part,
    more_than_chance,
    no_constraints,
    potential_value,
)
from cusps.tuning.start import burn_in, start_spread
from cusps.tuning.step_size import StepSize
from cusps.types import Entries

LARGEST_SYSTEM, _MOST_ENTRIES = 5000, 2 * 10**8  # Past these a sweep takes seconds, or gigabytes.
_ACCEPTANCE = 0.4  # about the best for a random walk in one direction


@dataclass(frozen=True)
class Gibbs(Sampler):
    """Exact Gibbs sampling, for sums of Quadratic, L1, Check, Hinge, Logistic and Norms terms."""

    accuracy = "exact"
    needs = potential_value, no_constraints, every_part(Mixture, "a Gaussian scale mixture")
    patience = 1000

    def suits(self, posterior: Posterior) -> bool:
        """HMC wins while a dense Gaussian fits the target and weights are well determined."""
        terms, size = posterior.having(Mixture), posterior.x_size
        if self.unmet(posterior) or (size < 50 and not posterior.hyper):
            return False
        if any(t.operator.matrix_free and not isinstance(t.operator, Difference) for t in terms):
            return False
        if posterior.model and posterior.model.hierarchy and _is_cheap(terms, size):
            return True
        if posterior.lacking(Convex):  # There may be several modes, for which HMC searches.
            return False
        dense_rows = sum(t.offset.size for t in terms if isinstance(t.operator, Dense))
        if size > MOST_BANDS and not dense_rows and band_layout(_stack(terms, size)[0]):
            return True
        if dense_rows * size > _MOST_ENTRIES or not 0 < dense_rows < LARGEST_SYSTEM:
            return False
        if posterior.hyper:
            return dense_rows < 3 * size
        return dense_rows < (size if size > DENSE_LIMIT else size / 3)

    def default_chains(self, posterior: Posterior) -> int:
        return 8

    def tune(self, warmup: Warmup) -> Tuned:
        posterior = warmup.posterior
        terms = [compressed(term) for term in posterior.having(Mixture)]
        matrix, rows = _stack(terms, posterior.x_size)
        kernel = GibbsSweep(terms, rows, _solve(matrix), posterior.hyper)
        chains = warmup.make_chains(kernel, Energy([], Frame.shifted(np.zeros(posterior.size))))
        start_spread(chains, posterior)
        if posterior.hyper:
            directions, lengths = _directions(posterior.hyper)
            chains.kernel = kernel.replace(nudge=directions * lengths)
            settle_stride(chains, warmup.budget())
        burn_in(chains, warmup)
        return Tuned(
            chains, Findings({"solve": type(kernel.solve).__name__.lower()}), review_solves
        )


def review_solves(draws: Draws, context: Context | None) -> Findings:
    failed = np.isnan(draws.get("acceptance_rate", np.zeros(1)))
    if not more_than_chance(failed.sum(), failed.size):
        return Findings()
    return Findings(
        fault=f"the solve failed at {failed.mean():.1%} of the weights proposed, so the draws miss "
        "those. Give the unknown weights proper priors",
    )


def _stack(terms: Sequence[Term], size: int) -> tuple[Entries, np.ndarray]:
    """The rows of all the operators that have any weight, and which rows those are."""
    each = [scipy.sparse.csr_array(term.operator.matrix(size)) for term in terms]
    whole = scipy.sparse.vstack(each, "csr")
    whole.eliminate_zeros()
    whole.sort_indices()
    rows = np.flatnonzero(np.concatenate([term.per_row(term.weight) for term in terms]))
    return whole[rows], rows


def _solve(matrix: Entries) -> Solve:
    size, single = matrix.shape[1], np.diff(matrix.indptr) == 1
    if size > MOST_BANDS and (layout := band_layout(matrix)):
        return Banded(matrix, *layout)
    others = int((~single).sum())
    wide = others < size and np.unique(matrix[np.flatnonzero(single)].indices).size == size
    if not wide and (arrow := Arrow.of(matrix, LARGEST_SYSTEM, _MOST_ENTRIES)):
        return arrow
    if (others if wide else size) > LARGEST_SYSTEM or others * size > _MOST_ENTRIES:
        raise ValueError(
            f"Gibbs would factorise a dense system of {others:,} rows and {size:,} columns at "
            "every sweep, which is past its limit. Use cusps.HMC()"
        )
    return Wide(matrix) if wide else Tall(matrix)


def _is_cheap(terms: Sequence[Term], size: int) -> bool:
    """Whether a solve costs no more than a few hundred gradients."""
    matrix = _stack([compressed(term) for term in terms], size)[0]
    try:
        return _solve(matrix).operations() < 1000 * matrix.nnz + 1e6
    except ValueError:
        return False


def _directions(hyper: Hyperparameters) -> tuple[np.ndarray, np.ndarray]:
    """Columns that each change one term's weight, and about how far to step along them given x.

    The unknowns themselves can lie on a narrow ridge: the lasso's rate is lambda / sigma.
    """
    basis: list[np.ndarray] = []
    for row in np.vstack([hyper.powers, np.eye(len(hyper))]):
        if np.linalg.matrix_rank(np.array([*basis, row])) > len(basis):
            basis.append(row)
    directions = np.linalg.inv(basis)
    # The counts are about the curvature of a log weight, where the data determine it.
    return directions, 3 / np.sqrt(1 + np.abs(hyper.counts @ directions))


def settle_stride(chains: Chains, budget: float, each: int = 24, rounds: int = 24) -> None:
    """A round tries each direction about `each` times."""
    directions, first = _directions(chains.kernel.hyper)
    count, lengths = len(first), StepSize(first, gain=3, patience=6)
    iterations = math.ceil(each * count / chains.count)
    for _ in range(rounds):
        chains.kernel = chains.kernel.replace(stride=directions * lengths.value)
        if chains.iterations + iterations > budget:
            break
        draws = chains.advance(iterations)
        taken, misses = (
            draws["direction"].ravel(),
            np.nan_to_num(draws["acceptance_rate"]) - _ACCEPTANCE,
        )
        miss = np.bincount(taken, misses.ravel(), count) / (np.bincount(taken, minlength=count) + 1)
        lengths.update(miss)
