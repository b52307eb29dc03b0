"""A few chains that advance in lockstep on one thread.

Noise comes in blocks keyed by their number, so the draws do not depend on how a run is cut up.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from cusps.backend import accelerated
from cusps.chains.buffer import Draws, every
from cusps.chains.compiler import OnDevices, compiled, output_layout
from cusps.errors import DivergenceError
from cusps.geometry.energy import Energy
from cusps.samplers.base import Kernel, Stats
from cusps.types import Tree

_BLOCK_NUMBERS = 2**17  # Enough to hide the cost of a call; few enough to stay in cache.
_GPU_BLOCK_NUMBERS = 2**24  # A call costs a GPU far more, and its memory is faster.


def _noise(shape: tuple[int, int, int], kernel: Kernel, key: jax.Array, block: jax.Array) -> Tree:
    """Philox makes independent streams of consecutive keys, and mixing them is slow to compile."""
    key = jax.random.wrap_key_data(key.at[1].add(block), impl="philox4x32")
    return kernel.noise(key, *shape)


def _run(kernel: Kernel, energy: Energy, state: Tree, noise: Tree, span: jax.Array) -> Tree:
    """Take the block's steps from span[0] up to span[1], and record each in its row."""

    @jax.jit  # so that it is traced once, though it is used twice
    def transition(state: Tree, row: Tree) -> tuple[Tree, Stats]:
        state, stats = kernel.step(energy, state, jax.tree.map(lambda a: a[row], noise))
        return state, {"position": state.position, **stats}

    def record(row: jax.Array, carry: Tree) -> Tree:
        state, new = transition(carry[0], row)
        return state, {
            name: jax.lax.dynamic_update_index_in_dim(rows, new[name], row, 0)
            for name, rows in carry[1].items()
        }

    length = len(jax.tree.leaves(noise)[0])
    layout = jax.eval_shape(transition, state, span[0])[1]
    empty = {name: jnp.zeros((length, *a.shape), a.dtype) for name, a in layout.items()}
    return jax.lax.fori_loop(span[0], span[1], record, (state, empty))


@dataclass(frozen=True)
class Dynamics:
    """What the groups of a run share and tuning changes."""

    kernel: OnDevices[Kernel]
    energy: OnDevices[Energy]


@dataclass(frozen=True)
class Stretch:
    """Run `iterations` and keep the last of every `thin`, counted from `done` iterations ago."""

    iterations: int
    thin: int
    done: int
    as_x: bool  # or else in the frame's coordinates
    limit: float  # A chain this far out has diverged.
    age: int  # of the chains, for that message


class CompiledKernel:
    """The compiled code that the groups on one device share."""

    def __init__(self, dynamics: Dynamics, size: int, lanes: int, device: int) -> None:
        self.shape, self.device = (size, lanes), device
        kernel, energy = dynamics.kernel.on(), dynamics.energy.on()
        z: Tree = np.zeros((size, lanes))
        key = (np.zeros(2, np.uint32), np.uint32(0))
        one_step = output_layout(_noise, ((1, size, lanes),), kernel, *key)
        numbers = sum(leaf.size for leaf in jax.tree.leaves(one_step))
        block = _GPU_BLOCK_NUMBERS if accelerated() else _BLOCK_NUMBERS
        self.length = min(max(block // numbers, 1), 2**14)
        noise = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct((self.length, *a.shape[1:]), a.dtype), one_step
        )
        read = type(kernel).read
        self.evaluate = compiled(read, (), energy, z, device=device)
        state = kernel.start(z, *output_layout(read, (), energy, z))
        self.layout: Tree = jax.tree.structure(state)
        self.noise = compiled(_noise, ((self.length, size, lanes),), kernel, *key, device=device)
        self.run = compiled(_run, (), kernel, energy, state, noise, key[0], device=device)


class Group:
    def __init__(self, program: CompiledKernel, key: np.ndarray) -> None:
        self.program, self.key = program, key
        self.state: Tree = None
        self.steps = 0
        self._noise: Tree = None

    @property
    def position(self) -> np.ndarray:
        return np.asarray(self.state.position, float).T

    def restart(self, state: Tree) -> None:
        self.state = state

    def save(self) -> dict[str, np.ndarray]:
        leaves = {f"state {i}": np.asarray(a) for i, a in enumerate(jax.tree.leaves(self.state))}
        return leaves | {"key": self.key, "steps": np.array(self.steps)}

    def load(self, saved: dict[str, np.ndarray]) -> None:
        layout = self.program.layout
        self.state = layout.unflatten([saved[f"state {i}"] for i in range(layout.num_leaves)])
        self.key, self.steps, self._noise = saved["key"], int(saved["steps"]), None

    def run(self, dynamics: Dynamics, stretch: Stretch) -> Iterator[Draws]:
        """Advance, and yield the kept iterations in pieces."""
        ran, frame = 0, dynamics.energy.tree.frame
        for piece in self._draws(dynamics, stretch.iterations):
            z = piece["position"]
            if not np.abs(z[:, -1]).max() < stretch.limit:
                inside = (np.abs(z) < stretch.limit).all(axis=(0, 2))
                raise DivergenceError(
                    f"a chain diverged at iteration {stretch.age + ran + inside.argmin() + 1}, "
                    f"counting warm-up. {dynamics.kernel.tree.explain_divergence()}"
                )
            kept, ran = every(stretch.thin, stretch.done + ran, piece), ran + z.shape[1]
            if not kept["position"].size:
                continue
            # One product an iteration, so that its rounding does not depend on a piece's length.
            z = kept["position"].swapaxes(0, 1).astype(float, copy=False)
            position = frame.to_x(z) if stretch.as_x else z
            if frame.warp and stretch.as_x:
                kept["lp"] = kept["lp"] - frame.warp.log_stretch(frame.warp.to_w(position)).T
            yield kept | {"position": position.swapaxes(0, 1)}

    def next_gradients(self, dynamics: Dynamics) -> float:
        row = self.steps % self.program.length
        noise = jax.tree.map(lambda a: np.asarray(a)[row], self._block(dynamics))
        return dynamics.kernel.tree.gradients(noise)

    def _block(self, dynamics: Dynamics) -> Tree:
        """The noise that the next step is in."""
        program, number = self.program, self.steps // self.program.length
        if self._noise is None or self._noise[0] != number:
            kernel = dynamics.kernel.on(program.device)
            self._noise = number, program.noise(kernel, self.key, np.uint32(number))
        return self._noise[1]

    def _draws(self, dynamics: Dynamics, iterations: int) -> Iterator[Draws]:
        while iterations:
            piece = self._step(dynamics, iterations)
            iterations -= piece["position"].shape[1]
            yield piece

    def _step(self, dynamics: Dynamics, most: int) -> Draws:
        """Take up to `most` steps of the kernel, stopping at the end of the block of noise."""
        program = self.program
        kernel, energy = dynamics.kernel.on(program.device), dynamics.energy.on(program.device)
        start = self.steps % program.length
        stop = min(start + most, program.length)
        span = np.array([start, stop], np.uint32)
        self.state, rows = program.run(kernel, energy, self.state, self._block(dynamics), span)
        self.steps += stop - start
        return {name: np.moveaxis(np.asarray(a)[start:stop], -1, 0) for name, a in rows.items()}


class RaggedGroup(Group):
    """Its chains need different numbers of steps for a draw. None waits for another: early draws
    queue up in a ring until they are asked for."""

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
