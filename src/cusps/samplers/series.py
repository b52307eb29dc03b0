"""Gibbs sampling of a `Series`. Series and chains lie side by side in the lanes.

Given which points are wild and where the jumps are, all is Gaussian. A sweep draws in turn:

1. each point's precision, and the noise's scale, given the residuals;
2. the columns' coefficients and their scales, with the trend integrated out;
3. the scales of the noise and of the drift, likewise;
4. the jumps, likewise. The series is cut into windows of a random length, and in each with no
   more than one jump, whether there is one and where is drawn afresh. So a jump can cross any
   distance in one sweep;
5. the trend, and then each jump's variance.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from cusps.geometry import smoother
from cusps.geometry.energy import Energy
from cusps.geometry.smoother import Chain, Offers
from cusps.samplers.base import Kernel, Stats, named_noise
from cusps.samplers.hmc import chosen
from cusps.terms.series import Series, Unknowns, drift
from cusps.types import Points, Tree

WILD = 3.0  # the scale of the Cauchy law, in sds of the Gaussian noise
WILD_POINTS, CHANGES = 20.0, 2.0  # Under their priors, one point in so many; and so many in all.
ROOT_MEAN, ROOT_SD = -0.5, 0.6  # of the prior on what `drift` takes: mostly there is none
_PLAIN_JUMP = 8.0  # A start has a jump wherever its trend moves by this much.
_NUDGES = 6


class State(NamedTuple):
    position: jax.Array
    jumps: jax.Array  # (point, component, lane): variances, of which a point has one at most
    strides: jax.Array  # of the scales' random walks


def jump_range(series: Series, reach: Points) -> tuple[Points, Points]:
    """The logarithms between which that of a jump's sd is uniform, as (component, lane)."""
    xp, least = (
        reach.__array_namespace__(),
        2 * (4 / max(len(series.y), 8)) ** np.arange(series.order + 1),
    )
    return xp.log(least)[:, None] + 0 * reach, xp.log(reach) + 0 * least[:, None]


def scale_cost(logs: jax.Array, power: float, typical: float) -> jax.Array:
    """Of the prior on a log scale: a long tail towards zero, and a stretched exponential above."""
    return (jnp.sqrt(jnp.exp(logs) / typical) - power * logs).sum(0)


