"""`cusps.from_pymc`."""

import hashlib
import os
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import jax

from cusps import precision
from cusps.bridges.foreign import Foreign, ForeignModel, ModelPoint, require_continuous


def from_pymc(model: Any) -> Foreign:
    """A target for `sample`, whose draws have the model's names, dimensions and scale."""
    _import_bridge()
    translated = lru_cache(1)(lambda state: _translate(model))
    return Foreign(lambda: translated(_state(model)))


def _state(model: Any) -> bytes:
    """What `pm.set_data` or a new variable changes."""
    from pytensor.compile import SharedVariable
    from pytensor.graph.traversal import graph_inputs
    from pytensor.tensor.random.type import RandomType

    inputs = graph_inputs([*model.named_vars.values(), *model.rvs_to_values.values()])
    shared = [v for v in inputs if isinstance(v, SharedVariable)]
    data = [v.get_value(borrow=True) for v in shared if not isinstance(v.type, RandomType)]
    return hashlib.sha256(pickle.dumps((list(model.named_vars), data))).digest()


def _translate(model: Any) -> ForeignModel:
    from pymc.initial_point import make_initial_point_fn

    free = [variable.name for variable in model.free_RVs]
    require_continuous(free, [model.values_to_rvs[v].name for v in model.discrete_value_vars])
    shown = model.free_RVs + model.deterministics
    names, values = [v.name for v in shown], _as_jax(model, model.replace_rvs_by_values(shown))
    whole = _as_jax(model, [model.logp()])
    plain = cache(lambda: _as_jax(model, [model.logp(jacobian=False)]))
    # PyMC's own start, evaluated without its compiler, which would take seconds.
    with import_module("pytensor").config.change_flags(mode="FAST_COMPILE"):
        start = make_initial_point_fn(model=model, return_transformed=True)(0)
    return ForeignModel(
        start={value.name: start[value.name] for value in model.value_vars},
        log_density=lambda x: whole(x)[0],
        without_jacobian=lambda x: plain()(x)[0],
        constrain=lambda x: dict(zip(names, values(x), strict=True)),
        free=free,
        dims=dict(model.named_vars_to_dims),
        coords={name: labels for name, labels in model.coords.items() if labels is not None},
    )


def _as_jax(model: Any, outputs: list[Any]) -> Callable[[ModelPoint], Any]:
    """PyMC's bridge drops the checks of parameters, so they first become what PyMC makes of them
    for its own samplers: a log density of minus infinity."""
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch
    from pytensor.graph.fg import FunctionGraph
    from pytensor.graph.rewriting.basic import in2out

    graph = FunctionGraph(outputs=outputs, copy_inputs=False, copy_orphans=False)
    if model.check_bounds:
        in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
    with jax.enable_x64():
        function = _import_bridge().get_jaxified_graph(model.value_vars, graph.outputs)
    names = [value.name for value in model.value_vars]
    return lambda x: function(*(x[name] for name in names))


def _import_bridge() -> Any:
    """Importing it switches JAX to double precision and asks for 100 devices; that is undone."""
    with ThreadPoolExecutor(1) as other:  # which sees the global setting, not a `with` block's
        double = other.submit(precision.of_jax).result()
    flags = os.environ.get("XLA_FLAGS")
    try:
        bridge = import_module("pymc.sampling.jax")
        # Truncated normals need this, for which PyTensor would ask for TensorFlow Probability.
        erfcx = import_module("pytensor.scalar.math").Erfcx
        bridge.jax_funcify.register(erfcx, lambda op, **_: jax.scipy.special.erfcx)
        return bridge
    finally:
        jax.config.update("jax_enable_x64", double)
        os.environ.pop("XLA_FLAGS", None)
        if flags is not None:
            os.environ["XLA_FLAGS"] = flags
