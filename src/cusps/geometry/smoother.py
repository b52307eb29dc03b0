"""A level and its derivatives, seen through noise: recursions in time linear in the length.

From one point to the next, a `gap` later, the state follows its Taylor series, and then each of its
components gains Gaussian noise. What some observations say of a state x is exp(-x'Ax / 2 + b'x),
held as the array [A b]. Points are the first axis of every input, and lanes the last.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cusps.types import Tree

_once = jax.lax.optimization_barrier  # Or else XLA computes the same anew for each of its uses.
Info = list[list[jax.Array]]  # [A b], entry by entry, so that a step is one short run of arithmetic


class Chain(NamedTuple):
    gaps: Tree  # (point,)
    variances: jax.Array  # (point, component, lane); those of the first point are its prior's
    weights: jax.Array  # (point, lane): the precisions of the observations
    y: jax.Array


def cost(chain: Chain) -> jax.Array:
    """Minus the log density of y, less the terms in the logarithms of the weights."""

    def step(carry: Tree, row: Chain) -> Tree:
        info, widened = _observed(_entries(carry[0]), row), jnp.ones(())
        left = carry[1] + row.weights * row.y**2
        for i, variance in enumerate(row.variances):
            factor = 1 + variance * info[i][i]
            widened, left = widened * factor, left - variance / factor * info[i][-1] ** 2
            info = _loosened(info, i, variance)
        return (_packed(_moved(info, row.gaps)), left), widened

    size, lanes = chain.variances.shape[1:]
    start = jnp.zeros((size, size + 1, lanes)), jnp.zeros(lanes)
    (_, left), widened = jax.lax.scan(step, start, chain, reverse=True)
    # Logarithms are dear, so four factors share one.
    widened = jnp.pad(widened, [(0, -len(widened) % 4), (0, 0)], constant_values=1)
    return (left + jnp.log(math.prod(jnp.split(widened, 4))).sum(0)) / 2


def draw(chain: Chain, normal: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The states given y, and the noise that each gained. All are shaped like the variances."""
    size, lanes = chain.variances.shape[1:]

    def backward(carry: jax.Array, row: Chain) -> Tree:
        info, met = _observed(_entries(carry), row), []
        for i, variance in enumerate(row.variances):
            met.append(info[i])
            info = _loosened(info, i, variance)
        return _packed(_moved(info, row.gaps)), _packed(met)

    def forward(state: jax.Array, row: Tree) -> Tree:
        gap, variances, met, normal = row
        x, gained = _advanced(list(state), gap), list(normal)
        for i in reversed(range(size)):
            variance = variances[i] / (1 + variances[i] * met[i, i])
            pull = met[i, -1] - sum(met[i, j] * x[j] for j in range(size))
            gained[i] = variance * pull + jnp.sqrt(variance) * normal[i]
            x[i] += gained[i]
        return jnp.stack(x), _packed([x, gained])

    met = jax.lax.scan(backward, jnp.zeros((size, size + 1, lanes)), chain, reverse=True)[1]
    rows = chain.gaps, chain.variances, met, normal
    found = jax.lax.scan(forward, jnp.zeros((size, lanes)), rows)[1]
    return found[:, 0], found[:, 1]


class Offers(NamedTuple):
    """Points fall into windows, in each of which at most one takes up an offer of more variance."""

    starts: jax.Array  # (point,): whether a window begins there
    variances: jax.Array  # on offer; all components but one are zero
    log_odds: jax.Array  # (point, lane): of taking it up, before y is seen
    taken: jax.Array  # whether it is taken up now


def choose(chain: Chain, offers: Offers, uniform: jax.Array) -> jax.Array:
    """Draw each window's choice in turn, with the states integrated out. The last point of a window
    that is marked is its choice.

    `uniform` has two numbers for each point and lane.
    Two recursions run each way, one with the window's offer taken up and one without.
    """
    size, lanes = chain.variances.shape[1:]

    def backward(carry: Tree, given: Tree) -> Tree:
        row, ends, more = given
        full, plain = _observed(carry[0], row), _observed(_either(ends, *carry), row)
        onwards = _loosened_all(full, row.variances + more), _loosened_all(plain, row.variances)
        return [_moved(info, row.gaps) for info in onwards], plain

    def forward(carry: Tree, given: Tree) -> Tree:
        row, offer, later, lead = given
        both = carry[0], _either(offer.starts, *carry[:2])
        kept, plain = _once([_loosened_all(_moved(own, -row.gaps), row.variances) for own in both])
        odds = offer.log_odds + _evidence(plain, later, offer.variances)
        odds, best = _once((odds, jnp.where(offer.starts, lead, carry[2])))
        kept = _either(odds > best, _loosened_all(plain, offer.variances), kept)
        return (_observed(kept, row), _observed(plain, row), jnp.maximum(odds, best)), odds > best

    given = chain, jnp.roll(offers.starts, -1), offers.variances * offers.taken[:, None]
    nothing = _entries(jnp.zeros((size, size + 1, lanes)))
    later = jax.lax.scan(backward, [nothing, nothing], given, reverse=True)[1]
    prior = _entries(jnp.eye(size, size + 1)[..., None] / chain.variances[0][:, None])
    first = prior, prior, jnp.zeros(lanes)
    chain = chain._replace(variances=chain.variances.at[0].set(0))
    # The choice is the largest of the log odds plus Gumbel's noise; to take none has odds of 1.
    gumbel = -jnp.log(-jnp.log(jnp.minimum(uniform.astype(jnp.float32), 1 - 2.0**-24)))
    offers = offers._replace(log_odds=offers.log_odds + gumbel[0])
    return jax.lax.scan(forward, first, (chain, offers, later, gumbel[1].astype(float)))[1]


