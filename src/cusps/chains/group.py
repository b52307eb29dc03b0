"""A few chains that advance in lockstep on one thread.

Noise comes in blocks keyed by their number, so the draws do not depend on how a run is cut up.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cusps.chains.compiler import Placed, accelerated, compiled, output_layout
from cusps.chains.sheet import Draws, every
from cusps.errors import DivergenceError
from cusps.samplers.base import Kernel
from cusps.targets.energy import Energy

_BLOCK_NUMBERS = 2**17  # Enough to hide the cost of a call; few enough to stay in cache.
_GPU_BLOCK_NUMBERS = 2**24


def _noise(shape: tuple[int, int, int], kernel: Kernel, key: jax.Array, block: Any) -> Any:
    key = jax.random.wrap_key_data(key, impl="philox4x32")
    return kernel.noise(jax.random.fold_in(key, block), *shape)


def _run(kernel: Kernel, energy: Energy, state: Any, noise: Any, span: jax.Array) -> Any:
    """Take the block's steps from span[0] up to span[1], and record each in its row."""

    def transition(state: Any, row: Any) -> tuple[Any, Any]:
        state, stats = kernel.step(energy, state, jax.tree.map(lambda a: a[row], noise))
        return state, {"position": state.position, **stats}

    def record(row: jax.Array, carry: Any) -> Any:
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
class Setting:
    """What the groups of a run share and tuning changes."""

    kernel: Placed
    energy: Placed


@dataclass(frozen=True)
class Job:
    """Run `iterations` and keep the last of every `thin`, counted from `done` iterations ago."""

    iterations: int
    thin: int
    done: int
    as_x: bool  # or else in the frame's coordinates
    limit: float  # A chain this far out has diverged.
    age: int  # of the chains, for that message


class Program:
    """The compiled code that the groups on one device share."""

    def __init__(self, setting: Setting, size: int, lanes: int, device: int) -> None:
        self.shape, self.device = (size, lanes), device
        kernel, energy = setting.kernel.on(), setting.energy.on()
        z, key = np.zeros((size, lanes)), (np.zeros(2, np.uint32), np.uint32(0))
        one_step = output_layout(_noise, ((1, size, lanes),), kernel, *key)
        numbers = sum(leaf.size for leaf in jax.tree.leaves(one_step))
        block = _GPU_BLOCK_NUMBERS if accelerated() else _BLOCK_NUMBERS
        self.length = min(max(block // numbers, 1), 2**14)
        noise = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct((self.length, *a.shape[1:]), a.dtype), one_step
        )
        state = kernel.start(z, np.zeros(lanes), z)
        self.layout: Any = jax.tree.structure(state)
        self.evaluate = compiled(Energy.__call__, (), energy, z, device=device)
        self.noise = compiled(_noise, ((self.length, size, lanes),), kernel, *key, device=device)
        self.run = compiled(_run, (), kernel, energy, state, noise, key[0], device=device)


class Group:
    def __init__(self, program: Program, key: np.ndarray) -> None:
        self.program, self.key = program, key
        self.state: Any = None
        self.steps = 0
        self._noise: Any = None

    @property
    def position(self) -> np.ndarray:
        return np.asarray(self.state.position, float).T

    def restart(self, state: Any) -> None:
        self.state = state

    def save(self) -> dict[str, np.ndarray]:
        leaves = {f"state {i}": np.asarray(a) for i, a in enumerate(jax.tree.leaves(self.state))}
        return leaves | {"key": self.key, "steps": np.array(self.steps)}

    def load(self, saved: dict[str, np.ndarray]) -> None:
        layout = self.program.layout
        self.state = layout.unflatten([saved[f"state {i}"] for i in range(layout.num_leaves)])
        self.key, self.steps, self._noise = saved["key"], int(saved["steps"]), None

    def run(self, setting: Setting, job: Job) -> Iterator[Draws]:
        """Advance, and yield the kept iterations in pieces."""
        ran = 0
        for piece in self._draws(setting, job.iterations):
            z = piece["position"]
            if not np.abs(z[:, -1]).max() < job.limit:
                inside = (np.abs(z) < job.limit).all(axis=(0, 2))
                raise DivergenceError(
                    f"a chain diverged at iteration {job.age + ran + inside.argmin() + 1}, "
                    f"counting warm-up. {setting.kernel.tree.explain_divergence()}"
                )
            kept, ran = every(job.thin, job.done + ran, piece), ran + z.shape[1]
            if not kept["position"].size:
                continue
            # One product an iteration, so that its rounding does not depend on a piece's length.
            z = kept["position"].swapaxes(0, 1).astype(float, copy=False)
            position = setting.energy.tree.frame.to_x(z) if job.as_x else z
            yield kept | {"position": position.swapaxes(0, 1)}

    def next_gradients(self, setting: Setting) -> float:
        row = self.steps % self.program.length
        noise = jax.tree.map(lambda a: np.asarray(a)[row], self._block(setting))
        return setting.kernel.tree.gradients(noise)

    def _block(self, setting: Setting) -> Any:
        """The noise that the next step is in."""
        program, number = self.program, self.steps // self.program.length
        if self._noise is None or self._noise[0] != number:
            kernel = setting.kernel.on(program.device)
            self._noise = number, program.noise(kernel, self.key, np.uint32(number))
        return self._noise[1]

    def _draws(self, setting: Setting, iterations: int) -> Iterator[Draws]:
        while iterations:
            piece = self._step(setting, iterations)
            iterations -= piece["position"].shape[1]
            yield piece

    def _step(self, setting: Setting, most: int) -> Draws:
        """Take up to `most` steps of the kernel, stopping at the end of the block of noise."""
        program = self.program
        kernel, energy = setting.kernel.on(program.device), setting.energy.on(program.device)
        start = self.steps % program.length
        stop = min(start + most, program.length)
        span = np.array([start, stop], np.uint32)
        self.state, rows = program.run(kernel, energy, self.state, self._block(setting), span)
        self.steps += stop - start
        return {name: np.moveaxis(np.asarray(a)[start:stop], -1, 0) for name, a in rows.items()}
