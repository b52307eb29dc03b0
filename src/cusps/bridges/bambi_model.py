"""`cusps.from_bambi`."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp

from cusps.bridges.foreign import Foreign, ForeignModel, ModelPoint
from cusps.bridges.pymc_model import following, translate


def from_bambi(model: Any) -> Foreign:
    """A target for `sample`, whose trace is as the model's own `fit` would give it."""
    if not model.built:
        model.build()
    return following(model.backend.model, partial(_translate, model))


def _translate(model: Any, inner: Any) -> ForeignModel:
    plain = translate(inner, hidden=model.family.likelihood.params)
    # Bambi keeps the axis of a factor's levels last.
    dims = {
        n: sorted(own, key=lambda d: str(d).endswith("__factor_dim"))
        for n, own in plain.dims.items()
    }
    centred = _centred(model)

    def constrain(x: ModelPoint) -> ModelPoint:
        found = plain.constrain(x)
        for intercept, (names, means) in centred.items():
            shape = jnp.shape(found[intercept])
            slopes = jnp.concatenate([found[name].reshape(-1, *shape) for name in names])
            found[intercept] -= jnp.tensordot(means, slopes, 1)
        return {
            name: own.transpose([*map(list(plain.dims[name]).index, dims[name])])
            if name in dims
            else own
            for name, own in found.items()
        }

    def log_likelihood(trace: Any) -> Any:
        return model.compute_log_likelihood(trace, inplace=False)["log_likelihood"].to_dataset()

    return replace(plain, constrain=constrain, dims=dims, log_likelihood=log_likelihood)


def _centred(model: Any) -> dict[str, tuple[list[str], Any]]:
    """Each intercept that is sampled at the predictors' means, with those terms and means."""
    from bambi.utils import get_aliased_name

    return {
        get_aliased_name(own.component.intercept_term): (
            [get_aliased_name(term) for term in own.component.common_terms.values()],
            own.design_matrix_without_intercept.mean(0),
        )
        for own in model.backend.distributional_components.values()
        if model.center_predictors and own.component.intercept_term and own.component.common_terms
    }
