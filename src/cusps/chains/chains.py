"""All the chains of a run, in groups that advance in parallel."""

import math
import time
from functools import partial
from typing import Any

import numpy as np

from cusps.chains.compiler import to_device
from cusps.chains.group import Draws, Group, Program, Setting
from cusps.chains.ragged import RaggedGroup
from cusps.chains.workers import Workers
from cusps.errors import DivergenceError
from cusps.samplers.base import Kernel
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame

_CHUNK_SECONDS = 0.25  # Progress, Ctrl-C and the time limit are looked at between chunks.


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the draws that every chain had made by then."""

    def __init__(self, draws: Draws) -> None:
        self.draws = draws


class Chains:
    """Chains of one kernel on one energy. Positions are rows, in the energy's frame.

    The split into groups follows from the number of chains alone, never from the machine, and each
    group has its own random stream. So a seed gives the same draws on any number of cores.
    """

    def __init__(self, workers: Workers, kernel: Kernel, energy: Energy, count: int) -> None:
        self.workers, self.count, self.iterations = workers, count, 0
        self.frame: Frame = energy.frame
        self._limit = math.inf  # A chain this far out has diverged.
        self._kernel = kernel
        self.setting = Setting(to_device(kernel), to_device(energy))
        # Eight lanes make good matrix products; more groups than sixteen only add overhead.
        self._lanes = math.ceil(count / min(max(count // 8, 2), 16))
        size = self.frame.centre.size
        self._program = Program(self.setting.kernel, self.setting.energy, size, self._lanes)
        keys = workers.random.integers(2**32, size=(-(-count // self._lanes), 2), dtype=np.uint32)
        kind = RaggedGroup if kernel.ragged else Group
        self._groups = [kind(self._program, key, self.setting) for key in keys]
        self._chunk = 4
        workers.while_compiling()

    @property
    def kernel(self) -> Any:
        return self._kernel

    @kernel.setter
    def kernel(self, kernel: Kernel) -> None:
        self._kernel, self.setting.kernel, self._chunk = kernel, to_device(kernel), 4

    @property
    def position(self) -> np.ndarray:
        return np.concatenate([group.position for group in self._groups])[: self.count]

    @property
    def steps(self) -> int:
        """Steps of the kernel, added up over all lanes, since a ragged kernel was last started."""
        return self._lanes * sum(group.steps for group in self._groups)

    def evaluate(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energy and its subgradient at one point a chain."""
        values, gradients = zip(*self.workers.map(self._evaluate, self._split(z)), strict=True)
        return np.concatenate(values)[: self.count], np.hstack(gradients).T[: self.count]

    def restart(self, z: np.ndarray) -> None:
        for group, columns in zip(self._groups, self._split(z), strict=True):
            group.restart(self.kernel.start(columns, *self._evaluate(columns)))

    def reframe(self, energy: Energy, inner: Frame | None = None) -> None:
        """Go on from the same x with `energy`, whose frame is `self.frame.then(inner)`."""
        z = inner.to_z(self.position) if inner else self.position
        self.frame, self.setting.energy = energy.frame, to_device(energy)
        self.restart(z)

    def limit_flight(self, drift: float, variance: float) -> None:
        """Catch an unstable chain long before it overflows, given the two factors of its step.

        A stable chain moves about as far in any step as in its first, an unstable one ever further.
        """
        first_step = drift * np.abs(self.evaluate(self.position)[1]).max() + math.sqrt(variance)
        self._limit = 1e9 * (np.abs(self.position).max() + first_step)

    def advance(self, iterations: int, *, thin: int = 1, deadline: float = math.inf) -> Draws:
        """Run, and keep the last of every `thin` iterations.

        Fewer are run if `time.monotonic()` passes `deadline`.
        """
        shape = (len(self._groups) * self._lanes, iterations // thin)
        store: Draws = {}

        def fill(done: int, chunk: int, index: int) -> None:
            lanes = slice(index * self._lanes, (index + 1) * self._lanes)
            for piece in self._groups[index].draws(chunk):
                self._check(piece["position"], first + done)
                end = done + piece["position"].shape[1]
                for name, rows in piece.items():
                    if name not in store:
                        store.setdefault(name, np.empty(shape + rows.shape[2:], rows.dtype))
                    kept = rows[:, (-done - 1) % thin :: thin]
                    store[name][lanes, done // thin : end // thin] = kept
                done = end

        def so_far() -> Draws:
            return {name: rows[: self.count, : done // thin] for name, rows in store.items()}

        first, done = self.iterations, 0
        try:
            while done < iterations and (not done or time.monotonic() < deadline):
                chunk, began = min(self._chunk, iterations - done), time.monotonic()
                self.workers.map(partial(fill, done, chunk), range(len(self._groups)))
                done += chunk
                self.iterations += chunk
                pace = _CHUNK_SECONDS / max(time.monotonic() - began, 1e-4)
                self._chunk = max(1, int(chunk * pace))
                self.workers.on_advance(chunk)
        except KeyboardInterrupt:
            raise Interrupted(so_far()) from None
        return so_far()

    def skip(self, iterations: int) -> None:
        """Run without keeping the draws."""
        self.advance(iterations, thin=iterations + 1)

    def _check(self, z: np.ndarray, before: int) -> None:
        if not np.abs(z[:, -1]).max() < self._limit:
            inside = (np.abs(z) < self._limit).all(axis=(0, 2))
            raise DivergenceError(
                f"a chain diverged at iteration {before + inside.argmin() + 1}, counting warm-up. "
                + self.kernel.explain_divergence()
            )

    def _evaluate(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = self._program.evaluate(self.setting.energy, columns)
        return np.asarray(value), np.asarray(gradient)

    def _split(self, z: np.ndarray) -> list[np.ndarray]:
        """One array of columns a group. Spare lanes repeat the first chains and are never read."""
        padded = np.resize(z, (len(self._groups), self._lanes, z.shape[1]))
        return [np.ascontiguousarray(rows.T) for rows in padded]
