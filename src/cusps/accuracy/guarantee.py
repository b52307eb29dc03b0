"""Which of ULA's two theorems covers a target.

They are Theorems 1 and 2 of "Convergence of the Unadjusted Langevin Algorithm for Discontinuous
Gradients". For a strongly convex U and a step gamma under mu / (2 L^2),

    W_p(target, law of x_n) <= W_p(target, start) exp(-mu gamma n) + c gamma^order,

with order 1/2 if the gradient is Lipschitz between compact smooth kinks, and 1/4 if it merely grows
at most linearly. The constant c is unknown. The others are valid bounds, if not the best.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from cusps import checks
from cusps.operators.base import Identity
from cusps.posterior import Posterior, bind
from cusps.terms.capabilities import Convex, Kinked
from cusps.terms.constraint import Constraint
from cusps.terms.poisson import Poisson
from cusps.terms.quadratic import Quadratic
from cusps.terms.target import Part, Target, as_target, total
from cusps.terms.term import Term, normal_matrix
from cusps.types import Point

_EXACT_LIMIT = 2000  # Past this size eigenvalues give way to cheap bounds.
_FORGOTTEN = 1000  # the factor by which burn-in shrinks the start's error


@dataclass(frozen=True)
class Guarantee:
    """What is proved of ULA on a target. `order` is 0.5, 0.25 or None."""

    order: float | None
    reason: str
    strong_convexity: float | None = None  # mu
    growth: tuple[float, float] | None = None  # (m, L) with |grad U(x)| <= m + L |x|
    lipschitz: float | None = None  # L between kinks, where order 1/2 holds
    step_size: float | None = None  # the one that was asked about

    @property
    def step_limit(self) -> float | None:
        """mu / (2 L^2). The theorem covers any step below it."""
        if not self.strong_convexity or not self.growth:
            return None
        return self.strong_convexity / (2 * (self.lipschitz or self.growth[1]) ** 2)

    @property
    def contraction_rate(self) -> float | None:
        """The start is forgotten as exp(-contraction_rate * step_size * iterations)."""
        return self.strong_convexity if self.order else None

    @property
    def burn_in(self) -> int | None:
        """Iterations that shrink the start's error 1000-fold, at `step_size` or else the limit."""
        step_size = self.step_size or self.step_limit
        if not self.contraction_rate or not step_size:
            return None
        return math.ceil(math.log(_FORGOTTEN) / (self.contraction_rate * step_size))

    def __str__(self) -> str:
        lines = [self.reason]
        if self.order and self.growth:
            lines.append(f"strong convexity and contraction rate: {self.strong_convexity:.4g}")
            lines.append("|grad U(x)| <= {:.4g} + {:.4g} |x|".format(*self.growth))
            lines.append(f"step limit: {self.step_limit:.4g}")
            step_size = self.step_size or self.step_limit
            lines.append(f"burn-in: {self.burn_in:,} iterations of step {step_size:.4g}")
        return "\n".join(lines)


def guarantee(
    target: Target,
    *,
    init: Point | None = None,
    step_size: float | None = None,
    strong_convexity: float | None = None,
    growth: tuple[float, float] | None = None,
    lipschitz: float | None = None,
) -> Guarantee:
    """Say which convergence theorem covers ULA on `target`, with its constants.

    Args:
        init: any point, if the terms do not give the shape of x.
        step_size: a step to check against the limit.
        strong_convexity, growth: for a target with a function in it, mu and (m, L) of the whole
            potential. They are tried at random points, which can refute them but not prove them.
        lipschitz: for such a target, your word that the gradient is Lipschitz with this constant
            between kinks that are all compact smooth surfaces.
    """
    target = as_target(target)
    step_size = None if step_size is None else checks.number("step_size", step_size)
    if target.has_unknowns:
        return Guarantee(None, "No theorem applies: with unknown weights U is not convex.")
    if any(isinstance(part, Poisson) for part in target.parts):
        return Guarantee(
            None, "No theorem applies: a Poisson term's gradient has no bound at zero."
        )
    if any(isinstance(part, Constraint) for part in target.parts):
        return Guarantee(None, "No theorem applies: ULA cannot honour a constraint.")
    claims = strong_convexity, growth, lipschitz
    if all(isinstance(part, Convex) for part in target.parts):
        if any(claim is not None for claim in claims):
            raise ValueError("the constants follow from the terms; pass them only for a function")
        found = _from_terms(bind(target, init))
    elif strong_convexity is None or growth is None:
        return Guarantee(
            None,
            "Cannot tell: the target includes a part whose constants are unknown. Pass "
            "strong_convexity= and growth=(m, L) if you know them.",
        )
    else:
        found = _from_claims(target, init, strong_convexity, growth, lipschitz)
    if step_size and found.step_limit and step_size >= found.step_limit:
        reason = f"No theorem applies: the step is not under the limit {found.step_limit:.4g}."
        found = replace(found, order=None, reason=reason)
    return replace(found, step_size=step_size)


