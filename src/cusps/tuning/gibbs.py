"""Set up Gibbs: the solve that suits the structure, and the stride of unknown weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cusps.chains.chains import Chains
from cusps.chains.sheet import Draws
from cusps.samplers.gibbs import Gibbs, Sweep
from cusps.samplers.solves import MOST_BANDS, Banded, Solve, Tall, Wide, band_layout
from cusps.targets.energy import Energy
from cusps.targets.frame import DENSE_LIMIT, Frame
from cusps.targets.grid import Difference
from cusps.targets.losses.quadratic import Quadratic
from cusps.targets.operators import Dense
from cusps.targets.scaled import Scaled
from cusps.targets.term import Term
from cusps.tuning.burn_in import burn_in
from cusps.tuning.problem import Problem, Review, Tuned, more_than_chance
from cusps.tuning.start import start_spread

_LARGEST_SYSTEM = 5000
_MOST_ENTRIES = 2 * 10**8


def without_mixture(parts: Sequence[Any]) -> list[str]:
    """The names of the parts that Gibbs cannot sample."""
    return [part.name for part in parts if not (isinstance(part, Term) and part.has_mixture)]


def gibbs_is_faster(problem: Problem) -> bool:
    """HMC wins while a dense Gaussian fits the target and weights are well determined."""
    terms, size = problem.terms, problem.size - len(problem.unknowns)
    if without_mixture(terms) or (size < 50 and not problem.unknowns):
        return False
    if any(t.operator.matrix_free and not isinstance(t.operator, Difference) for t in terms):
        return False
    dense_rows = sum(t.offset.size for t in terms if isinstance(t.operator, Dense))
    if size > MOST_BANDS and not dense_rows and band_layout(_stack(terms, size)[0]):
        return True
    if dense_rows * size > _MOST_ENTRIES or not 0 < dense_rows < _LARGEST_SYSTEM:
        return False
    if problem.unknowns:
        return dense_rows < 3 * size
    return dense_rows < (size if size > DENSE_LIMIT else size / 3)


def tune_gibbs(sampler: Gibbs, problem: Problem) -> Tuned:
    scaled = problem.tempered[0] if isinstance(problem.tempered[0], Scaled) else None
    size = problem.size - len(problem.unknowns)
    terms = [_compressed(term) for term in (scaled.pieces if scaled else problem.tempered)]
    matrix, rows = _stack(terms, size)
    solve = _solve(matrix)
    kernel = Sweep(terms, rows, solve, scaled.replace(pieces=[]) if scaled else None)
    frame = Frame(np.zeros(problem.size), np.ones(problem.size))
    chains = Chains(problem.workers, kernel, Energy([], frame), problem.chains)
    start_spread(chains, problem, None)
    if scaled:
        _settle_stride(chains, math.inf if problem.warmup is None else problem.warmup)
    burn_in(chains, problem)
    return Tuned(chains, {"solve": type(solve).__name__.lower()}, None, _review)


def _review(draws: Draws, interrupted: bool) -> Review:
    failed = np.isnan(draws.get("acceptance_rate", np.zeros(1)))
    if not more_than_chance(failed.sum(), failed.size):
        return Review({})
    return Review(
        {},
        fault=f"the solve failed at {failed.mean():.1%} of the weights proposed, so the draws miss "
        "those. Give the unknown weights proper priors",
    )


def _compressed(term: Any) -> Term:
    """A tall quadratic term as an equal one with a row more than it has columns."""
    if not (isinstance(term, Quadratic) and isinstance(term.operator, Dense)):
        return term
    matrix = term.operator.entries
    if len(matrix) <= matrix.shape[1] + 1:
        return term
    root: Any = np.linalg.qr(
        np.column_stack([matrix, term.offset]) * np.sqrt(term.weight)[:, None], "r"
    )
    return term.replace(operator=Dense(root[:, :-1]), offset=root[:, -1], weight=np.ones(len(root)))


def _stack(terms: Sequence[Term], size: int) -> tuple[Any, np.ndarray]:
    """The rows of all the operators that have any weight, and which rows those are."""
    from scipy import sparse

    whole = sparse.vstack([sparse.csr_array(term.operator.matrix(size)) for term in terms], "csr")
    whole.eliminate_zeros()
    whole.sort_indices()
    rows = np.flatnonzero(np.concatenate([term.per_row(term.weight) for term in terms]))
    return whole[rows], rows


def _solve(matrix: Any) -> Solve:
    size, single = matrix.shape[1], np.diff(matrix.indptr) == 1
    if size > MOST_BANDS and (layout := band_layout(matrix)):
        return Banded(matrix, *layout)
    others = int((~single).sum())
    wide = others < size and np.unique(matrix[np.flatnonzero(single)].indices).size == size
    if (others if wide else size) > _LARGEST_SYSTEM or others * size > _MOST_ENTRIES:
        raise ValueError(
            f"Gibbs would factorise a dense system of {others:,} rows and {size:,} columns at "
            "every sweep, which is past its limit. Use cusps.HMC()"
        )
    return Wide(matrix) if wide else Tall(matrix)


def _settle_stride(chains: Chains, budget: float) -> None:
    """Walk along directions that each change one term's weight, accepted two times in five.

    The unknowns themselves can lie on a narrow ridge: the lasso's rate is lambda / sigma.
    """
    scaled, count = chains.kernel.scaled, len(chains.kernel.stride)
    basis: list[np.ndarray] = []
    for row in np.vstack([scaled.powers, np.eye(count)]):
        if np.linalg.matrix_rank(np.array([*basis, row])) > len(basis):
            basis.append(row)
    directions = np.linalg.inv(basis)
    # The counts are about the curvature of a log weight, where the data determine it.
    lengths = 3 / np.sqrt(1 + np.abs(scaled.counts @ directions))
    iterations = math.ceil(24 * count / chains.count)
    for round_ in range(24):
        chains.kernel = chains.kernel.replace(stride=directions * lengths)
        if chains.iterations + iterations > budget:
            break
        draws = chains.advance(iterations)
        taken, misses = draws["direction"].ravel(), np.nan_to_num(draws["acceptance_rate"]) - 0.4
        miss = np.bincount(taken, misses.ravel(), count) / (np.bincount(taken, minlength=count) + 1)
        lengths = lengths * np.exp(3 * miss / (1 + round_ / 6))
