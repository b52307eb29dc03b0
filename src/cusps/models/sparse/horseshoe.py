"""Regression under a regularised horseshoe prior."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from cusps import terms
from cusps.data.columns import Table
from cusps.data.size import require_room
from cusps.models.effects import unknown_scale
from cusps.models.runs import ModelOptions, Runs, drawn
from cusps.models.sparse.fit import LABELLED, HorseshoeFit
from cusps.models.sparse.problem import Problem
from cusps.terms.horseshoe import Horseshoe
from cusps.terms.target import Target
from cusps.terms.unknown import Weight, unknown
from cusps.tuning.horseshoe import HorseshoeGibbs

# Prior sds of the effect of one sd of a column, where y has size 1.
_SLAB, _VAGUE = 3.0, 30.0
_EXPECTED = 5  # effects that matter; the data move the global scale far from there
_CLASS_NOISE = 2.0  # the sd of Gaussian noise that tells about as much as a class does
_MATTERS = 0.05  # of the response's size


def horseshoe(
    formula: str,
    data: Table,
    *,
    loss: str = "gaussian",
    unpenalised: Sequence[str] = (),
    weights: ArrayLike | None = None,
    **options: Unpack[ModelOptions],
) -> HorseshoeFit:
    """Fit a regression in which few of the columns matter, however many there are.

    Effects that the data do not support shrink almost to zero, and the others are left alone.

    Args:
        loss: "gaussian", "laplace" or "huber"; or "logistic" or "hinge" for two classes.
        unpenalised: terms that are not to be shrunk.
        weights: a column or its name. They multiply the rows' losses; their scale does not matter.
        options: passed to `sample`, such as `seed` and `ess`.
    """
    runs, problem = Runs(options), Problem(formula, data, loss, weights, unpenalised)
    if runs.options.sampler:
        raise TypeError("the horseshoe has a sampler of its own, so leave `sampler` out")
    design, effects, standard = problem.design, problem.effects, problem.standard
    standard.name_constants(design)
    shrunk = problem.penalised * ~standard.constant
    if not (count := shrunk.sum()):
        raise ValueError("there is no term to shrink; for a plain regression use lasso(penalty=0)")
    require_room(len(design.X), effects.size, "its group effects")
    matrix = effects.matrix if isinstance(effects.matrix, np.ndarray) else effects.matrix.toarray()
    # Columns have unit length, so the effect of one sd is a coefficient over this.
    root, labelled = math.sqrt(problem.weights.sum()), problem.loss in LABELLED
    # Piironen and Vehtari's guess, which is in units of the noise.
    expected = min(_EXPECTED, count / 2)
    ratio = (
        expected / (count - expected) * (_CLASS_NOISE if labelled else 1) * unknown_scale("ratio")
    )

    def target(loss: str, precision: Weight | float) -> Target:
        found: Target = problem.likelihood(loss, precision, matrix)
        found += Horseshoe(ratio**-1 * precision**0.5 * effects.padded(shrunk), _SLAB * root)
        found += terms.Quadratic(weight=effects.padded(1 - shrunk) / (_VAGUE * root) ** 2)
        return effects.with_priors(found)

    # A wide table is fitted as well with no noise at all, so that is made unlikely.
    precision = unknown("noise", shape=4, rate=4) ** -4
    with runs:
        run = problem.run(runs, target, precision, HorseshoeGibbs(), 0.5)
    scale = standard.scale / root * drawn(ratio, run) / np.sqrt(drawn(problem.precision, run))
    least = _MATTERS * (_CLASS_NOISE if labelled else standard.scale * math.sqrt(math.pi / 2))
    trace = problem.trace(runs, run, {"global_scale": ((), scale)}, {"least_effect": least})
    return HorseshoeFit(trace, design)
