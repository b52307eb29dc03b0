"""The one controller of step sizes: Robbins and Monro's iteration, on their logarithms."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass
class StepSize[T: (float, np.ndarray)]:
    """A miss is positive if the step could be longer. Only one under `near` counts as `settled`,
    and after `patience` of those the `gain` has halved. An array holds several steps."""

    value: T
    gain: float
    patience: float = math.inf
    near: float = math.inf
    largest: float = math.inf
    settled: int = 0

    def update(self, miss: T) -> None:
        moved = self.value * np.exp(self.gain / (1 + self.settled / self.patience) * miss)
        held = np.minimum(moved, self.largest)
        self.value = held if np.ndim(held) else held.item()  # A NumPy scalar would compile anew.
        self.settled += bool(np.all((np.abs(miss) < self.near) | (moved >= self.largest)))
