"""Many descents in lockstep, by L-BFGS, with one evaluation of all of them a round."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cusps.types import GoingOn

Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # one point a row
_ROUNDS, _MEMORY = 80, 8
_FLAT, _QUIET = 1e-3, 8  # A descent has ended if it gains so little over so many rounds.


class Ends(NamedTuple):
    x: np.ndarray
    value: np.ndarray
    scale: np.ndarray  # about the sd of the narrowest direction there


def descend(evaluate: Evaluate, x: np.ndarray, going_on: GoingOn) -> Ends:
    """The ends of those that do end, lowest first. A step that fails is shortened next round."""
    value, gradient = evaluate(x)
    alive = np.isfinite(value) & np.isfinite(gradient).all(1)
    value, gradient = np.where(alive, value, np.inf), np.where(alive[:, None], gradient, 0)
    moves, turns = np.zeros((2, _MEMORY, *x.shape))
    with np.errstate(all="ignore"):
        scale = 0.1 / (np.abs(gradient).max(1) + 1e-3)
        length, past = np.ones(len(x)), [np.full(len(x), np.inf)] * _QUIET
        ended = ~alive
        for _ in range(_ROUNDS):
            if ended.all() or not going_on():
                break
            move = -length[:, None] * _direction(gradient, moves, turns, scale)
            found, slope = evaluate(x + move)
            gain = -_dot(move, gradient)
            better = (found <= value - 1e-4 * gain) & np.isfinite(slope).all(1) & alive & (gain > 0)
            curved = better & (_dot(move, slope - gradient) > 1e-8 * gain)
            for memory, new in (moves, move), (turns, slope - gradient):
                memory[:, curved] = np.concatenate([new[None, curved], memory[:-1, curved]])
            scale = np.where(curved, _dot(moves[0], turns[0]) / _dot(turns[0], turns[0]), scale)
            length = np.where(curved, 1, length * np.where(better, 3, 0.25))
            x, gradient = (
                np.where(better[:, None], *pair) for pair in ((x + move, x), (slope, gradient))
            )
            past, value = [*past[1:], value], np.where(better, found, value)
            ended = ~alive | ((past[0] - value < _FLAT) & (gain < _FLAT))
    kept = np.flatnonzero(ended & alive)
    kept = kept[np.argsort(value[kept], kind="stable")]
    return Ends(x[kept], value[kept], np.sqrt(scale[kept]))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...j,...j->...", a, b)


def _direction(
    gradient: np.ndarray, moves: np.ndarray, turns: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Nocedal's two loops, newest pair first. An empty pair does nothing."""
    curvatures, shares = _dot(moves, turns) + 1e-300, []
    for move, turn, curvature in zip(moves, turns, curvatures, strict=True):
        shares.append(_dot(move, gradient) / curvature)
        gradient = gradient - shares[-1][:, None] * turn
    found = scale[:, None] * gradient
    for i in reversed(range(len(moves))):
        found += (shares[i] - _dot(turns[i], found) / curvatures[i])[:, None] * moves[i]
    return found
