"""Warm-up that survives a kill.

A tuner is a function of the seed and of what its chains return. So it needs no state of its own: a
resumed run calls it again, and the chains answer from the journal until that runs out.
"""

from collections.abc import Callable

import numpy as np

from cusps.chains.archive import Archive, Record
from cusps.chains.buffer import DrawBuffer

# A stretch is written only if that takes under a twentieth of the time that computing it did.
_LEAST_SECONDS, _MOST_BYTES_A_SECOND = 0.004, 25e6


class Journal:
    def __init__(self, archive: Archive, prefix: str, write: Callable[..., object]) -> None:
        self._archive, self._prefix, self._write = archive, prefix, write
        self._unread = archive.names(prefix)
        self._pending: dict[str, Record] = {}
        self._call = 0

    def replay(self, marks: list[float], buffer: DrawBuffer) -> tuple[int, dict[str, np.ndarray]]:
        """Begin the next call. Fill in its draws as far as they are known, and return how many
        iterations that is, with the state after them. `marks` tell one call from another."""
        self._call, self._marks, self._done, state = self._call + 1, marks, 0, {}
        while self._unread and self._unread[0].startswith(self._name("")):
            facts, arrays = self._archive.get(self._unread[0]) or ({}, {})
            if not same_marks(facts["marks"], marks):  # Another machine, or another release.
                self._archive.put({}, drop=self._unread)
                self._unread = []
                break
            self._unread.pop(0)
            draws = {k.removeprefix("draws "): a for k, a in arrays.items() if "draws " in k}
            buffer.put(slice(None), facts["start"], draws)
            self._done, state = facts["done"], arrays
        return self._done, state

    def note(
        self, done: int, thin: int, buffer: DrawBuffer, state: dict[str, np.ndarray], seconds: float
    ) -> bool:
        """Record the call up to iteration `done`, unless computing it again is as cheap."""
        start = self._done // thin
        arrays = state | {
            f"draws {k}": a for k, a in buffer.read(slice(start, done // thin)).items()
        }
        size = sum(array.nbytes for array in arrays.values())
        if worth := seconds > _LEAST_SECONDS + size / _MOST_BYTES_A_SECOND:
            facts = {"marks": self._marks, "start": start, "done": done}
            copies = {name: array.copy() for name, array in arrays.items()}
            self._pending[self._name(f"{done:015}")] = facts, copies
            self._done = done
        if self.due:
            self.flush()
        return worth

    @property
    def due(self) -> bool:
        return self._archive.due

    def flush(self) -> None:
        if self._pending:
            self._write(self._pending)
            self._pending = {}

    def _name(self, end: str) -> str:
        return f"{self._prefix}{self._call:09}/{end}"


def same_marks(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True)
