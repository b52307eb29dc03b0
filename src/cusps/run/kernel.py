"""`cusps.kernel`: a tuned sampler for someone else's loop."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cusps import checks, precision
from cusps.chains.context import Context, random_stream
from cusps.chains.threads import ONE_BLAS_THREAD
from cusps.geometry.energy import Energy
from cusps.operators.named import NamedShape
from cusps.posterior import Posterior, bind
from cusps.samplers.base import Kernel
from cusps.terms.target import Target
from cusps.tuning.base import Sampler, Warmup
from cusps.tuning.choice import choose, default_chains
from cusps.types import Point, Tree


class State(NamedTuple):
    position: Tree  # x
    inner: Tree


class Algorithm(NamedTuple):
    """`init(position) -> state` and `step(key, state) -> (state, info)`, as in BlackJAX."""

    init: Callable[..., State]
    step: Callable[[jax.Array, State], tuple[State, dict[str, jax.Array]]]


def kernel(
    target: Target,
    sampler: Sampler | None = None,
    *,
    init: Point | None = None,
    warmup: int | None = None,
    inverse_temperature: float = 1.0,
    seed: int | None = None,
) -> Algorithm:
    """Tune `sampler` as `sample` would, and return its transition for one chain.

    Both functions are pure, so they work under `jit` and `vmap`. They compute in the precision
    that JAX has at this call.
    """
    warmup = None if warmup is None else checks.count("warmup", warmup, least=0)
    with precision.chosen(precision.of_jax()), ONE_BLAS_THREAD:
        posterior, context = (
            bind(target, init, None, inverse_temperature),
            Context(random_stream(seed)),
        )
        sampler = choose(sampler, posterior)
        tuned = sampler.tune(Warmup(posterior, context, default_chains(sampler, posterior), warmup))
    if tuned.findings.fault:
        raise ValueError(f"tuning failed: {tuned.findings.fault}")
    chains = tuned.chains
    logs = chains.frame.to_x(chains.position)[0, posterior.x_size :]
    return _algorithm(posterior, logs, *jax.tree.map(jnp.asarray, (chains.kernel, chains.energy)))


def _algorithm(posterior: Posterior, logs: np.ndarray, inner: Kernel, energy: Energy) -> Algorithm:
    """`logs` is where the unknown weights start."""
    shape, plane, size = posterior.shape, posterior.plane, energy.frame.centre.size
    basis = plane and plane.basis.toarray()

    def wrap(state: Tree) -> State:
        x = energy.frame.to_x(state.position[:, 0])[: size - len(logs)]
        x = plane.origin + basis @ x if plane else x
        return State(shape.split(x) if isinstance(shape, NamedShape) else x.reshape(shape), state)

    def init(position: Tree, rng_key: object = None) -> State:
        if isinstance(shape, NamedShape):
            position = shape.join("position", position, jnp)
        x = jnp.asarray(position, float)
        if x.shape != shape:
            raise ValueError(f"position has shape {x.shape}, but the target needs {shape}")
        x = jnp.concatenate([x.ravel()[plane.free] if plane else x.ravel(), logs])
        z = energy.frame.to_z(x)[:, None]
        # As in `off_kinks`: beside the tip of a norm, its gradient is finite.
        z += jnp.where(jnp.isfinite(energy(z)[1]).all(), 0, 1e-6)
        return wrap(jax.tree.map(jnp.asarray, inner.start(z, *type(inner).read(energy, z))))

    def once(key: jax.Array, state: Tree) -> Tree:
        key, own = jax.random.split(key)
        noise = jax.tree.map(lambda a: a[0], inner.noise(own, 1, size, 1))
        return key, *inner.step(energy, state, noise)

    def step(rng_key: jax.Array, state: State) -> tuple[State, dict[str, jax.Array]]:
        found = once(rng_key, state.inner)
        if inner.ragged:
            found = jax.lax.while_loop(lambda f: ~f[2]["fresh"][0], lambda f: once(*f[:2]), found)
        return wrap(found[1]), {k: stat[0] for k, stat in found[2].items() if k != "fresh"}

    return Algorithm(init, step)
