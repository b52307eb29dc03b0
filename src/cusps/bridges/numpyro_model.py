"""`cusps.from_numpyro`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cusps import precision
from cusps.bridges.foreign import Foreign, ForeignModel, ModelPoint, require_continuous
from cusps.tracing import trace


def from_numpyro(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Foreign:
    """A target for `sample` from `model(*args, **kwargs)`. Plates name the dimensions."""
    return Foreign(partial(_translate, partial(model, *args, **kwargs)))


def _translate(model: Callable[[], Any]) -> ForeignModel:
    from numpyro import handlers
    from numpyro.infer import init_to_feasible, util

    start, dims = {}, {}

    def look(_: jax.Array) -> None:
        seeded = handlers.seed(model, jax.random.key(0))
        sites = handlers.trace(handlers.substitute(seeded, substitute_fn=init_to_feasible))
        sites = sites.get_trace()
        free = {n: s for n, s in sites.items() if s["type"] == "sample" and not s["is_observed"]}
        require_continuous(list(free), [n for n, s in free.items() if s["fn"].support.is_discrete])
        for name, site in sites.items():
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise ValueError(f"the plate {name!r} subsamples, so the density is not fixed")
        point = util.unconstrain_fn(model, (), {}, {n: s["value"] for n, s in free.items()})
        start.update({name: np.zeros(jnp.shape(point[name])) for name in free})
        dims.update({name: _dims(site) for name, site in free.items()})

    with precision.chosen(True):
        trace(look, ())
    checked = partial(_checked, model)
    return ForeignModel(
        start=start,
        log_density=lambda x: -util.potential_energy(checked, (), {}, x),
        without_jacobian=lambda x: util.log_density(checked, (), {}, _constrained(model, x))[0],
        constrain=partial(_constrained, model),
        free=list(start),
        dims=dims,
        coords={},
    )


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
