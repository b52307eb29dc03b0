"""The list of samplers, and the choice among them."""

from dataclasses import replace

from cusps.backend import accelerated, device_count, reads_programs
from cusps.bridges.recovery import recover
from cusps.bridges.reliance import Reliance
from cusps.bridges.shrinkage import recover_horseshoe
from cusps.geometry.shortcuts import compressed
from cusps.posterior import Posterior, as_terms
from cusps.terms.capabilities import Smoothable
from cusps.terms.logistic import Logistic
from cusps.terms.term import Term
from cusps.tuning.base import Sampler
from cusps.tuning.gibbs import Gibbs
from cusps.tuning.gradient_hmc import GradientHMC
from cusps.tuning.hmc import HMC, MALA
from cusps.tuning.horseshoe import HorseshoeGibbs
from cusps.tuning.moreau import MYULA, SKROCK
from cusps.tuning.proximal import Proximal
from cusps.tuning.spectral import SpectralHMC
from cusps.tuning.ula import ULA

SAMPLERS = GradientHMC, SpectralHMC, Gibbs, HMC, MALA, MYULA, Proximal, SKROCK, ULA
_DEFAULTS = HorseshoeGibbs, *SAMPLERS  # The default is the first that suits the posterior.
_GPU_NUMBERS, _MOST_GPU_CHAINS = 2**23, 256  # Either fills a device.
_LEAST_CENTRED = 200  # rows; with fewer, a non-centred form is as good as Gaussian


def choose(sampler: Sampler | None, posterior: Posterior) -> Sampler:
    """The one given, or else the default. It is an error if the posterior lacks what that needs."""
    if sampler is None:
        sampler = next(kind() for kind in _DEFAULTS if kind().suits(posterior))
    if not isinstance(sampler, Sampler):
        known = ", ".join(f"cusps.{kind.__name__}()" for kind in SAMPLERS)
        raise TypeError(f"sampler must be one of {known}, not {sampler!r:.60}")
    if unmet := sampler.unmet(posterior):
        raise TypeError(f"{type(sampler).__name__} {unmet}")
    return sampler


def best_form(posterior: Posterior) -> Posterior:
    """Another library's model as terms, where they can be recovered and are the faster.

    The effects of a hierarchy form a funnel with their scale, which Gibbs does not feel. If it
    cannot be used, they stay as the user wrote them.
    """
    model = posterior.model
    if not (model and posterior.inverse_temperature == 1 and reads_programs()):
        return posterior
    reliance = Reliance.of(model.sites, model.start)
    if found := recover_horseshoe(model, reliance):
        return as_terms(posterior, found)
    if not (found := recover(model, reliance)):
        return posterior
    terms = as_terms(posterior, found)
    if terms.lacking(Smoothable):  # No Gaussian fit will then shorten its quadratic terms.
        terms = replace(terms, parts=[compressed(part) for part in terms.parts])
    if not found.change.centring.any():
        return terms
    rows = sum(part.offset.size for part in found.parts if isinstance(part, Term))
    quick = rows >= _LEAST_CENTRED and not terms.having(Logistic)  # whose latents are dear
    return terms if quick and Gibbs().suits(terms) else posterior


def named(name: str) -> Sampler:
    return next(kind() for kind in _DEFAULTS if kind.__name__ == name)


def default_chains(sampler: Sampler, posterior: Posterior) -> int:
    if posterior.own_starts is not None:
        return len(posterior.own_starts)
    if not accelerated():
        return sampler.default_chains(posterior)
    numbers = max([posterior.size, *(term.offset.size for term in posterior.having(Term))])
    fitting = 1 << max((_GPU_NUMBERS // numbers).bit_length() - 1, 1)
    return device_count() * min(fitting, _MOST_GPU_CHAINS)
