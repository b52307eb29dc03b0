"""Recover terms and unknown weights from another library's model.

A site becomes terms if each of its residuals is linear in some variables, x, and each weight is a
product of powers of a few others, exp(theta). A non-centred effect z exp(theta) is centred, and a
running sum of steps is sampled in place of the steps. The steps of the model's program show on
what each site relies; its numbers at chosen points give the terms; and these are held against its
own density at random points. All other sites stay one function.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps.backend import Program
from cusps.bridges.foreign import ForeignModel, ModelPoint
from cusps.bridges.function import LogDensity
from cusps.bridges.probe import Probe, Reading
from cusps.bridges.reliance import Reliance
from cusps.bridges.sites import Loss, Site
from cusps.operators.base import Dense, Sparse
from cusps.operators.named import NamedShape
from cusps.terms.hyperparameters import Hyperparameters
from cusps.terms.quadratic import Quadratic
from cusps.terms.target import Part
from cusps.terms.term import Term
from cusps.types import Entries

_MOST_SCALES = 12  # for one site
_MOST_WORK = 2 * 10**8  # rows times columns; it takes a few seconds to read so many
_DENSE = 0.2  # the share of entries from which a matrix is cheaper as a dense one


@dataclass(frozen=True)
class Roles:
    """The variables that a site needs to be in x, and in theta; and those of the latter that
    multiply its residuals."""

    linear: frozenset[str]
    scales: frozenset[str]
    stretching: frozenset[str]

    @classmethod
    def of(cls, site: Site) -> Roles:
        r = Reliance.joined(loss.r for loss in site.losses)
        others = jax.tree.leaves([site.leftover, [(own.weight, own.form) for own in site.losses]])
        return cls(r.linear, r.bent | Reliance.joined(others).touched, r.bent)


@dataclass(frozen=True)
class Change:
    """From a chain's position to the model's point. Arrays have a row for each number of that.

    Attributes:
        order: where it is in the position.
        before: where the number is that is to be subtracted from it, or -1.
        centring: the powers of exp(theta) by which it is then divided.
    """

    order: np.ndarray
    before: np.ndarray
    centring: np.ndarray

    def __call__(self, position: jax.Array) -> jax.Array:
        point = position[self.order]
        if (self.before >= 0).any():
            point -= jnp.where(self.before >= 0, position[self.before], 0)
        if self.centring.any():
            point *= jnp.exp(-self.centring @ position[-self.centring.shape[1] :])
        return point

    def undone(self, point: np.ndarray) -> np.ndarray:
        position = np.empty_like(point)
        position[self.order] = point
        theta = position[len(point) - self.centring.shape[1] :]
        position[self.order] *= np.exp(self.centring @ theta)
        for before in np.sort(self.before[self.before >= 0]):
            position[before + 1] += position[before]
        return position


@dataclass(frozen=True)
class Recovered:
    """`model` takes a chain's position."""

    model: ForeignModel
    change: Change
    parts: list[Part]
    hyper: Hyperparameters
    x_size: int


@dataclass
class _Found:
    """Its arrays have a column for each number of the model's point."""

    centring: np.ndarray  # and a row for each scale
    placed: np.ndarray  # whether a column's centring is settled
    counts: np.ndarray
    constant: float = 0.0
    names: list[str] = field(default_factory=list)  # of each loss's site
    losses: list[tuple[Loss, Entries, np.ndarray]] = field(default_factory=list)


@np.errstate(all="ignore")
def recover(model: ForeignModel, reliance: dict[str, Site] | None = None) -> Recovered | None:
    """None unless the site with the most observations becomes terms."""
    shape = NamedShape.like(model.start)
    reliance = reliance or Reliance.of(model.sites, model.start)
    sizes = {name: site.rows for name, site in reliance.items()}
    roles = {name: Roles.of(site) for name, site in reliance.items() if site.losses}
    roles = {
        name: own
        for name, own in roles.items()
        if own.linear and not own.linear & own.scales
        if columns_of(shape, own.scales).size <= _MOST_SCALES
    }
    main, *others = by_importance(reliance)
    if not reliance[main].observed:  # The hardest part is then the widest that has a scale.
        main = next((name for name in (main, *others) if name in roles), main)
    if main not in roles:
        return None
    linear, scales, stretching = (
        columns_of(shape, (name for own in roles.values() for name in getattr(own, role)))
        for role in ("linear", "scales", "stretching")
    )
    if sum(sizes[name] for name in roles) * linear.size * (1 + stretching.size) > _MOST_WORK:
        return None
    readings = Probe(model, list(roles)).read(linear, scales, stretching)
    found = _Found(np.zeros((scales.size, shape[0])), np.zeros(shape[0], bool), 0.0 * scales)
    taken = Roles(frozenset(), frozenset(), frozenset())
    for name in dict.fromkeys([main, *others]):
        own = roles[name] if name in readings else None
        if own and not (own.linear & taken.scales or own.scales & taken.linear):
            more = _with_site(found, name, readings[name], columns_of(shape, own.linear), scales)
            if more:
                found = more
                taken = Roles(taken.linear | own.linear, taken.scales | own.scales, frozenset())
        if not found.names:
            return None
    rest = [name for name in reliance if name not in found.names]
    joint = not Reliance.joined(reliance[n].log_density for n in rest).touched <= taken.scales
    return _assembled(
        model, found, scales, np.isin(scales, columns_of(shape, taken.scales)), rest, joint
    )


def by_importance(sites: dict[str, Site]) -> list[str]:
    return sorted(sites, key=lambda name: (not sites[name].observed, -sites[name].rows))


