"""PyMC and NumPyro models as targets."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import numpy as np

from cusps.targets.function import LogDensity


class Foreign(LogDensity):
    """A log density on the unconstrained scale, with a start and the map to the model's scale."""

    static = (*LogDensity.static, "model")

    def __init__(self, log_density: Callable[[Any], Any], **model: Any) -> None:
        super().__init__(log_density)
        self.model: Any = model  # start, constrain, dims and coords
        model["constrain"] = jax.jit(jax.vmap(model["constrain"]))

    def bind(self, shape: Any) -> Any:
        return super().bind(shape).replace(model=None)


def from_pymc(model: Any) -> Foreign:
    """A target for `sample`, whose draws have the model's names, dimensions and scale."""
    bridge = _import_pymc_bridge()
    _refuse_discrete([model.values_to_rvs[value].name for value in model.discrete_value_vars])
    if not model.free_RVs:
        raise ValueError("the model has no free variable to sample")
    names = [value.name for value in model.value_vars]
    shown = model.free_RVs + model.deterministics
    with jax.enable_x64():
        logp = bridge.get_jaxified_logp(model)  # +log p
        values = bridge.get_jaxified_graph(model.value_vars, model.replace_rvs_by_values(shown))

    def constrain(x: dict[str, Any]) -> dict[str, Any]:
        arrays = values(*(x[name] for name in names))
        return {variable.name: array for variable, array in zip(shown, arrays, strict=True)}

    return Foreign(
        lambda x: logp([x[name] for name in names]),
        start=_pymc_start(model, names),
        constrain=constrain,
        dims=dict(model.named_vars_to_dims),
        coords={name: labels for name, labels in model.coords.items() if labels is not None},
    )


def _pymc_start(model: Any, names: list[str]) -> dict[str, Any]:
    """PyMC's own start, evaluated without its compiler, which would take seconds."""
    from pymc.initial_point import make_initial_point_fn

    with import_module("pytensor").config.change_flags(mode="FAST_COMPILE"):
        start = make_initial_point_fn(model=model, return_transformed=True)(0)
    return {name: start[name] for name in names}


def from_numpyro(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Foreign:
    """The same for `model(*args, **kwargs)`. Plates name the dimensions."""
    from numpyro import handlers
    from numpyro.infer import init_to_feasible, util

    with jax.enable_x64():
        key = jax.random.key(0)
        feasible = handlers.substitute(handlers.seed(model, key), substitute_fn=init_to_feasible)
        sites = handlers.trace(feasible).get_trace(*args, **kwargs)
        free = {n: s for n, s in sites.items() if s["type"] == "sample" and not s["is_observed"]}
        _refuse_discrete([name for name, site in free.items() if site["fn"].support.is_discrete])
        if not free:
            raise ValueError("the model has no free variable to sample")
        for name, site in sites.items():
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise ValueError(f"the plate {name!r} subsamples, so the density is not fixed")
        start = util.unconstrain_fn(model, args, kwargs, {n: s["value"] for n, s in free.items()})

    def plates(site: Any) -> list[str | None]:
        named = {frame.dim: frame.name for frame in site["cond_indep_stack"]}
        return [named.get(axis) for axis in range(-len(site["fn"].batch_shape), 0)]

    return Foreign(
        lambda x: -util.potential_energy(model, args, kwargs, x),
        start={name: np.asarray(start[name]) for name in free},
        constrain=lambda x: util.constrain_fn(model, args, kwargs, x, return_deterministic=True),
        dims={n: plates(s) + [None] * len(s["fn"].event_shape) for n, s in free.items()},
        coords={},
    )


def _refuse_discrete(names: list[str]) -> None:
    if names:
        raise ValueError(
            f"cusps cannot sample discrete parameters, and the model has {', '.join(names)}. Sum "
            "them out of the model first"
        )


def _import_pymc_bridge() -> Any:
    """Importing it switches JAX to double precision and asks for 100 devices; that is undone."""
    double, flags = jax.config.read("jax_enable_x64"), os.environ.get("XLA_FLAGS")
    try:
        return import_module("pymc.sampling.jax")
    finally:
        jax.config.update("jax_enable_x64", double)
        os.environ.pop("XLA_FLAGS", None)
        if flags is not None:
            os.environ["XLA_FLAGS"] = flags
