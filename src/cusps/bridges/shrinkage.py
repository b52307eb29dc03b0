"""Recover a horseshoe from another library's model, centred or not, with a slab or without.

Each effect is b_j ~ N(0, s_j^2), with 1 / s_j^2 = 1 / u_j^2 + 1 / slab^2 and u_j half-Student. The
model may spread s_j as it likes between a variable z's own sd and a multiplier on z. Far out in the
local scales l_j, logarithms are straight lines, from which the constants are read. The model is
then written in b, recovered like any other, and held against its own density at random points.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps.bridges.foreign import ForeignModel, ModelPoint
from cusps.bridges.probe import LEAP, evaluator
from cusps.bridges.recovery import Recovered, by_importance, columns_of, recover
from cusps.bridges.sites import Site, normal, site_of
from cusps.operators.base import Dense
from cusps.operators.named import NamedShape
from cusps.terms.horseshoe import NO_SLAB, SoftHorseshoe
from cusps.terms.hyperparameters import Hyperparameters
from cusps.terms.quadratic import Quadratic
from cusps.terms.target import Part
from cusps.terms.term import Term
from cusps.types import Tree

_FAR = 60.0
_LEAST_SHRUNK, _MOST_SCALES = 13, 12
_LARGEST_ORDER = 400  # of a sweep's solves; beyond, HMC on the model as written is the faster


@dataclass(frozen=True)
class _Names:
    """Of the variables z and l, of their sites and the likelihood's, and the columns of theta."""

    z: str
    local: str
    z_site: str
    local_site: str
    main: str
    scales: frozenset[str]


@dataclass(frozen=True)
class _Shrinkage:
    """Each array is a straight line in theta: its value at zero, and then its slopes. Log u is l
    plus `gain`, and the log of the global scale is `gain` plus `spread`."""

    model: ForeignModel
    names: _Names
    gain: np.ndarray
    spread: np.ndarray
    slab: np.ndarray
    freedom: float

    def _along(self, line: np.ndarray, point: ModelPoint) -> jax.Array:
        own = (jnp.ravel(point[name]) for name in self.model.start if name in self.names.scales)
        return jnp.concatenate([jnp.ones(1), *own]) @ line

    def log_sd(self, point: ModelPoint) -> jax.Array:
        log_u = point[self.names.local] + self._along(self.gain, point)
        return -jnp.logaddexp(-2 * log_u, -2 * self._along(self.slab, point)) / 2

    def multiplier(self, point: ModelPoint) -> jax.Array:
        """b over z."""
        site = self.model.sites(point | {self.names.z: self.model.start[self.names.z]})
        return jnp.exp(self.log_sd(point)) * jnp.sqrt(site[self.names.z_site].losses[0].weight)

    def as_written(self, point: ModelPoint) -> ModelPoint:
        """From a point that holds b and log s."""
        log_sd, slab = point[self.names.local], self._along(self.slab, point)
        log_u = log_sd - jnp.log(-jnp.expm1(2 * jnp.minimum(log_sd - slab, -1e-16))) / 2
        return self._with_z(point | {self.names.local: log_u - self._along(self.gain, point)})

    def _with_z(self, point: ModelPoint) -> ModelPoint:
        return point | {self.names.z: point[self.names.z] / self.multiplier(point)}

    def sites(self, point: ModelPoint) -> dict[str, Site]:
        """Of a point that holds b. A Gaussian of the global scale stands in for the horseshoe."""
        b, names = point[self.names.z], self.names
        sites = self.model.sites(self._with_z(point | {names.local: np.zeros(b.shape)}))
        sd = jnp.exp(self._along(self.gain + self.spread, point))
        del sites[names.local_site]
        stand_in = jax.scipy.stats.norm.logpdf(b, 0, sd)
        return sites | {names.z_site: site_of(stand_in, [normal(b, sd)], False, b)}

    def both_densities(self, point: ModelPoint) -> tuple[jax.Array, jax.Array]:
        """The model's own and, up to a constant, this one's."""
        names, multiplier, log_sd = self.names, self.multiplier(point), self.log_sd(point)
        b, log = point[names.z] * multiplier, point[names.local] - self._along(self.spread, point)
        own = jax.scipy.stats.norm.logpdf(b, 0, jnp.exp(log_sd)) + jnp.log(multiplier) + log
        own -= (self.freedom + 1) / 2 * jnp.log1p(jnp.exp(2 * log) / self.freedom)
        sites = self.sites(point | {names.z: b})
        others = (site.log_density for name, site in sites.items() if name != names.z_site)
        return self.model.log_density(point), sum(others, own.sum())


@np.errstate(all="ignore")
def recover_horseshoe(model: ForeignModel, reliance: dict[str, Site]) -> Recovered | None:
    """None unless all else is a likelihood and independent Gaussian priors."""
    for names in _candidates(model, reliance):
        found = _read(model, names)
        if found and _agrees(found):
            return _as_terms(found)
    return None


def _candidates(model: ForeignModel, sites: dict[str, Site]) -> Iterator[_Names]:
    main, *others = by_importance(sites)
    if not (sites[main].observed and len(sites[main].losses) == 1):
        return
    used, shape = sites[main].losses[0].r, NamedShape.like(model.start)
    wide = [name for name in others if sites[name].rows >= _LEAST_SHRUNK]
    for z_site in (name for name in wide if [x.kind for x in sites[name].losses] == [Quadratic]):
        effect = sites[z_site].losses[0]
        for local_site in (name for name in wide if not sites[name].losses):
            relied = used.bent | effect.weight.touched | sites[local_site].log_density.touched
            for z in sorted(effect.r.linear & used.linear):
                local = [name for name in relied if shape.shapes[name] == shape.shapes[z]]
                scales = relied - set(local)
                small = min(sites[main].rows, sites[z_site].rows) <= _LARGEST_ORDER
                if small and len(local) == 1 and columns_of(shape, scales).size <= _MOST_SCALES:
                    yield _Names(z, local[0], z_site, local_site, main, scales)


