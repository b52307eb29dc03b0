"""Bayesian sampling when the potential has kinks or only its gradient is known."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cusps import operators, terms
    from cusps.accuracy.guarantee import guarantee
    from cusps.errors import (
        BiasWarning,
        ConvergenceWarning,
        CuspsWarning,
        DataWarning,
        DivergenceError,
    )
    from cusps.models.lasso import lasso
    from cusps.models.quantile import quantile_regression
    from cusps.models.restore import restore
    from cusps.models.storage import load
    from cusps.models.trend import trend_filter
    from cusps.run.kernel import kernel
    from cusps.run.restricted import restricted_gaussian
    from cusps.run.sample import sample
    from cusps.run.study import convergence_study
    from cusps.samplers.gibbs import Gibbs
    from cusps.samplers.hmc import HMC, MALA, SpectralHMC
    from cusps.samplers.moreau import MYULA, SKROCK
    from cusps.samplers.proximal import Proximal
    from cusps.samplers.ula import ULA
    from cusps.targets.foreign import from_numpyro, from_pymc
    from cusps.targets.function import LogDensity, Potential
    from cusps.targets.unknown import unknown

__all__ = [
    "HMC",
    "MALA",
    "MYULA",
    "SKROCK",
    "ULA",
    "BiasWarning",
    "ConvergenceWarning",
    "CuspsWarning",
    "DataWarning",
    "DivergenceError",
    "Gibbs",
    "LogDensity",
    "Potential",
    "Proximal",
    "SpectralHMC",
    "convergence_study",
    "from_numpyro",
    "from_pymc",
    "guarantee",
    "kernel",
    "lasso",
    "load",
    "operators",
    "quantile_regression",
    "restore",
    "restricted_gaussian",
    "sample",
    "terms",
    "trend_filter",
    "unknown",
]

# Names load on first use, because importing JAX takes about a second.
_HOMES = {
    "run.restricted": ("restricted_gaussian",),
    "samplers.proximal": ("Proximal",),
    "accuracy.guarantee": ("guarantee",),
    "run.study": ("convergence_study",),
    "models.lasso": ("lasso",),
    "models.quantile": ("quantile_regression",),
    "models.storage": ("load",),
    "models.trend": ("trend_filter",),
    "samplers.gibbs": ("Gibbs",),
    "targets.unknown": ("unknown",),
    "errors": (
        "DataWarning",
        "BiasWarning",
        "ConvergenceWarning",
        "CuspsWarning",
        "DivergenceError",
    ),
    "run.sample": ("sample",),
    "samplers.hmc": ("HMC", "MALA", "SpectralHMC"),
    "samplers.moreau": ("MYULA", "SKROCK"),
    "models.restore": ("restore",),
    "run.kernel": ("kernel",),
    "targets.foreign": ("from_numpyro", "from_pymc"),
    "samplers.ula": ("ULA",),
    "targets.function": ("LogDensity", "Potential"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"cusps.{module}"), name)
    if name in __all__:
        return import_module(f"cusps.{name}")
    raise AttributeError(f"module 'cusps' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
