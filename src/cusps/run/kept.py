"""What is kept of the iterations after warm-up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cusps.chains.buffer import DrawBuffer, Draws, every
from cusps.run.streamed import RunningSummary


@dataclass
class KeptDraws:
    """The last of every `thin` iterations out of `done`, as x. `dropped` more came before those.

    With `most`, no more than that many draws a chain are held, and a `stream` summarises them all,
    or what `shown` makes of them.
    """

    buffer: DrawBuffer
    most: int | None
    shown: Callable[[np.ndarray], np.ndarray] | None = None
    dropped: int = 0
    done: int = 0
    thin: int = 1
    stream: RunningSummary | None = None

    def __len__(self) -> int:
        return self.done // self.thin

    @property
    def draws(self) -> Draws:
        return self.buffer.read(slice(len(self)))

    @property
    def stride(self) -> int:
        """`take` must be given the last of every so many iterations."""
        return 1 if self.most else self.thin

    def make_room(self, goal: int) -> int:
        """Prepare for iterations up to `goal`; return how far there is room for now."""
        if self.most and len(self) == self.most:
            self.start_stream()
            self.halve()
        length = self.most or goal // self.thin
        if length > self.buffer.length:
            self.buffer = self.buffer.remade(slice(len(self)), length)
        return min(goal, self.most * self.thin) if self.most else goal

    def take(self, chains: slice, before: int, piece: Draws) -> None:
        if self.stream:
            self.stream.add(chains, before, (self.shown or np.asarray)(piece["position"]))
        step = self.thin // self.stride
        self.buffer.put(chains, before // step, every(step, before, piece))

    def halve(self) -> None:
        for rows in self.draws.values():
            for chain in rows:
                chain[: len(chain) // 2] = chain[1::2]
        self.thin *= 2

    def drop_first_half(self) -> None:
        half = len(self) // 2
        self.buffer = self.buffer.remade(slice(half, len(self)), len(self))
        self.dropped, self.done = self.dropped + half * self.thin, self.done - half * self.thin

    def start_stream(self) -> None:
        self.stream = self._stream()

    def summary(self) -> np.ndarray | None:
        return self._stream().table(self.done) if self.most else None

    def _stream(self) -> RunningSummary:
        if self.stream:
            return self.stream
        return RunningSummary.beginning_with((self.shown or np.asarray)(self.draws["position"]))
