"""All the chains of a run, in groups that advance in parallel."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import jax
import numpy as np

from cusps import precision
from cusps.backend import accelerated, device_count
from cusps.chains.buffer import DrawBuffer, Draws
from cusps.chains.compiler import OnDevices
from cusps.chains.context import Context, OutOfTime
from cusps.chains.group import CompiledKernel, Dynamics, Group, RaggedGroup, Stretch
from cusps.chains.threads import in_parallel
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.geometry.spectral import SpectralFrame
from cusps.samplers.base import Kernel
from cusps.types import Tree

_CHUNK_SECONDS = 0.25  # Progress, Ctrl-C and the time limit are looked at between chunks.
_REMOTE_CHUNK_SECONDS, _WORTH_SENDING_SECONDS = 2.0, 0.1  # A trip to a cluster takes about 0.03.
_OPERATIONS_A_SECOND = 5e10  # about the most that a core does

# Takes some chains, the number of their draws that came before, and their next draws.
Sink = Callable[[slice, int, Draws], None]


def _group_count(count: int, energy: Energy) -> int:
    if energy.takes_batches:
        return 1
    frame = energy.frame
    if accelerated():
        return device_count()
    if isinstance(frame, SpectralFrame) and frame.centre.size > 1024:
        return count  # An FFT gains nothing from lanes.
    # Eight lanes make good matrix products; many small groups only add overhead.
    return min(max(count // 8, 2), max(count // 64, 16))


class Chains[K: Kernel]:
    """Chains of one kernel on one energy. Positions are rows, in the energy's frame.

    On CPUs the split into groups follows from the problem alone, never from the machine, and each
    group has its own random stream. So a seed gives the same draws on any number of cores.
    """

    def __init__(self, context: Context, kernel: K, energy: Energy, count: int) -> None:
        self.context, self.count, self.iterations = context, count, 0
        self._dynamics, self._limit = Dynamics(OnDevices(kernel), OnDevices(energy)), math.inf
        self._double = precision.DOUBLE.get()  # They keep the precision in which they were made.
        self._lanes = math.ceil(count / _group_count(count, energy))
        keys = context.random.integers(2**32, size=(-(-count // self._lanes), 2), dtype=np.uint32)
        self.devices = min(len(keys), device_count())
        programs = self._compile()
        kind = RaggedGroup if kernel.ragged else Group
        self._groups = [kind(programs[i % self.devices], key) for i, key in enumerate(keys)]
        self._pace = math.inf  # seconds an iteration
        self._gradient_seconds = math.inf  # the least that one has taken, for all chains
        self.in_step = True  # unless an error or Ctrl-C cut a chunk short
        context.meanwhile()

    @property
    def kernel(self) -> K:
        return cast(K, self._dynamics.kernel.tree)

    @kernel.setter
    def kernel(self, kernel: K) -> None:
        self._dynamics = Dynamics(OnDevices(kernel, self._double), self._dynamics.energy)
        self._pace *= 8  # The new one may be slower.

    @property
    def energy(self) -> Energy:
        return self._dynamics.energy.tree

    @property
    def frame(self) -> Frame:
        return self.energy.frame

    @property
    def position(self) -> np.ndarray:
        return np.concatenate([group.position for group in self._groups])[: self.count]

    @property
    def steps(self) -> int:
        """Steps of the kernel, added up over all lanes, since a ragged kernel was last started."""
        return self._lanes * sum(group.steps for group in self._groups)

    def evaluate(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energy and its subgradient at one point a chain."""
        values, gradients, *_ = zip(*self._evaluate(self._split(z)), strict=True)
        return np.concatenate(values)[: self.count], np.hstack(gradients).T[: self.count]

    def restart(self, z: np.ndarray) -> None:
        split = self._split(z)
        for group, columns, found in zip(self._groups, split, self._evaluate(split), strict=True):
            group.restart(self.kernel.start(columns, *found))

    def reframe(self, energy: Energy, z: np.ndarray) -> None:
        """Go on with another energy, from `z` in its frame."""
        old, new = (
            list(map(np.shape, jax.tree.leaves(own.frame))) for own in (self.energy, energy)
        )
        self._dynamics = Dynamics(self._dynamics.kernel, OnDevices(energy, self._double))
        if new != old:
            programs, self._pace, self._gradient_seconds = self._compile(), math.inf, math.inf
            for group in self._groups:
                group.program = programs[group.program.device]
        self.restart(z)

    def save(self) -> dict[str, np.ndarray]:
        """All that the chains' future depends on, besides their kernel and energy."""
        each = [group.save() for group in self._groups]
        return {f"{i}:{name}": a for i, saved in enumerate(each) for name, a in saved.items()}

    def load(self, saved: dict[str, np.ndarray]) -> None:
        for i, group in enumerate(self._groups):
            group.load({k.split(":")[1]: a for k, a in saved.items() if k.startswith(f"{i}:")})

    def rekey(self, salt: int) -> None:
        """Leave the random streams for new ones."""
        for group in self._groups:
            key = np.random.SeedSequence([*group.key, salt]).generate_state(2)
            group.load(group.save() | {"key": key})

    def marks(self) -> list[float]:
        """Numbers that differ if the tuning does."""
        leaves = jax.tree.leaves((self.kernel, self.frame))
        sums = [float(np.abs(np.asarray(leaf, float).flat[:4096]).sum()) for leaf in leaves]
        return [self.count, self._lanes, *sums]

    def limit_flight(self, time: float) -> None:
        """Catch an unstable chain long before it overflows, given the time of its step.

        A stable chain moves about as far in any step as in its first, an unstable one ever further.
        """
        first_step = time * np.abs(self.evaluate(self.position)[1]).max() + math.sqrt(2 * time)
        self._limit = 1e9 * (np.abs(self.position).max() + first_step)

    def advance(self, iterations: int, *, thin: int = 1) -> Draws:
        """Run, and keep the last of every `thin` iterations."""
        buffer = DrawBuffer(self.count, iterations // thin)
        journal, first = self.context.journal, self.iterations
        if journal:
            marks = [iterations, thin, np.abs(self.position).sum(), *self.marks()]
            done, saved = journal.replay(marks, buffer)
            if done:
                self.load(saved)
                self.iterations += done
        noted = time.monotonic()
        while (done := self.iterations - first) < iterations:
            self.run_chunk(iterations - done, thin, done, buffer.put)
            done, seconds = self.iterations - first, time.monotonic() - noted
            due = journal and (done == iterations or journal.due)
            if journal and due and journal.note(done, thin, buffer, self.save(), seconds):
                noted = time.monotonic()
        return buffer.read(slice(None))

    def skip(self, iterations: int) -> None:
        """Run without keeping the draws."""
        self.advance(iterations, thin=iterations + 1)

    def run_chunk(self, most: int, thin: int, done: int, sink: Sink, as_x: bool = False) -> None:
        """Run for a moment, and at most `most` iterations. Even after Ctrl-C, `iterations` tells
        how far all chains have come."""
        cluster, finished = self.context.cluster, []
        remote = cluster and math.inf > most * self._pace > _WORTH_SENDING_SECONDS
        seconds = _REMOTE_CHUNK_SECONDS if remote else _CHUNK_SECONDS
        chunk = self._in_time(min(max(int(seconds / self._pace), 1), most))
        stretch, began = (
            Stretch(chunk, thin, done, as_x, self._limit, self.iterations),
            time.monotonic(),
        )
        results: Sequence[Iterable[Draws]] = (
            cluster.run(self._groups, self._dynamics, stretch)
            if cluster and remote
            else [group.run(self._dynamics, stretch) for group in self._groups]
        )

        def drain(index: int) -> None:
            first, start = index * self._lanes, done // thin
            chains = slice(first, min(first + self._lanes, self.count))
            for piece in results[index]:
                sink(chains, start, {k: rows[: self.count - first] for k, rows in piece.items()})
                start += piece["position"].shape[1]
            finished.append(index)

        self.in_step = False
        try:
            in_parallel(drain, range(len(self._groups)))
        finally:
            if len(finished) == len(self._groups):
                self.iterations, self.in_step = self.iterations + chunk, True
        self._pace = max(time.monotonic() - began, 1e-4) / chunk
        self.context.progress(chunk)

    def _compile(self) -> list[CompiledKernel]:
        shape = self.frame.centre.size, self._lanes
        with precision.chosen(self._double):
            return [CompiledKernel(self._dynamics, *shape, i) for i in range(self.devices)]

    def _in_time(self, chunk: int) -> int:
        """An iteration cannot be broken off, so one that would end too late is not begun."""
        clock, kernel = self.context.clock, self.kernel
        if clock.stopped():
            raise KeyboardInterrupt
        solving = 0 if accelerated() else kernel.operations() * self.count / self.devices
        solving /= _OPERATIONS_A_SECOND
        if clock.allows(chunk * (solving + kernel.gradients() * self._gradient_seconds)):
            return chunk
        if clock.allows():
            self.evaluate(self.position)  # So far the time may have been the compiler's.
            longest = solving + kernel.gradients() * self._gradient_seconds
            if clock.allows(longest):
                return max(min(chunk, int(clock.left / longest)), 1)
            gradients = max(group.next_gradients(self._dynamics) for group in self._groups)
            if clock.allows(solving + gradients * self._gradient_seconds):
                return 1
        raise OutOfTime(self.frame.to_x(self.position))

    def _evaluate(self, split: list[Tree]) -> list[list[Tree]]:
        began = time.monotonic()

        def one(index: int) -> list[np.ndarray]:
            program = self._groups[index].program
            found = program.evaluate(self._dynamics.energy.on(program.device), split[index])
            return [np.asarray(array, float) for array in found]

        found = in_parallel(one, range(len(split)))
        # The call itself takes up to a millisecond, which a step inside compiled code does not pay.
        seconds = max(time.monotonic() - began - 1e-3, 1e-9)
        self._gradient_seconds = min(self._gradient_seconds, seconds)
        return found

    def _split(self, z: np.ndarray) -> list[Tree]:
        """One array of columns a group. Spare lanes repeat the first chains and are never read."""
        padded = np.resize(z, (len(self._groups), self._lanes, z.shape[1]))
        return [np.ascontiguousarray(rows.T) for rows in padded]
