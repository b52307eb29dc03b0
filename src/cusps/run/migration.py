"""Bring a run's records from an earlier checkpoint up to the present, as they are read."""

import numpy as np

from cusps.chains.archive import Record
from cusps.posterior import Posterior
from cusps.run.fingerprint import Fingerprint
from cusps.run.plan import Plan
from cusps.terms.logistic import Logistic

_TEMPERED = (
    "the release that began this checkpoint tempered the Jacobian too, so its draws are of another "
    "law. Start again without it"
)


def migrate(records: dict[str, Record], fingerprint: Fingerprint) -> None:
    """A later release may have replaced some of them, and those are left alone."""
    about, posterior = records["about"][0], fingerprint.posterior
    if "data" not in about:  # It had only the first of the fingerprint's facts.
        about |= fingerprint.facts | about
        if posterior.inverse_temperature != 1 and (posterior.hyper or posterior.model):
            about["fault"] = _TEMPERED
    state = records.get("state", ({}, {}))
    state[0].setdefault("visited", [])
    if (higher := state[1].get("stream higher")) is not None:
        # Infinite jumps put no bound on the ESS.
        state[1].setdefault("stream jumps", np.full_like(higher[:, :1], np.inf))
        state[1].setdefault("stream last", np.zeros_like(higher[:, 0]))
    if "notes" in (result := records.get("result", ({}, {}))[0]):
        notes = dict(reversed(result["notes"]))
        fault, bias = (
            notes[kind].partition(": ")[2].rstrip(".") if kind in notes else None
            for kind in ("ConvergenceWarning", "BiasWarning")
        )
        # Its figures were not always those of its draws, which are therefore judged again.
        findings = {"attrs": result["attrs"], "fault": fault, "bias": bias}
        result |= {"findings": findings, "judged": False}


def name_sampler(records: dict[str, Record], posterior: Posterior, plan: Plan) -> None:
    """Plans once left it out. Proximal then took what has no value, and HMC the logistic loss."""
    default = plan.sampler if posterior.written.has_value else "Proximal"
    if default == "Gibbs" and posterior.having(Logistic):
        default = "HMC"
    records["about"][0]["plan"].setdefault("sampler", default)