def columns_of(shape: NamedShape, names: Iterable[str]) -> np.ndarray:
    wanted = np.zeros(shape[0], bool)
    for name in set(names):
        wanted[shape.span(name)] = True
    return np.flatnonzero(wanted)


def _with_site(
    found: _Found, name: str, reading: Reading, columns: np.ndarray, scales: np.ndarray
) -> _Found | None:
    """A residual is exp(q . theta) (A u - b), where u_j = x_j exp(c_j . theta). The first site to
    use a column settles its c."""
    centring, placed, losses = found.centring.copy(), found.placed.copy(), []
    points = reading.points
    theta = points[:, scales]
    for own in reading.losses:
        matrix = own.matrix @ scipy.sparse.diags_array(
            1.0 * np.isin(np.arange(placed.size), columns)
        )
        used = abs(matrix).sum(0) > 0
        q = own.offset_growth
        if q is None:
            known = np.flatnonzero(used & placed)[:1]
            q = (own.growth[:, known] - centring[:, known]).sum(1)
        centring[:, used & ~placed] = own.growth[:, used & ~placed] - q[:, None]
        placed |= used
        loss, powers = own.loss, own.powers + (own.loss.kind.degree or 0) * q
        if (q.any() and not loss.kind.degree) or (loss.weight < 0).any():
            return None
        u = points * np.exp(theta @ centring)
        r, size = (matrix @ u.T).T + loss.r, (abs(matrix) @ abs(u).T).T + abs(loss.r)
        stretch, weight = np.exp(theta @ q)[:, None], np.exp(theta @ own.powers)[:, None]
        at = own.at_points
        close = partial(np.allclose, rtol=1e-9, atol=0)
        if not (close(at.weight, weight * loss.weight) and close(at.form, loss.form)):
            return None
        if not (abs(at.r / stretch - r) <= 1e-9 * size).all():
            return None
        losses.append((loss, matrix, powers))
    claimed = reading.leftover + theta @ reading.counts
    if not reading.agrees(claimed):
        return None
    counts, constant = found.counts + reading.counts, found.constant + reading.leftover
    return _Found(
        centring,
        placed,
        counts,
        constant,
        found.names + [name] * len(losses),
        found.losses + losses,
    )


def _assembled(
    model: ForeignModel,
    found: _Found,
    scales: np.ndarray,
    kept: np.ndarray,
    rest: list[str],
    joint: bool,
) -> Recovered:
    """`kept` says which of the `scales` are in theta, and `joint` that the rest relies on x too."""
    shape, centring = NamedShape.like(model.start), found.centring[kept].T
    columns, before = _running_sums(
        found.losses[0][1], np.setdiff1d(np.arange(shape[0]), scales[kept])
    )
    order = np.argsort(np.append(columns, scales[kept]))
    steps = np.flatnonzero(before)
    differences = scipy.sparse.eye_array(columns.size) - scipy.sparse.csr_array(
        (np.ones(steps.size), (steps, steps - 1)), shape=(columns.size,) * 2
    )
    change = Change(
        order, np.where(np.pad(before, (0, kept.sum()))[order], order - 1, -1), centring
    )
    terms = [_term(loss, matrix[:, columns] @ differences) for loss, matrix, _ in found.losses]
    powers = np.array([own[kept] for *_, own in found.losses])

    def point(position: jax.Array) -> ModelPoint:
        return shape.split(change(position))

    def remainder(tail: jax.Array) -> jax.Array:
        """Only its own steps are run, so that it does not carry the terms' data."""

        def whole(tail: jax.Array) -> jax.Array:
            sites = model.sites(point(jnp.pad(tail, (shape[0] - tail.size, 0))))
            return sum((sites[name].log_density for name in rest), jnp.zeros(()))

        return Program(whole, tail).run(tail)

    joint = joint or not kept.any()
    opaque = LogDensity(remainder).bind((shape[0] if joint else len(powers.T),)) if rest else None
    counts = found.counts[kept] - centring.sum(0)
    hyper = Hyperparameters.with_prior(powers, counts, None if joint else opaque)
    parts = [*terms, *([opaque.replace(sees_weights=bool(hyper))] if opaque and joint else [])]
    seen = replace(
        model,
        start={"position": np.zeros(shape[0])},
        constrain=lambda x: model.constrain(point(x["position"])),
        recognised=list(dict.fromkeys(found.names)),
        constant=found.constant,
        hierarchy=bool(centring.any())
        or any(
            isinstance(term, Quadratic) and own.any() and name in model.free
            for term, own, name in zip(terms, powers, found.names, strict=True)
        ),
    )
    return Recovered(seen, change, parts, hyper, columns.size)


def _running_sums(matrix: Entries, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the columns, and for each whether it is better sampled as a sum with those
    before it. That is so where the columns hardly differ, as those of a cumulative sum."""
    counts = np.diff(matrix.tocsc()[:, columns].indptr)
    order = np.argsort(-counts, kind="stable")
    ordered = matrix.tocsc()[:, columns[order]]
    changed = ((ordered[:, :-1] - ordered[:, 1:]) != 0).sum(0)
    if 16 * changed.sum() > counts.sum() or counts.sum() < 16 * matrix.shape[0]:
        return columns, np.zeros(columns.size, bool)
    return columns[order], np.append(False, changed < counts[order][:-1])


def _term(loss: Loss, matrix: Entries) -> Term:
    matrix = scipy.sparse.csr_array(matrix)
    matrix.eliminate_zeros()
    dense = matrix.nnz > _DENSE * math.prod(matrix.shape) or matrix.shape[1] < 12
    operator = Dense(matrix.toarray()) if dense else Sparse(matrix)
    term = loss.kind(operator, offset=-loss.r, weight=loss.weight)
    return loss.shaped(term, float(loss.form)).bind(matrix.shape[1:])
