"""`cusps.kernel`: a tuned sampler for someone else's loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cusps import checks, precision
from cusps.chains.workers import open_workers
from cusps.samplers.base import Sampler
from cusps.targets.named import Named
from cusps.targets.target import Target, as_target
from cusps.tuning.choice import TUNERS, check_fit, choose, default_chains
from cusps.tuning.problem import Problem, make_problem


class State(NamedTuple):
    position: Any  # x
    inner: Any


class Algorithm(NamedTuple):
    """`init(position) -> state` and `step(key, state) -> (state, info)`, as in BlackJAX."""

    init: Callable[..., State]
    step: Callable[[jax.Array, State], tuple[State, dict[str, jax.Array]]]


def kernel(
    target: Target,
    sampler: Sampler | None = None,
    *,
    init: Any = None,
    warmup: int | None = None,
    inverse_temperature: float = 1.0,
    seed: int | None = None,
) -> Algorithm:
    """Tune `sampler` as `sample` would, and return its transition for one chain.

    Both functions are pure, so they work under `jit` and `vmap`. They compute in the precision
    that JAX has at this call.
    """
    target = as_target(target)
    if sampler is not None:
        check_fit(target, sampler)
    warmup = None if warmup is None else checks.count("warmup", warmup, least=0)
    with precision.chosen(jnp.result_type(float) == jnp.float64), open_workers(seed) as workers:
        problem = make_problem(target, workers, init, None, inverse_temperature)
        sampler = sampler or choose(target, problem)
        if problem.init is None or len(problem.init) == 1:
            problem = replace(problem, chains=default_chains(sampler, problem))
        tuned = TUNERS[type(sampler)](sampler, replace(problem, warmup=warmup))
        if tuned.fault:
            raise ValueError(f"tuning failed: {tuned.fault}")
    chains = tuned.chains
    logs = chains.frame.to_x(chains.position)[0, problem.size - len(problem.unknowns) :]
    return _algorithm(problem, logs, *jax.tree.map(jnp.asarray, (chains.kernel, chains.energy)))


def _algorithm(problem: Problem, logs: Any, inner: Any, energy: Any) -> Algorithm:
    """`logs` is where the unknown weights start."""
    shape, plane, size = problem.shape, problem.plane, energy.frame.centre.size
    basis = plane.basis.toarray() if plane else None

    def wrap(state: Any) -> State:
        x = energy.frame.to_x(state.position[:, 0])[: size - len(logs)]
        x = plane.origin + basis @ x if plane else x
        return State(shape.split(x) if isinstance(shape, Named) else x.reshape(shape), state)

    def init(position: Any, rng_key: Any = None) -> State:
        named = isinstance(shape, Named)
        x = shape.join("position", position, jnp) if named else jnp.asarray(position, float)  # type: ignore[attr-defined]
        if x.shape != shape:
            raise ValueError(f"position has shape {x.shape}, but the target needs {shape}")
        x = jnp.concatenate([x.ravel()[plane.free] if plane else x.ravel(), logs])
        z = energy.frame.to_z(x)[:, None]
        # As in `off_kinks`: beside the tip of a norm, its gradient is finite.
        z += jnp.where(jnp.isfinite(energy(z)[1]).all(), 0, 1e-6)
        return wrap(jax.tree.map(jnp.asarray, inner.start(z, *energy(z))))

    def once(key: jax.Array, state: Any) -> Any:
        key, own = jax.random.split(key)
        noise = jax.tree.map(lambda a: a[0], inner.noise(own, 1, size, 1))
        return key, *inner.step(energy, state, noise)

    def step(rng_key: jax.Array, state: State) -> tuple[State, dict[str, jax.Array]]:
        found = once(rng_key, state.inner)
        if inner.ragged:
            found = jax.lax.while_loop(lambda f: ~f[2]["fresh"][0], lambda f: once(*f[:2]), found)
        return wrap(found[1]), {k: stat[0] for k, stat in found[2].items() if k != "fresh"}

    return Algorithm(init, step)