def _from_terms(posterior: Posterior) -> Guarantee:
    terms, quadratics, size = posterior.having(Convex), posterior.having(Quadratic), posterior.size
    mu = _smallest_curvature(quadratics, size)
    growth = _gradient_offset(terms, size), _largest_curvature(quadratics, size)
    if not mu and quadratics and size > _EXACT_LIMIT:
        reason = (
            "Cannot tell: at this size only a Quadratic term on x itself shows strong convexity."
        )
        return Guarantee(None, reason, None, growth)
    if not mu:
        reason = "No theorem applies: in some direction no Quadratic term makes U strongly convex."
        return Guarantee(None, reason, 0.0, growth)
    kinks = [(t.name, kink) for t in posterior.having(Kinked) if (kink := t.kink_set(size))]
    for name, kink in kinks:
        if kink not in ("points", "ellipsoids"):
            reason = (
                f"Order 1/4: U is strongly convex and its gradient grows linearly, but the kinks "
                f"of {name} are {kink}, and order 1/2 needs compact surfaces."
            )
            return Guarantee(0.25, reason, mu, growth)
    between = (
        f" between compact kinks ({', '.join(sorted({kink for _, kink in kinks}))})"
        if kinks
        else ""
    )
    reason = f"Order 1/2: U is strongly convex and its gradient is Lipschitz{between}."
    return Guarantee(0.5, reason, mu, growth, _largest_curvature(terms, size))


def _from_claims(
    target: Target,
    init: Point | None,
    mu: float,
    growth: tuple[float, float],
    lipschitz: float | None,
) -> Guarantee:
    mu = checks.number("strong_convexity", mu)
    if np.shape(growth) != (2,):
        raise ValueError("growth must be a pair (m, L) with |grad U(x)| <= m + L |x|")
    m, slope = checks.number("m", growth[0], zero=True), checks.number("L", growth[1])
    lipschitz = None if lipschitz is None else checks.number("lipschitz", lipschitz)
    if min(slope, lipschitz or slope) < mu:
        raise ValueError("no gradient has L under its strong convexity; check the constants")
    if init is not None or target.shape is not None:
        posterior = bind(target, init)
        if broken := _refuted(posterior.parts, posterior.size, mu, m, slope):
            return Guarantee(None, f"No theorem is shown: the gradient breaks the {broken} given.")
    order, name = (0.5, "1/2") if lipschitz else (0.25, "1/4")
    reason = f"Order {name}, if the constants that you gave hold everywhere."
    return Guarantee(order, reason, mu, (m, slope), lipschitz)


def _refuted(parts: Sequence[Part], size: int, mu: float, m: float, slope: float) -> str | None:
    random = np.random.default_rng(0)
    x = random.normal(size=(size, 200)) * np.geomspace(1e-3, 1e3, 200)
    y = x * (1 + 0.3 * random.normal(size=x.shape))
    with jax.enable_x64():
        at_x, at_y = (np.asarray(total(parts, jnp.asarray(points))[1]) for points in (x, y))
    if not (
        np.linalg.norm(at_x, axis=0) <= (m + slope * np.linalg.norm(x, axis=0)) * 1.000001
    ).all():
        return "growth bound"
    if not (((at_x - at_y) * (x - y)).sum(0) >= 0.999 * mu * ((x - y) ** 2).sum(0)).all():
        return "strong convexity"
    return None


def _smallest_curvature(quadratics: Sequence[Term], size: int) -> float:
    """mu: no other loss is strongly convex, but all are convex, so they can only add to it."""
    if size > _EXACT_LIMIT:
        plain = [term.weight for term in quadratics if isinstance(term.operator, Identity)]
        return float(sum(plain, np.zeros(size)).min())
    matrix = normal_matrix(quadratics, size)
    if not (scale := np.sqrt(np.diag(matrix))).all():
        return 0.0
    # Rank is judged at unit scale, so that columns of very different sizes do not hide it.
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    if values[0] < 1e-14 * size * values[-1]:
        return 0.0
    return float(np.linalg.norm(vectors / np.sqrt(values) / scale[:, None], 2) ** -2)


def _largest_curvature(terms: Sequence[Convex], size: int) -> float:
    """A Lipschitz constant of the gradient between kinks."""
    terms = [term.times(term.largest_curvature) for term in terms]
    if size <= _EXACT_LIMIT:
        return float(np.linalg.eigvalsh(normal_matrix(terms, size))[-1])
    row_sums = np.zeros(size)  # Gershgorin's bound
    for term in terms:
        absolute = abs(term.operator.matrix(size))
        row_sums += (term.per_row(term.weight) * (absolute @ np.ones(size))) @ absolute
    return float(row_sums.max())


def _gradient_offset(terms: Sequence[Convex], size: int) -> float:
    """m in |grad U(x)| <= m + L |x|, where L is the largest curvature of the quadratic terms."""
    at_zero, bounded = np.zeros(size), 0.0
    for term in terms:
        matrix = term.operator.matrix(size)
        if np.isinf(term.largest_slope):
            at_zero += (term.weight * term.offset) @ matrix
        elif isinstance(term.operator, Identity):
            bounded += term.largest_slope * float(np.linalg.norm(term.weight))
        else:
            squares = (matrix**2 @ np.ones(size)).reshape(term.weight.size, -1)
            bounded += term.largest_slope * term.weight @ np.sqrt(squares.sum(1))
    return float(np.linalg.norm(at_zero) + bounded)
