"""Storage for draws that several threads fill."""

import numpy as np

# "position" and the kernel's statistics, each with shape (chain, iteration, ...).
Draws = dict[str, np.ndarray]


class DrawBuffer:
    """Room for `length` draws of each of `count` chains."""

    def __init__(self, count: int, length: int) -> None:
        self.count, self.length = count, length
        self._arrays: Draws = {}

    def put(self, chains: slice, start: int, piece: Draws) -> None:
        for name, rows in piece.items():
            if name not in self._arrays:
                shape = (self.count, self.length, *rows.shape[2:])
                room = np.empty(shape, rows.dtype)
                if name == "energy":  # An older checkpoint has none for its draws.
                    room[:] = np.nan
                self._arrays.setdefault(name, room)
            self._arrays[name][chains, start : start + rows.shape[1]] = rows

    def read(self, draws: slice) -> Draws:
        return {name: rows[:, draws] for name, rows in self._arrays.items()}

    def remade(self, draws: slice, length: int) -> DrawBuffer:
        """A sheet of another length that begins with some of this one's draws."""
        buffer = DrawBuffer(self.count, length)
        buffer.put(slice(None), 0, self.read(draws))
        return buffer


def every(thin: int, before: int, piece: Draws) -> Draws:
    """The last of every `thin` iterations, for a piece that comes after `before` of them."""
    return {name: rows[:, (-before - 1) % thin :: thin] for name, rows in piece.items()}
