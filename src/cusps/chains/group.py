"""A few chains that advance in lockstep on one thread.

Noise comes in blocks keyed by their number, so the draws do not depend on how a run is cut up.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cusps.chains.compiler import compiled, output_layout
from cusps.samplers.base import Kernel
from cusps.targets.energy import Energy

# "position" and the kernel's statistics, each with shape (chain, iteration, ...).
Draws = dict[str, np.ndarray]

_BLOCK_NUMBERS = 2**17  # Enough to hide the cost of a call; few enough to stay in cache.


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


class Program:
    """The compiled code that all groups of a run share."""

    def __init__(self, kernel: Kernel, energy: Energy, size: int, lanes: int) -> None:
        z, key = np.zeros((size, lanes)), np.zeros(2, np.uint32)
        one_step = output_layout(_noise, ((1, size, lanes),), kernel, key, np.uint32(0))
        numbers = sum(leaf.size for leaf in jax.tree.leaves(one_step))
        self.length = min(max(_BLOCK_NUMBERS // numbers, 1), 2**14)
        noise = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct((self.length, *a.shape[1:]), a.dtype), one_step
        )
        self.noise = compiled(_noise, ((self.length, size, lanes),), kernel, key, np.uint32(0))
        state = kernel.start(z, np.zeros(lanes), z)
        self.run = compiled(_run, (), kernel, energy, state, noise, np.zeros(2, np.uint32))
        self.evaluate = compiled(Energy.__call__, (), energy, z)


@dataclass
class Setting:
    """What the groups of a run share and tuning changes. Its arrays are on the device."""

    kernel: Any
    energy: Any


class Group:
    def __init__(self, program: Program, key: np.ndarray, setting: Setting) -> None:
        self.program, self.key, self.setting = program, key, setting
        self.state: Any = None
        self.steps = 0
        self._noise: Any = None

    @property
    def position(self) -> np.ndarray:
        return np.asarray(self.state.position).T

    def restart(self, state: Any) -> None:
        self.state = state

    def draws(self, iterations: int) -> Iterator[Draws]:
        """Advance, and yield the iterations in pieces."""
        while iterations:
            piece = self._step(iterations)
            iterations -= piece["position"].shape[1]
            yield piece

    def _step(self, most: int) -> Draws:
        """Take up to `most` steps of the kernel, stopping at the end of the block of noise."""
        setting = self.setting
        block, start = divmod(self.steps, self.program.length)
        stop = min(start + most, self.program.length)
        if start == 0:
            self._noise = self.program.noise(setting.kernel, self.key, np.uint32(block))
        span = np.array([start, stop], np.uint32)
        self.state, rows = self.program.run(
            setting.kernel, setting.energy, self.state, self._noise, span
        )
        self.steps += stop - start
        return {name: np.moveaxis(np.asarray(a)[start:stop], -1, 0) for name, a in rows.items()}
