"""Groups whose chains need different numbers of steps for a draw."""

from collections.abc import Iterator

import numpy as np

from cusps.chains.buffer import Draws
from cusps.chains.group import Dynamics, Group
from cusps.types import Tree


class RaggedGroup(Group):
    """No chain waits for another: early draws queue up in a ring until they are asked for."""

    @property
    def position(self) -> np.ndarray:
        return self._position

    def restart(self, state: Tree) -> None:
        # How far the chains ran ahead depends on timing, so the old stream of noise is left behind.
        self.key = np.random.SeedSequence(self.key).generate_state(2)
        self.state, self.steps, self._position = state, 0, state.position.T
        self._noise = None
        self._ring: Draws = {}
        self._made, self._taken = np.zeros(len(self._position), int), 0

    def save(self) -> dict[str, np.ndarray]:
        queue = {"made": self._made, "taken": self._taken, "position": self._position}
        queue |= {f"ring {name}": ring for name, ring in self._ring.items()}
        return super().save() | {name: np.array(array) for name, array in queue.items()}

    def load(self, saved: dict[str, np.ndarray]) -> None:
        super().load(saved)
        self._made, self._taken = saved["made"].copy(), int(saved["taken"])
        self._position = saved["position"]
        self._ring = {k[5:]: a.copy() for k, a in saved.items() if k.startswith("ring ")}

    def _draws(self, dynamics: Dynamics, iterations: int) -> Iterator[Draws]:
        goal = self._taken + iterations
        while self._taken < goal:
            ready = min(self._made.min(), goal)
            if ready == self._taken:
                # Few enough steps that the last chain to finish seldom leaves any unused.
                steps = max(2, self.steps // max(self._made.min(), 1) // 2) * (goal - ready)
                self._queue(self._step(dynamics, steps))
                continue
            slots = np.arange(self._taken, ready) % self._ring["position"].shape[1]
            piece = {name: ring.take(slots, 1) for name, ring in self._ring.items()}
            self._taken, self._position = ready, piece["position"][:, -1]
            yield piece

    def _queue(self, piece: Draws) -> None:
        lanes, steps = np.divmod(np.flatnonzero(piece.pop("fresh")), piece["position"].shape[1])
        counts = np.bincount(lanes, minlength=len(self._made))
        numbers = np.arange(lanes.size) + (self._made - (counts.cumsum() - counts))[lanes]
        self._made += counts
        if not self._ring:
            self._ring = {
                name: np.empty_like(rows[:, :1], order="C") for name, rows in piece.items()
            }
        while (length := self._ring["position"].shape[1]) < self._made.max() - self._taken:
            # In a ring repeated twice every draw is still at its number modulo the length.
            self._ring = {name: np.hstack([ring, ring]) for name, ring in self._ring.items()}
        slots = lanes * length + (numbers & (length - 1))  # The length is a power of two.
        for name, rows in piece.items():
            self._ring[name].reshape(-1, *rows.shape[2:])[slots] = rows[lanes, steps]
