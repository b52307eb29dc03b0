"""Read the numbers of a model's sites, at chosen points and at random ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps import precision
from cusps.bridges.foreign import ForeignModel, ModelPoint
from cusps.bridges.sites import Loss, Site
from cusps.operators.named import NamedShape
from cusps.tracing import TracedFunction, trace
from cusps.types import Entries, Tree

LEAP = 2.0**200  # So long a step in x swamps the offset, and gives the slope to the last digit.
_POINTS = 16


@dataclass(frozen=True)
class LossReading:
    """Growth is that of a logarithm with each theta.

    Attributes:
        loss, matrix: it, and the slopes of its residuals, at zero.
        powers, growth, offset_growth: of the weight, of each column, and of the residuals at x = 0
            unless they vanish there.
    """

    loss: Loss
    matrix: Entries
    powers: np.ndarray
    growth: np.ndarray
    offset_growth: np.ndarray | None
    at_points: Loss


@dataclass(frozen=True)
class Reading:
    """Of a site. `leftover` is at zero, and `counts` are its slopes in theta."""

    losses: list[LossReading]
    leftover: float
    counts: np.ndarray
    points: np.ndarray
    own: np.ndarray  # its log density at those
    totals: np.ndarray  # and the sum of its losses

    def agrees(self, leftover: np.ndarray) -> bool:
        """Far out, a library may lose a density to underflow. Near zero it must not."""
        misfit, finite = abs(self.own + self.totals - leftover), np.isfinite(self.own)
        close = misfit <= 1e-7 * (1 + abs(self.totals) + abs(leftover))
        return bool(finite[: _POINTS // 4].all() and close[finite].all())


def evaluator(
    function: Callable[[ModelPoint], Tree], shape: NamedShape
) -> Callable[[np.ndarray], Tree]:
    """The function at each row, in double precision."""
    layouts = []

    def flat(x: jax.Array) -> Tree:
        leaves, layout = jax.tree.flatten(function(shape.split(x)))
        layouts.append(layout)
        return leaves

    with precision.chosen(True):
        program, data = trace(flat, shape)
    with jax.enable_x64():
        data = jax.device_put(data)

    def at(points: np.ndarray) -> Tree:
        blocks = np.resize(points, (math.ceil(len(points) / _POINTS), _POINTS, shape[0]))
        with jax.enable_x64():
            each = [_at_each(program, data, block) for block in blocks]
        leaves = (np.concatenate(own)[: len(points)] for own in zip(*each, strict=True))
        return jax.tree.unflatten(layouts[-1], leaves)

    return at


class Probe:
    def __init__(self, model: ForeignModel, names: list[str]) -> None:
        def read(point: ModelPoint) -> Tree:
            sites = model.sites(point)
            totals = {name: sum(loss.total() for loss in sites[name].losses) for name in names}
            both = sum(site.log_density for site in sites.values()), model.log_density(point)
            return {name: _flat(sites[name]) for name in names}, totals, both

        shape = NamedShape.like(model.start)
        self._size, self._at = shape[0], evaluator(read, shape)

    def read(
        self, linear: np.ndarray, scales: np.ndarray, stretching: np.ndarray
    ) -> dict[str, Reading]:
        """Nothing, if the sites do not add up to the model's own density."""
        random = np.random.default_rng(0)
        points = (
            random.normal(size=(_POINTS, self._size)) * np.geomspace(1e-6, 1e3, _POINTS)[:, None]
        )
        points[:, scales] = random.uniform(-1, 1, (_POINTS, scales.size))
        points[_POINTS // 4 :, scales] *= 16
        sites, totals, (summed, own) = self._at(points)
        if not np.allclose(summed, own, rtol=1e-9, equal_nan=True):
            return {}
        bases = np.zeros((1 + scales.size, self._size))
        bases[np.arange(1, len(bases)), scales] = 1
        at_bases = self._at(bases)[0]
        wanted = [0, *(1 + np.flatnonzero(np.isin(scales, stretching)))]
        slopes = {k: self._slopes(bases[k], at_bases, k, linear) for k in wanted}
        found = {}
        for name, site in at_bases.items():
            losses = [
                _reading(
                    loss, {k: own[name, i] for k, own in slopes.items()}, sites[name].losses[i]
                )
                for i, loss in enumerate(site.losses)
            ]
            own, counts = sites[name].log_density, (site.leftover[1:] - site.leftover[0]).round(7)
            found[name] = Reading(losses, site.leftover[0], counts, points, own, totals[name])
        return found

    def _slopes(
        self, base: np.ndarray, at_bases: dict[str, Site], k: int, columns: np.ndarray
    ) -> dict[tuple[str, int], Entries]:
        blocks: dict[tuple[str, int], list[Entries]] = {}
        for some in np.array_split(columns, math.ceil(columns.size / _POINTS)):
            points = np.tile(base, (some.size, 1))
            points[np.arange(some.size), some] += LEAP
            for name, site in self._at(points)[0].items():
                for i, loss in enumerate(site.losses):
                    moved = (loss.r - at_bases[name].losses[i].r[k]) / LEAP
                    blocks.setdefault((name, i), []).append(
                        scipy.sparse.csr_array(np.where(np.isfinite(moved), moved, 0))
                    )
        place = scipy.sparse.eye_array(self._size, format="csr")[columns]
        return {key: (place.T @ scipy.sparse.vstack(own)).T for key, own in blocks.items()}


@partial(jax.jit, static_argnums=0)
def _at_each(program: TracedFunction, data: Tree, points: Tree) -> list[jax.Array]:
    return jax.vmap(program.run, (None, 0))(data, points)


def _flat(site: Site) -> Site:
    """With one residual a row. Weights stay one number where they are."""

    def flat(loss: Loss) -> Loss:
        r, weight, form = map(jnp.ravel, jnp.broadcast_arrays(loss.r, loss.weight, loss.form))
        weight, form = (
            whole[: 1 if jnp.size(given) == 1 else None]
            for whole, given in ((weight, loss.weight), (form, loss.form))
        )
        return Loss(loss.kind, r, weight, form)

    return replace(site, losses=list(map(flat, site.losses)))


def _reading(loss: Loss, slopes: dict[int, Entries], at_points: Loss) -> LossReading:
    """`loss` is at zero, and then at each theta = 1."""

    def growth(sizes: np.ndarray) -> np.ndarray:
        return np.log(
            np.divide(sizes[1:], sizes[0], out=np.ones_like(sizes[1:]), where=sizes[0] > 0)
        ).round(11)

    columns = np.array([abs(slopes[k if k in slopes else 0]).sum(0) for k in range(len(loss.r))])
    offsets, weight = abs(loss.r).sum(1), np.broadcast_to(loss.weight[0], loss.r[0].shape)
    at_zero = Loss(loss.kind, loss.r[0], weight, loss.form[0, 0])
    of_offset = growth(offsets) if offsets[0] else None
    powers = growth(loss.weight.sum(1))
    return LossReading(at_zero, slopes[0], powers, growth(columns), of_offset, at_points)
