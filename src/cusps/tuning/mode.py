"""The mode of a sum of convex terms, by the primal-dual method of Condat and Vu in a frame.

Each step is x' = x - S (grad f(x) + sum_t A_t' u_t) for the smooth terms f, and then
u_t' = dual_prox(u_t + c_t W_t residual_t(2 x' - x)) for those with kinks. It converges if the
inverse of the frame's covariance S is at least half the curvature of f plus sum_t c_t A_t' W_t A_t.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cusps.chains.compiler import OnDevices, compiled
from cusps.geometry.frame import Frame
from cusps.terms.capabilities import Proximable
from cusps.terms.target import Part, total
from cusps.tuning.probes import row_weights
from cusps.types import GoingOn, Tree

_ROUND = 20  # steps between two looks at how far x has moved


class Search(NamedTuple):
    """`rates` are the c_t."""

    smooth: Sequence[Part]
    kinked: Sequence[Proximable]
    rates: Sequence[float]
    frame: Frame


def find_mode(
    search: Search, tolerance: float, rounds: int, going_on: GoingOn
) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """From the frame's centre until a round moves x by under `tolerance`. Returns x and, for each
    term with kinks, which rows lie on theirs; or None if that takes more `rounds`."""
    fixed, x = OnDevices(search).on(), search.frame.centre[:, None]
    duals = [np.zeros((term.offset.size, 1)) for term in search.kinked]
    state = x, duals, [u > 0 for u in duals]
    iterate = compiled(_iterate, (), fixed, state)
    for _ in range(rounds):
        if not going_on():
            break
        state = iterate(fixed, state)
        before, x = x, np.array(state[0], float)
        if np.linalg.norm(x - before) < tolerance:
            return x[:, 0], [np.asarray(rows)[:, 0] for rows in state[2]]
    return None


def _iterate(search: Search, state: Tree) -> Tree:
    smooth, kinked, rates, frame = search

    def once(_: int, state: Tree) -> Tree:
        x, duals, gradient = state[0], [], total(smooth, state[0])[1]
        gradient += sum(term.operator.adjoint(u) for term, u in zip(kinked, state[1], strict=True))
        new = x - frame.stretch(frame.pull(gradient.T)).T
        for term, rate, u in zip(kinked, rates, state[1], strict=True):
            free = u + rate * row_weights(term) * term.residual(2 * new - x)
            duals.append(
                (term.dual_prox(free, rate * jnp.asarray(term.stiffness())[:, None]), free)
            )
        return new, [u for u, _ in duals], [u == free for u, free in duals]

    return jax.lax.fori_loop(0, _ROUND, once, state)
