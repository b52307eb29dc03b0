"""`cusps.from_pymc`."""

import hashlib
import os
import pickle
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import islice
from typing import Any

import jax
import numpy as np

from cusps import precision
from cusps.backend import Program
from cusps.bridges.foreign import Foreign, ForeignModel, ModelPoint, require_continuous
from cusps.bridges.sites import (
    Law,
    Site,
    asymmetric_laplace,
    bernoulli,
    laplace,
    normal,
    potential_site,
    site_of,
    student,
)


def from_pymc(model: Any) -> Foreign:
    """A target for `sample`, whose draws have the model's names, dimensions and scale."""
    return following(model, translate)


def following(model: Any, translate: Callable[[Any], ForeignModel]) -> Foreign:
    """A target that is translated again whenever the model has changed."""
    _import_bridge()
    translated = lru_cache(1)(lambda state: translate(model))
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


def translate(model: Any, hidden: Collection[str] = ()) -> ForeignModel:
    """The deterministic variables that are `hidden` stay out of the result."""
    import pymc as pm
    from pymc.backends.arviz import find_constants, find_observations

    free = [variable.name for variable in model.free_RVs]
    require_continuous(free, [model.values_to_rvs[v].name for v in model.discrete_value_vars])
    shown = model.free_RVs + [v for v in model.deterministics if v.name not in hidden]
    names, values = [v.name for v in shown], _as_jax(model, model.replace_rvs_by_values(shown))
    sites = _Sites(model)
    plain = cache(lambda: _as_jax(model, [model.logp(jacobian=False)]))
    return ForeignModel(
        start=_start(model, {}),
        log_density=sites.log_density,
        without_jacobian=lambda x: plain()(x)[0],
        constrain=lambda x: dict(zip(names, values(x), strict=True)),
        unconstrain=partial(_start, model),
        sites=sites,
        free=free,
        dims=dict(model.named_vars_to_dims),
        coords={name: labels for name, labels in model.coords.items() if labels is not None},
        data={"observed_data": find_observations(model), "constant_data": find_constants(model)},
        log_likelihood=partial(
            pm.compute_log_likelihood, model=model, extend_inferencedata=False, progressbar=False
        ),
    )


def _start(model: Any, given: ModelPoint) -> ModelPoint:
    """PyMC's own, evaluated without its compiler, which would take seconds."""
    from pymc.initial_point import make_initial_point_fn

    with (
        import_module("pytensor").config.change_flags(mode="FAST_COMPILE"),
        np.errstate(all="ignore"),
    ):
        start = make_initial_point_fn(model=model, overrides=given, return_transformed=True)(0)
    return {value.name: start[value.name] for value in model.value_vars}


class _Sites:
    """One graph gives each site's density, and the values and parameters of those that it knows."""

    def __init__(self, model: Any) -> None:
        variables = model.free_RVs + model.observed_RVs
        self._names = [v.name for v in variables + model.potentials]
        self._observed = [v in model.observed_RVs for v in variables]
        laws = [[(None, [v]), *_laws(v, v)] for v in variables]
        self._laws = [[(law, len(given)) for law, given in own] for own in laws]
        wanted = [_plain(a) for own in laws for _, given in own for a in given]
        densities = [_plain(own).sum() for own in model.logp(sum=False)]
        self._graph = _as_jax(model, densities + model.replace_rvs_by_values(wanted))

    def log_density(self, x: ModelPoint) -> jax.Array:
        return Program(lambda x: sum(self._graph(x)[: len(self._names)]), x).run(x)

    def __call__(self, x: ModelPoint) -> dict[str, Site]:
        results, found = self._graph(x), []
        given = iter(results[len(self._names) :])
        for density, observed, (_, *laws) in zip(results, self._observed, self._laws, strict=False):
            value = next(given)
            own = [law(*islice(given, count)) for law, count in laws if law]
            found.append(site_of(density, own, observed, value))
        for i in range(len(found), len(self._names)):
            found.append(potential_site(partial(lambda i, x: self._graph(x)[i], i), x))
        return dict(zip(self._names, found, strict=True))


def _plain(variable: Any) -> Any:
    """Without the names of its dimensions."""
    return import_module("pytensor.tensor").as_tensor(variable, allow_xtensor_conversion=True)


def _laws(variable: Any, value: Any) -> list[tuple[Callable[..., Law] | None, list[Any]]]:
    """Each with its arguments."""
    node = variable.owner
    match type(node.op).__name__:
        case "NormalRV" | "LaplaceRV" as name:
            mean, scale = node.op.dist_params(node)
            return [(normal if name == "NormalRV" else laplace, [value - mean, scale])]
        case "StudentTRV":
            freedom, mean, scale = node.op.dist_params(node)
            return [(student, [value - mean, scale, freedom])]
        case "AsymmetricLaplaceRV":
            rate, skew, mean = node.op.dist_params(node)
            return [(asymmetric_laplace, [value - mean, rate / skew, rate * skew])]
        case "BernoulliRV" if (logit := _logit(*node.op.dist_params(node))) is not None:
            return [(bernoulli, [value, logit])]
        case "RandomWalkRV" if value.ndim == 1:
            first, steps = node.inputs[:2]
            return _laws(first, value[:1]) + _laws(steps, value[1:] - value[:-1])
    return []


def _logit(chance: Any) -> Any:
    """What went into a sigmoid, if that is what this is."""
    while chance.owner:
        op = getattr(chance.owner.op, "scalar_op", chance.owner.op)
        if type(op).__name__ == "Sigmoid":
            return chance.owner.inputs[0]
        if type(op).__name__ not in ("Identity", "ViewOp", "DimShuffle"):
            break
        chance = chance.owner.inputs[0]
    return None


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