class SeriesSweep(Kernel[State, Tree]):
    """While `gain` is positive, each lane adapts its own strides. Once `held`, the drifts are
    those of `roots` and the columns' log scales are `blocks`, with a column a series. While
    `early`, the drifts and the coefficients stay where they began, so that the jumps can form and a
    loose trend does not take a slow season for its own.
    """

    def __init__(self, series: Series) -> None:
        self.series, self.gain, self.held, self.early = series, 0.0, False, False
        self.roots = np.zeros((series.order + 1, series.y.shape[1]))
        self.blocks = np.zeros((len(series.blocks), series.y.shape[1]))

    def operations(self) -> float:
        return 2.0 * self.series.y.size * (len(self.series.sds) + 20) ** 2

    def _lanes(self, values: Points, lanes: int) -> Points:
        """One entry a series in the last axis, as one a lane."""
        return values.repeat(lanes // values.shape[-1], -1)

    def start(self, position: jax.Array, *reading: jax.Array) -> State:
        series = jax.tree.map(np.asarray, self.series)
        x = series.split(np.asarray(position).reshape(series.implied_shape[0], -1))
        steps, reach = (
            np.diff(x.trend, axis=0, prepend=x.trend[:1]),
            self._lanes(series.reach, x.trend.shape[1]),
        )
        jumps = np.zeros((len(steps), series.order + 1, steps.shape[1]))
        plain = (np.abs(steps) > _PLAIN_JUMP) & self._lanes(series.may_jump, steps.shape[1])
        jumps[:, 0] = plain * np.minimum(np.abs(steps), reach) ** 2
        strides = np.full((len(x.scales) + len(x.log_blocks), steps.shape[1]), 0.2)
        return State(position, *cast(Tree, (jumps, strides)))

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> Tree:
        series, (points, count) = self.series, self.series.y.shape
        scales = series.order + 2 + len(series.blocks)
        normals = {"trend": points * (series.order + 1), "coefficients": len(series.sds)}
        walks = {"scales": scales, "noise": _NUDGES, "odds": 2 * _NUDGES}
        normals |= walks
        uniforms = {"wild": points, "mark": points, "choice": 2 * points, "size": points}
        uniforms |= walks | {"windows": 3}
        return named_noise(key, steps, normals, uniforms, count * chains)

    def step(self, energy: Energy, state: State, noise: Tree) -> tuple[State, Stats]:
        series, (normal, uniform) = self.series, noise
        x = series.split(state.position.reshape(series.implied_shape[0], -1))
        lanes, walked = x.trend.shape[1], len(x.scales)
        y, seen, known, floor, reach = (
            self._lanes(a, lanes)
            for a in (series.y, series.seen, series.noise, series.floor, series.reach)
        )

        roots = jnp.where(self.held, self._lanes(self.roots, lanes), x.scales[1:])
        blocks = jnp.where(self.held, self._lanes(self.blocks, lanes), x.log_blocks)
        x = x._replace(scales=x.scales.at[1:].set(roots), log_blocks=blocks)

        def variance(scales: jax.Array) -> jax.Array:
            return jnp.where(known > 0, known**2, jnp.exp(2 * scales[0]) + floor**2)

        def chain(scales: jax.Array, jumps: jax.Array, y: Tree) -> Chain:
            variances = series.gaps[:, None, None] * drift(scales[1:]) ** 2 + jumps
            variances = variances.at[0].set(jnp.broadcast_to(100 * reach**2, variances.shape[1:]))
            return Chain(series.gaps, variances, precisions / variance(scales), y)

        squares = (y - x.trend - series.columns @ x.coefficients) ** 2 / variance(x.scales)
        wild, precisions = _precisions(squares, x.log_odds[0], uniform)
        wild, precisions, count = wild & seen, precisions * seen, seen.sum(0)

        total = (precisions * squares).sum(0) * variance(x.scales)

        def noise_cost(logs: jax.Array) -> jax.Array:
            return scale_cost(logs, 1.0, 1.0) + count * jnp.log(variance(logs)) / 2

        def given_trend(logs: jax.Array) -> jax.Array:
            return noise_cost(logs) + total / variance(logs) / 2

        nudged = _nudged(given_trend, x.scales[:1], 2 * count, normal["noise"], uniform["noise"])
        x = x._replace(scales=x.scales.at[:1].set(nudged))

        coefficients, log_blocks, strides = x.coefficients, x.log_blocks, state.strides[walked:]
        if len(coefficients):
            given = x.log_blocks, strides, normal["scales"][walked:], uniform["scales"][walked:]
            whole = chain(x.scales, state.jumps, y)
            coefficients, log_blocks, strides = self._columns(
                whole, reach, given, normal["coefficients"]
            )
            coefficients = jnp.where(self.early, x.coefficients, coefficients)
            log_blocks = jnp.where(self.early, x.log_blocks, log_blocks)
            y -= series.columns @ coefficients

        def cost(logs: jax.Array) -> jax.Array:
            prior = (((logs[1:] - ROOT_MEAN) / ROOT_SD) ** 2).sum(0) / 2
            return smoother.cost(chain(logs, state.jumps, y)) + noise_cost(logs[:1]) + prior

        given = (
            x.scales,
            state.strides[:walked],
            normal["scales"][:walked],
            uniform["scales"][:walked],
        )
        scales, own_strides = self._walk(cost, given, jnp.where(self.held | self.early, 1, walked))
        sizes = jump_range(series, reach)
        offers, others, window = self._offers(state.jumps, x.log_odds[1], sizes, uniform)
        marked = smoother.choose(
            chain(scales, others, y), offers, uniform["choice"].reshape(2, *y.shape)
        )
        number = jnp.arange(len(y))[:, None]
        last = jax.ops.segment_max(
            jnp.where(marked, number, -1), window, len(y) + 1, indices_are_sorted=True
        )
        jumps = others + offers.variances * (last[window] == number)[:, None]
        final = chain(scales, jumps, y)
        states, gained = smoother.draw(final, normal["trend"].reshape(jumps.shape))
        jumps = _resized(jumps, final.variances - jumps, gained, sizes, uniform["size"])

        places = self._lanes(series.may_jump.sum(0), lanes)
        events = jnp.stack([wild.sum(0), (jumps > 0).sum((0, 1))])
        trials = jnp.stack([count + WILD_POINTS, places + len(y) / CHANGES])

        def odds_cost(logs: jax.Array) -> jax.Array:
            """Of a chance whose law is Beta(1 + events, trials - events)."""
            return (1 + trials) * jnp.logaddexp(0, logs) - (1 + events) * logs

        log_odds = _nudged(odds_cost, x.log_odds, 1 + events, normal["odds"], uniform["odds"])
        x = Unknowns(states[:, 0], states[-1], coefficients, scales, log_blocks, log_odds)
        position = jnp.concatenate(x).reshape(state.position.shape)
        kind = ((jumps > 0) * (1 + jnp.arange(series.order + 1)[:, None])).sum(1)
        stats = {
            "jump": (gained * (jumps > 0)).sum(1).astype(jnp.float32),
            "kind": kind.astype(jnp.int8),
        }
        stats = {name: a.reshape(-1, position.shape[1]) for name, a in stats.items()}
        return State(position, jumps, jnp.concatenate([own_strides, strides])), stats

    def _walk(
        self, cost: Callable[[jax.Array], jax.Array], given: Tree, rows: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """A Metropolis step of each of the first rows in turn. Round -1 finds the present cost."""
        start, strides, normal, uniform = given

        def move(row: jax.Array, carry: Tree) -> Tree:
            now, strides = carry
            own = (jnp.arange(len(start)) == row)[:, None]
            found = cost(moved := now[0] + own * strides * normal)
            chance = jnp.nan_to_num(jnp.exp(jnp.minimum(now[1] - found, 0)))
            strides *= jnp.exp(own * self.gain * (chance - 0.4))
            return chosen((row < 0) | (uniform[row] < chance), (moved, found), now), strides

        first = (start, jnp.zeros(start.shape[1])), strides
        (found, _), strides = jax.lax.fori_loop(-jnp.sign(rows), rows, move, first)
        return found, strides

    def _columns(
        self, chain: Chain, reach: Tree, walk: Tree, normal: Tree
    ) -> tuple[jax.Array, ...]:
        """The coefficients, their blocks' log scales, and the strides of those."""
        series, white = self.series, smoother.whitened(chain, self.series.columns)
        gram = white.swapaxes(1, 2) @ white

        def factor(logs: jax.Array) -> tuple[jax.Array, ...]:
            sds = (series.sds[:, None] * reach * jnp.exp(series.blocks.T @ logs)).T
            matrix = gram[:, :-1, :-1] * sds[:, None] * sds[..., None] + jnp.eye(sds.shape[1])
            root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
            return (
                sds,
                root,
                solve_triangular(root, (sds * gram[:, -1, :-1])[..., None], lower=True),
            )

        def cost(logs: jax.Array) -> jax.Array:
            _, root, half = factor(logs)
            found = jnp.log(jnp.diagonal(root, 0, 1, 2)).sum(1) - (half**2).sum((1, 2)) / 2
            return found + scale_cost(logs, 0.5, 0.1)

        logs, strides = walk[:2]
        if len(logs):
            logs, strides = self._walk(cost, walk, jnp.where(self.held, 0, len(logs)))
        sds, root, half = factor(logs)
        unit = solve_triangular(root, half + normal.T[..., None], lower=True, trans="T")
        return (sds * unit[..., 0]).T, logs, strides

    def _offers(
        self, jumps: Tree, log_odds: Tree, sizes: Tree, uniform: Tree
    ) -> tuple[Offers, Tree, Tree]:
        """Also the jumps that stay as they are, and each point's window.

        In half of the sweeps all points of a window are offered one jump: its own if it has any, or
        else one from the prior. In the others each draws its own, so that a jump can change kind.
        """
        points, (share, phase, coin) = len(jumps), uniform["windows"][:, 0]
        length = (2.0 * points) ** share
        window = ((jnp.arange(points) + phase * length) / length).astype(int)

        def summed(values: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(values, window, points + 1, indices_are_sorted=True)[window]

        taken = jumps.sum(1) > 0
        count, components = summed(taken.astype(int)), jnp.arange(jumps.shape[1])[:, None]
        mark = uniform["mark"][
            jnp.where(coin < 0.5, jnp.minimum(window, points - 1), jnp.arange(points))
        ]
        mark *= len(components)
        place = mark - (kind := jnp.floor(mark))
        new = jnp.exp(_single(2 * (sizes[0] + place[:, None] * (sizes[1] - sizes[0]))))
        kept = (count == 1) & (taken | (coin < 0.5))
        variances = jnp.where(kept[:, None], summed(jumps), new * (kind[:, None] == components))
        open_ = (count < 2) & self._lanes(self.series.may_jump, jumps.shape[2])
        starts = jnp.diff(window, prepend=-1) > 0
        offers = Offers(starts, variances, jnp.where(open_, log_odds, -jnp.inf), taken & open_)
        return offers, jumps * ~open_[:, None], window

    def explain_divergence(self) -> str:
        return "The series may have next to no noise beside its size; if so, give `noise`."


def _precisions(squares: jax.Array, log_odds: jax.Array, uniform: Tree) -> tuple[jax.Array, ...]:
    """Which points are wild, and each one's precision, given its squared residual in sds."""
    spread = WILD**2 + squares
    against = jnp.exp(_single(-log_odds - squares / 2)) * spread * (np.pi / 2) ** 0.5 / WILD
    level = uniform["wild"] * (1 + against)  # Where it is under 1, it is uniform again.
    return level < 1, jnp.where(level < 1, -2 * jnp.log(_single(level)) / spread, 1)


def _single(values: jax.Array) -> jax.Array:
    """For exponentials and logarithms at every point, which are then several times faster."""
    return values.astype(jnp.float32)


def _resized(jumps: Tree, steady: Tree, gained: Tree, sizes: Tree, uniform: Tree) -> jax.Array:
    """Each jump's variance given what the state gained there, with its prior as the proposal."""
    test = uniform * 2**16 - (place := jnp.floor(uniform * 2**16))  # two numbers from one
    new = jnp.exp(_single(2 * (sizes[0] + (place[:, None] + 0.5) / 2**16 * (sizes[1] - sizes[0]))))
    before, after = steady + jumps, steady + new
    odds = jnp.sqrt(before / after) * jnp.exp(_single(gained**2 * (1 / before - 1 / after) / 2))
    return jnp.where((jumps > 0) & (test[:, None] < odds), new, jumps)


def _nudged(
    cost: Callable[[jax.Array], jax.Array], logs: Tree, curvature: Tree, normal: Tree, uniform: Tree
) -> jax.Array:
    """A few Metropolis steps of numbers that are independent, and whose cost is cheap."""

    def move(logs: jax.Array, noise: Tree) -> Tree:
        moved = logs + 2.4 * noise[0] / jnp.sqrt(curvature)
        return jnp.where(jnp.log(noise[1]) < cost(logs) - cost(moved), moved, logs), None

    return jax.lax.scan(move, logs, [a.reshape(-1, *logs.shape) for a in (normal, uniform)])[0]