def _read(model: ForeignModel, names: _Names) -> _Shrinkage | None:
    def read(point: ModelPoint) -> Tree:
        sites = model.sites(point)
        size = jnp.abs(sites[names.main].losses[0].r).sum()
        sd = size / jnp.sqrt(jnp.ravel(sites[names.z_site].losses[0].weight)[0])
        return jnp.log(sd), sites[names.local_site].log_density / jnp.size(point[names.z])

    shape = NamedShape.like(model.start)
    theta = columns_of(shape, names.scales)
    points = np.zeros((1 + theta.size, 3, shape[0]))
    points[1 + np.arange(theta.size), :, theta] = 1
    points[..., shape.span(names.z)] = LEAP
    points[..., shape.span(names.local)] = np.array([[-_FAR], [_FAR - 1], [_FAR]])
    read_at = evaluator(read, shape)(points.reshape(-1, shape[0]))
    sds, densities = (own.reshape(-1, 3).T for own in read_at)
    freedom = round(densities[1, 0] - densities[2, 0], 9)
    if not (np.isfinite([sds, densities]).all() and freedom > 0):
        return None

    def line(values: np.ndarray) -> np.ndarray:
        return np.append(values[0], (values[1:] - values[0]).round(9))

    sds -= sds[0, 0] + _FAR  # The unit of b is free.
    slabless = sds[2, 0] - sds[1, 0] > 0.5
    slab = line(np.full(len(points), math.log(NO_SLAB)) if slabless else sds[2])
    spread = (densities[2] - densities[0] + (freedom - 1) * _FAR) / (freedom + 1)
    spread -= math.log(freedom) / 2
    return _Shrinkage(model, names, line(sds[0] + _FAR), line(spread), slab, freedom)


def _agrees(found: _Shrinkage) -> bool:
    shape, random = NamedShape.like(found.model.start), np.random.default_rng(0)
    widths = np.geomspace(0.01, 3, 16)[:, None]
    points = widths * random.normal(size=(16, shape[0]))
    theirs, own = evaluator(found.both_densities, shape)(points)
    gaps = theirs - own
    return bool((abs(gaps - gaps[0]) <= 1e-7 * (1 + abs(theirs) + abs(theirs[0]))).all())


def _as_terms(found: _Shrinkage) -> Recovered | None:
    model, names = found.model, found.names
    shape = NamedShape.like(model.start)
    centred = replace(
        model,
        sites=found.sites,
        log_density=lambda x: jnp.stack([s.log_density for s in found.sites(x).values()]).sum(),
        constrain=lambda x: model.constrain(found.as_written(x)),
    )
    plain = recover(centred)
    if not plain or not all(isinstance(part, Term) for part in plain.parts):
        return None
    order, size = plain.change.order, plain.x_size
    shrunk, shown = (order[shape.span(name)] for name in (names.z, names.local))
    likelihood, *priors = (part for part in plain.parts if isinstance(part, Term))
    if len(priors) + 1 != len(plain.model.recognised) or (plain.change.before >= 0).any():
        return None
    weights, means = np.zeros((len(priors), size)), np.zeros(size)
    for weight, term in zip(weights, priors, strict=True):
        rows = scipy.sparse.csr_array(term.operator.matrix(size))
        if not isinstance(term, Quadratic) or (np.diff(rows.indptr) != 1).any():
            return None
        np.add.at(weight, rows.indices, term.weight * rows.data**2)
        np.add.at(means, rows.indices, term.weight * rows.data * term.offset)
    if ((weights > 0).sum(0) != ~np.isin(np.arange(size), shown)).any():
        return None
    means /= np.where(weights.any(0), weights.sum(0), 1)
    matrix = scipy.sparse.csr_array(likelihood.operator.matrix(size)).toarray()
    own = list(plain.model.recognised).index(names.z_site)
    growth = np.zeros(len(plain.hyper))
    growth[order[columns_of(shape, names.scales)] - size] = found.slab[1:]
    prior = SoftHorseshoe(np.sqrt(weights[own - 1]), math.exp(found.slab[0]), growth, found.freedom)
    parts: list[Part] = [
        likelihood.replace(operator=Dense(matrix), offset=likelihood.offset - matrix @ means),
        prior.bind((size,)).replace(shown=shown[np.argsort(shrunk)]),
        *(Quadratic(weight=w).bind((size,)) for w in np.delete(weights, own - 1, 0)),
    ]
    powers = plain.hyper.powers
    powers = np.vstack([powers[0], powers[own] / 2, np.delete(powers, [0, own], 0)])
    hyper = Hyperparameters.with_prior(powers, plain.hyper.counts, plain.hyper.other)
    shift = np.pad(means, (0, len(hyper)))
    seen = replace(
        plain.model,
        constrain=lambda x: plain.model.constrain({"position": x["position"] + shift}),
        recognised=[*plain.model.recognised, names.local_site],
    )
    return Recovered(seen, plain.change, parts, hyper, size)
