"""`cusps.from_numpyro`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cusps import backend, precision
from cusps.bridges.foreign import Foreign, ForeignModel, ModelPoint, require_continuous, storable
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
from cusps.tracing import trace


def from_numpyro(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Foreign:
    """A target for `sample` from `model(*args, **kwargs)`. Plates name the dimensions."""
    return Foreign(partial(_translate, partial(model, *args, **kwargs)))


def _translate(model: Callable[[], Any]) -> ForeignModel:
    from numpyro.infer import util

    start, dims, observed = {}, {}, {}

    def look(_: jax.Array) -> None:
        sites = _feasible(model, {})
        free = {n: s for n, s in sites.items() if s["type"] == "sample" and not s["is_observed"]}
        require_continuous(list(free), [n for n, s in free.items() if s["fn"].support.is_discrete])
        for name, site in sites.items():
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise ValueError(f"the plate {name!r} subsamples, so the density is not fixed")
        point = util.unconstrain_fn(model, (), {}, {n: s["value"] for n, s in free.items()})
        start.update({name: np.zeros(jnp.shape(point[name])) for name in free})
        for name, site in sites.items():
            if name in free or _is_observation(site):
                dims[name] = _dims(site)
            if _is_observation(site) and not backend.is_traced(site["value"]):
                observed[name] = np.array(site["value"])

    with precision.chosen(True):
        trace(look, ())
    checked = partial(_checked, model)
    return ForeignModel(
        start=start,
        log_density=lambda x: -util.potential_energy(checked, (), {}, x),
        without_jacobian=lambda x: util.log_density(checked, (), {}, _constrained(model, x))[0],
        constrain=partial(_constrained, model),
        unconstrain=partial(_start, model, start),
        sites=partial(_sites, model),
        free=list(start),
        dims=dims,
        coords={},
        data={"observed_data": observed},
        log_likelihood=partial(_log_likelihood, model, list(start), dims),
    )


def _feasible(model: Callable[[], Any], given: ModelPoint) -> dict[str, Any]:
    """Its sites, at the `given` values, and elsewhere at some that they allow."""
    from numpyro import handlers
    from numpyro.infer import init_to_feasible

    def value(site: dict[str, Any]) -> Any:
        feasible = init_to_feasible(site)
        if site["name"] not in given:
            return feasible
        return jnp.broadcast_to(jnp.asarray(given[site["name"]], float), jnp.shape(feasible))

    seeded = handlers.seed(model, jax.random.key(0))
    return handlers.trace(handlers.substitute(seeded, substitute_fn=value)).get_trace()


def _is_observation(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and site["is_observed"] and not _is_factor(site)


def _is_factor(site: dict[str, Any]) -> bool:
    return bool(site["infer"].get("is_auxiliary"))


def _start(model: Callable[[], Any], start: ModelPoint, given: ModelPoint) -> ModelPoint:
    from numpyro.infer.util import unconstrain_fn

    def point(_: jax.Array) -> list[jax.Array]:
        sites = _feasible(model, given)
        found = unconstrain_fn(model, (), {}, {name: sites[name]["value"] for name in start})
        return [found[name] for name in start]

    return dict(zip(start, _in_double(point), strict=True))


def _log_likelihood(
    model: Callable[[], Any], free: list[str], dims: dict[str, Any], result: Any
) -> Any:
    import xarray
    from numpyro.infer import log_likelihood

    draws = {name: result.posterior[storable(name)].values for name in free}

    def pointwise(_: jax.Array) -> list[jax.Array]:
        found = log_likelihood(model, draws, batch_ndims=2)
        return [found[name] for name in dims if name not in free]

    arrays = _in_double(pointwise)
    group = xarray.Dataset(coords={name: result.posterior[name] for name in ("chain", "draw")})
    for name, array in zip((name for name in dims if name not in free), arrays, strict=True):
        own = dims[name] + [None] * array.ndim
        axes = [storable(own[i] or f"{name}_dim_{i}") for i in range(array.ndim - 2)]
        group[storable(name)] = ("chain", "draw", *axes), array
    return group


def _in_double(function: Callable[[jax.Array], list[jax.Array]]) -> list[np.ndarray]:
    """Of a function that ignores its argument."""
    with precision.chosen(True):
        program, data = trace(function, ())
    with jax.enable_x64():
        return list(map(np.array, jax.jit(lambda *a: program.run(*a))(data, jnp.zeros(()))))


def _sites(model: Callable[[], Any], x: ModelPoint) -> dict[str, Site]:
    from numpyro.distributions import biject_to
    from numpyro.infer.util import compute_log_probs

    def read(x: ModelPoint) -> Any:
        return compute_log_probs(model, (), {}, _constrained(model, x))

    (densities, sites), found = read(x), {}
    for name, density in densities.items():
        law, value = sites[name]["fn"], sites[name]["value"]
        if _is_factor(sites[name]):
            found[name] = potential_site(partial(lambda name, x: read(x)[0][name], name), x)
            continue
        if name in x:
            density += jnp.sum(biject_to(law.support).log_abs_det_jacobian(x[name], value))
        density = jnp.where(_valid(law), density, -jnp.inf)
        found[name] = site_of(density, _laws(law, jnp.asarray(value)), name not in x, value)
    return found


def _laws(law: Any, value: jax.Array) -> list[Law]:
    match type(law).__name__:
        case "ExpandedDistribution" | "Independent":
            return _laws(law.base_dist, value)
        case "Normal":
            return [normal(value - law.loc, law.scale)]
        case "Laplace":
            return [laplace(value - law.loc, law.scale)]
        case "StudentT":
            return [student(value - law.loc, law.scale, law.df)]
        case "AsymmetricLaplace":
            return [asymmetric_laplace(value - law.loc, 1 / law.left_scale, 1 / law.right_scale)]
        case "AsymmetricLaplaceQuantile":
            return _laws(law._ald, value)
        case "BernoulliLogits":
            return [bernoulli(value, law.logits)]
        case "GaussianRandomWalk":
            return [normal(jnp.diff(value, prepend=0), jnp.expand_dims(law.scale, -1))]
    return []


def _constrained(model: Callable[[], Any], x: ModelPoint) -> ModelPoint:
    from numpyro.infer.util import constrain_fn

    return constrain_fn(model, (), {}, x, return_deterministic=True)


def _dims(site: dict[str, Any]) -> list[str | None]:
    """The axes of a site's value: those of `sample_shape`, of its batch, and of its event."""
    plates = {frame.dim: frame.name for frame in site["cond_indep_stack"]}
    event = site["fn"].event_dim
    return [plates.get(axis + event) for axis in range(-jnp.ndim(site["value"]), 0)]


def _checked(model: Callable[[], Any]) -> None:
    """The model, with no density where a distribution's parameter is invalid.

    NumPyro raises an error there, but not under `jit`, where it would clamp a probability of 2.
    """
    import numpyro

    with numpyro.handlers.trace() as sites:
        model()
    valid = [_valid(site["fn"]) for site in sites.values() if site["type"] == "sample"]
    numpyro.factor("cusps: valid parameters", jnp.where(jnp.array(valid).all(), 0, -jnp.inf))


def _valid(law: Any) -> Any:
    from numpyro.distributions import MaskedDistribution, constraints

    if isinstance(law, MaskedDistribution):  # What is masked may be anything.
        return True
    valid = _valid(law.base_dist) if hasattr(law, "base_dist") else True
    for name, constraint in law.arg_constraints.items() if law._validate_args else ():
        value = vars(law).get(name)
        if isinstance(value, jax.Array) and not constraints.is_dependent(constraint):
            valid &= jnp.all(constraint(value))
    return valid
