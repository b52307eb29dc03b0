"""What samplers may need. Each gives the words that follow the sampler's name if it is not met."""

from collections.abc import Callable

from cusps.posterior import Posterior
from cusps.terms.target import Part

Need = Callable[[Posterior], str | None]


def potential_value(posterior: Posterior) -> str | None:
    if posterior.written.has_value:
        return None
    return (
        "needs the potential's value, but the target has only a gradient. Leave the sampler out, "
        "or use cusps.Proximal()"
    )


def no_constraints(posterior: Posterior) -> str | None:
    if not (posterior.plane or posterior.region):
        return None
    return "cannot honour a Constraint. HMC can, given the potential's value; it is the default"


def only_bounds(posterior: Posterior) -> str | None:
    others = posterior.plane or (posterior.region and not posterior.region.is_box)
    return "needs constraints that are plain bounds. Use cusps.HMC()" if others else None


def known_weights(posterior: Posterior) -> str | None:
    return "needs every weight to be known" if posterior.hyper else None


def every_part(capability: type[Part], words: str) -> Need:
    def need(posterior: Posterior) -> str | None:
        if not (others := posterior.lacking(capability)):
            return None
        advice = "Leave the sampler out, or use cusps.HMC()"
        return f"needs every part to be {words}, and {others[0].name} is not. {advice}"

    return need