def whitened(chain: Chain, columns: Tree) -> jax.Array:
    """Kalman's innovations of each column and then of y, as (lane, point, column). Their products
    are those of the columns under the inverse covariance of y."""
    size, lanes = chain.variances.shape[1:]

    def step(carry: Tree, given: Tree) -> Tree:
        (row, values), (means, covariance) = given, carry
        means = jnp.stack(_advanced(list(means), row.gaps))
        for _ in range(2):
            covariance = jnp.stack(_advanced(list(covariance), row.gaps), 1)
        covariance += jnp.eye(size)[..., None] * row.variances
        precision = row.weights / (1 + row.weights * covariance[0, 0])
        error = jnp.column_stack([jnp.tile(values, (lanes, 1)), row.y]) - means[0]
        gain = covariance[0] * precision
        carry = means + gain[..., None] * error, covariance - gain[:, None] * covariance[0]
        return carry, error * jnp.sqrt(precision)[:, None]

    first = jnp.zeros((size, lanes, columns.shape[1] + 1)), jnp.zeros((size, size, lanes))
    return jax.lax.scan(step, first, (chain, columns))[1].swapaxes(0, 1)


def _entries(array: jax.Array) -> Info:
    return [list(line) for line in array]


def _packed(info: Info) -> jax.Array:
    return jnp.stack([jnp.stack(line) for line in info])


def _observed(info: Info, row: Chain) -> Info:
    first = [info[0][0] + row.weights, *info[0][1:-1], info[0][-1] + row.weights * row.y]
    return [first, *info[1:]]


def _loosened(info: Info, i: int, variance: jax.Array) -> Info:
    """With noise of this variance in component i integrated out."""
    share = variance / (1 + variance * info[i][i])
    return [
        [entry - share * (info[i][j] * info[i][k]) for k, entry in enumerate(line)]
        for j, line in enumerate(info)
    ]


def _loosened_all(info: Info, variances: jax.Array) -> Info:
    for i, variance in enumerate(variances):
        info = _loosened(info, i, variance)
    return info


def _either(condition: jax.Array, first: Info, second: Info) -> Info:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def _advanced(x: list[jax.Array], gap: jax.Array) -> list[jax.Array]:
    """F x, where F takes a state across the gap."""
    return [
        sum((x[k] * (gap ** (k - j) / math.factorial(k - j)) for k in range(j + 1, len(x))), x[j])
        for j in range(len(x))
    ]


def _moved(info: Info, gap: jax.Array) -> Info:
    """What it says of the state this gap earlier: [F'AF F'b]."""

    def adjoint(x: list[jax.Array]) -> list[jax.Array]:
        return _advanced(x[::-1], gap)[::-1]

    lines = [[*adjoint(line[:-1]), line[-1]] for line in info]
    columns = [adjoint(list(column)) for column in zip(*lines, strict=True)]
    return [list(line) for line in zip(*columns, strict=True)]


def _evidence(before: Info, after: Info, variances: jax.Array) -> jax.Array:
    """The log Bayes factor for noise of these variances, of which one is not zero, between them."""
    size, variance = len(before), variances.sum(0)
    picked: Tree = [
        sum(entry * (v > 0) for entry, v in zip(line, variances, strict=False)) for line in after
    ]
    other: Tree = [
        sum(entry * (v > 0) for entry, v in zip(line, variances, strict=False)) for line in before
    ]
    pull: Tree = sum(line[-1] * (v > 0) for line, v in zip(after, variances, strict=True))
    # Gaussian elimination on the summed precision, with three columns carried along.
    rows = [
        [*(a + b for a, b in zip(before[j], after[j], strict=True)), picked[j], other[j]]
        for j in range(size)
    ]
    stiffness: Tree = 0
    for j in range(size):
        pivot = rows[j]
        share = pivot[-2] / pivot[j]
        stiffness, pull = stiffness + share * pivot[-1], pull - share * pivot[size]
        for k in range(j + 1, size):
            ratio = rows[k][j] / pivot[j]
            rows[k] = [a - ratio * b for a, b in zip(rows[k], pivot, strict=True)]
    widened = 1 + variance * jnp.maximum(stiffness, 0)
    return (variance * pull**2 / widened - jnp.log(widened.astype(jnp.float32))) / 2
