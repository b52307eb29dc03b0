"""ULA beside copies of itself at finer steps, all driven by one Brownian path."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cusps.geometry.energy import Energy
from cusps.samplers.base import Kernel, Position, Stats, standard_normal
from cusps.samplers.ula import Langevin
from cusps.terms.capabilities import Kinked


class Levels(NamedTuple):
    position: jax.Array
    finer: tuple[jax.Array, ...]  # one position for each refinement


class CoupledLangevin(Kernel[Levels, jax.Array]):
    """One step of `coarse`, and n steps of 1 / n its size for each n in `refinements`.

    Every n must divide the last. The statistic "finer" holds those chains' positions. With `kinked`
    terms, "across" is the share of the step that the interpolated coarse chain spends on another
    side of some kink than where it began.
    """

    static = ("refinements",)

    def __init__(
        self, coarse: Langevin, refinements: tuple[int, ...], kinked: Sequence[Kinked] = ()
    ) -> None:
        self.coarse, self.refinements, self.kinked = coarse, refinements, list(kinked)

    def start(self, position: jax.Array, *reading: jax.Array) -> Levels:
        return Levels(position, (position,) * len(self.refinements))

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> jax.Array:
        return standard_normal(key, (steps, self.refinements[-1], size, chains))

    def step(self, energy: Energy, state: Levels, noise: jax.Array) -> tuple[Levels, Stats]:
        def advance(z: jax.Array, parts: int) -> jax.Array:
            kernel = self.coarse.replace(step_size=self.coarse.step_size / parts)
            merged = noise.reshape(parts, -1, *z.shape).sum(1) * (parts / len(noise)) ** 0.5
            moved = jax.lax.scan(lambda s, n: kernel.step(energy, s, n), Position(z), merged)[0]
            return moved.position

        position = advance(state.position, 1)
        finer = tuple(map(advance, state.finer, self.refinements, strict=True))
        stats = {"finer": jnp.stack(finer)}
        if self.kinked:
            centre = energy.frame.centre[:, None]
            stats["across"] = self._across(state.position + centre, position + centre, noise)
        return Levels(position, finer), stats

    def _across(self, start: jax.Array, end: jax.Array, noise: jax.Array) -> jax.Array:
        """Between its steps the chain is a Brownian bridge (equation 7 of the paper)."""
        times = jnp.arange(1, len(noise) + 1)[:, None, None] / len(noise)
        variance = 2 * self.coarse.time / len(noise)
        path = jnp.sqrt(variance) * noise.cumsum(0)
        bridge = start + times * (end - start - path[-1]) + path

        def sides(x: jax.Array) -> jax.Array:
            return jnp.concatenate([term.sides(x) for term in self.kinked])

        return (jax.vmap(sides)(bridge) != sides(start)).any(1).mean(0)

    def explain_divergence(self) -> str:
        return self.coarse.explain_divergence()
