"""The Bayesian lasso of Park and Casella, with other losses and penalties."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from cusps import checks, terms
from cusps.data.columns import Table
from cusps.data.design import Design
from cusps.geometry.frame import LowRankFrame
from cusps.models.fit import ModelDraws
from cusps.models.runs import ModelOptions, Runs, drawn
from cusps.models.sparse.fit import LABELLED, LassoFit
from cusps.models.sparse.problem import Problem
from cusps.posterior import bind
from cusps.terms.capabilities import Convex, Kinked
from cusps.terms.target import Target
from cusps.terms.unknown import Weight, unknown
from cusps.tuning.gibbs import Gibbs
from cusps.tuning.mode import Search, find_mode
from cusps.types import Attrs, GoingOn

_TYPICAL_PENALTY = 0.5  # under the prior on lambda
_VAGUE = 1e-4  # the prior precision of what is not penalised, where y has size 1
_CLASS_SD = 5.0  # of the effect of one sd of a column on a margin; it holds separated classes
_MODE_ROUNDS = 2000


def lasso(
    formula: str,
    data: Table,
    penalty: float | None = None,
    *,
    loss: str = "gaussian",
    groups: bool | Sequence[Sequence[str]] | None = None,
    ridge: float = 0.0,
    unpenalised: Sequence[str] = (),
    weights: ArrayLike | None = None,
    **options: Unpack[ModelOptions],
) -> LassoFit:
    """Fit a regression whose coefficients have Laplace priors of rate penalty / sigma.

    Args:
        penalty: Park and Casella's lambda, on centred columns of unit length. Left out, it is
            learned under their prior, lambda^2 ~ Gamma(1, 1.78).
        loss: "gaussian", "laplace" or "huber"; or "logistic" or "hinge" for two classes.
        groups: True to penalise together the columns of each term, such as a category's; or lists
            of terms that belong together.
        ridge: the elastic net. It adds ridge * (lambda b / sigma)^2 / 2 for each coefficient b.
        unpenalised: terms that are not to be shrunk.
        weights: a column or its name. They multiply the rows' losses; their scale does not matter.
        options: passed to `sample`, such as `seed` and `ess`.
    """
    runs = Runs(options)
    ridge = checks.number("ridge", ridge, zero=True)
    penalty = None if penalty is None else checks.number("penalty", penalty, zero=True)
    problem = Problem(formula, data, loss, weights, unpenalised)
    design, effects, penalised = problem.design, problem.effects, problem.penalised
    if penalty == 0:
        design.require_full_rank(problem.weights > 0)
    numbers = _group_numbers(design, groups, penalised)
    problem.standard.name_constants(design)
    with runs:
        squared = unknown("squared", shape=1, rate=1.78) if penalty is None else penalty**2
        held = problem.loss in LABELLED and not runs.of_format_1  # That release had no such prior.
        vague = np.where(
            design.intercept, _VAGUE, _CLASS_SD**-2 if held else _VAGUE * (1 - penalised)
        )
        prior = partial(_prior, vague / len(design.X), penalised, numbers, ridge)

        def target(loss: str, precision: Weight | float) -> Target:
            found = problem.likelihood(loss, precision, effects.matrix)
            return effects.with_priors(found + prior(effects.size, precision, squared))

        typical = _TYPICAL_PENALTY if penalty is None else penalty
        run = problem.run(runs, target, unknown("precision"), Gibbs() if effects else None, typical)
    x, known = np.split(np.asarray(run["posterior/x"]), [effects.ordinary], axis=2)
    known = effects.matrix[:, effects.ordinary :] @ known.mean((0, 1))
    precision, median = (float(np.median(drawn(w, run))) for w in (problem.precision, squared))
    fixed = problem.likelihood(problem.loss, precision, problem.standard.X, known)
    fixed_prior = prior(effects.ordinary, precision, median)
    mode = runs.mode(partial(_sparse_mode, fixed + fixed_prior, x), penalised.shape)
    attrs: Attrs = {"ridge": ridge} if penalty is None else {"ridge": ridge, "penalty": penalty}
    learned: ModelDraws = {"penalty": ((), np.sqrt(drawn(squared, run)))} if penalty is None else {}
    trace = problem.trace(runs, run, learned, attrs)
    trace["mode"] = xr.Dataset({"coefficients": ("term", problem.standard.original(mode))})
    return LassoFit(trace, design)


def _prior(
    vague: np.ndarray,
    penalised: np.ndarray,
    groups: np.ndarray,
    ridge: float,
    size: int,
    precision: Weight | float,
    squared: Weight | float,
) -> Target:
    """On the first of so many coefficients."""
    vague, penalised = (np.pad(a, (0, size - len(a))) for a in (vague, penalised))
    target: Target = terms.Quadratic(weight=vague)
    if squared == 0:
        return target
    rate = (precision * squared) ** 0.5
    if groups.max() + 1 == len(groups):
        target += terms.L1(weight=rate * penalised)
    else:
        groups = np.append(groups, np.arange(len(groups), size))
        sizes = np.bincount(groups, penalised)[np.unique(groups)]
        target += terms.Norms(groups=groups, weight=rate * np.sqrt(sizes))
    if ridge:
        # The whole prior is a scale family in the rate, so the term above normalises it.
        weight = rate**2 * (ridge * penalised)
        target += terms.Quadratic(
            weight=weight.counting(0) if isinstance(weight, Weight) else weight
        )
    return target


def _sparse_mode(target: Target, draws: np.ndarray, going_on: GoingOn) -> np.ndarray | None:
    """Of a likelihood, a vague prior and any penalties, each on the coefficients themselves."""
    posterior, x = bind(target), draws.reshape(-1, draws.shape[2])
    size, kinked, rates, rows = posterior.size, posterior.having(Kinked), [], []
    for term in posterior.having(Convex):
        matrix, curvature = term.operator.matrix(size), term.largest_curvature
        if isinstance(term, Kinked):  # It is as stiff as a parabola through its typical residual.
            sizes = np.abs(matrix @ x[:: len(x) // 8 + 1].T - term.offset[:, None])
            rates.append(curvature := 1 / np.median(sizes[sizes > 0]))
        rows.append((matrix.T * np.sqrt(curvature * term.per_row(term.weight))).T)
    diagonal = sum((own**2).sum(0) for own in rows[1:]) + 1e-6 * (rows[0] ** 2).sum(0).max()
    frame = LowRankFrame.of_precision(x.mean(0), diagonal, rows[0])
    search = Search(posterior.lacking(Kinked), kinked, rates, frame)
    if not (found := find_mode(search, 1e-3 * np.median(x.std(0)), _MODE_ROUNDS, going_on)):
        return None
    if len(posterior.parts) == 2:  # There is no penalty.
        return found[0]
    on_kink = (found[1][-1] * kinked[-1].per_row(kinked[-1].weight)) @ kinked[-1].operator.matrix(
        size
    )
    return np.where(on_kink > 0, 0, found[0])


def _group_numbers(
    design: Design, groups: bool | Sequence[Sequence[str]] | None, penalised: np.ndarray
) -> np.ndarray:
    numbers = np.arange(len(design.names))
    each = list(design.spec.term_indices.values()) if groups is True else []
    for group in groups if groups and groups is not True else ():
        each.append(design.columns_of("each group", group))
    for columns in each:
        members = [i for i in columns if penalised[i]]
        numbers[np.isin(numbers, numbers[members])] = min(members, default=0)
    return np.unique(numbers, return_inverse=True)[1]
