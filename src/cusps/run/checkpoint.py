"""One call of `sample` in a checkpoint file. docs/long-runs.md lists its records."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from cusps.chains.archive import Archive, Record
from cusps.chains.buffer import DrawBuffer, Draws
from cusps.chains.chains import Chains
from cusps.chains.journal import Journal, same_marks
from cusps.errors import OtherRunError
from cusps.posterior import Posterior
from cusps.run.fingerprint import Fingerprint
from cusps.run.kept import KeptDraws
from cusps.run.migration import migrate, name_sampler
from cusps.run.options import Options, Run
from cusps.run.plan import Plan
from cusps.run.streamed import RunningSummary
from cusps.tuning.base import Findings
from cusps.types import Json

_MOST_PENDING_BYTES = 2**28  # of draws on their way to disk


class Checkpoint:
    """The `plan` is taken from the first call. A `fault` spoils whatever is drawn from here."""

    def __init__(self, archive: Archive, run: Run, posterior: Posterior, plan: Plan) -> None:
        self.archive, self.name = archive, run.name
        self._fingerprint, self._spilled = (
            Fingerprint(posterior),
            list[tuple[int, int, np.ndarray]](),
        )
        self._settings = _settings(run.options) | self._fingerprint.settings
        self._settings |= {"the regions": run.use.derived.mark} if run.use.derived else {}
        self._saved = 0  # iterations
        names = "about", "state", "result"
        records = {name: found for name in names if (found := archive.get(f"{run.name}/{name}"))}
        if records and archive.version == 1:
            migrate(records, self._fingerprint)
        if records:
            name_sampler(records, posterior, plan)
        about, self._result = (records.get(name, ({}, {}))[0] for name in ("about", "result"))
        self.state, self._described = records.get("state"), bool(about)
        self.plan, self.fault = Plan(**about["plan"]) if about else plan, about.get("fault")
        if about:
            stored = about["settings"]
            changed = [f"{k} was {stored[k]}" for k in stored if stored[k] != self._settings.get(k)]
            if changed or not self._fingerprint.matches(about, self.state):
                raise OtherRunError(
                    f"the checkpoint {archive.path} is of another run: "
                    f"{', '.join(changed) or 'the data, the model or the start has changed'}. It "
                    "was left as it is; use another path, or delete it to start again"
                )
        elif plan.spill and self.draws_path.exists():
            raise FileExistsError(f"the draws would replace {self.draws_path}; move it first")

    @property
    def draws_path(self) -> Path:
        """Where draws go that do not fit in memory."""
        return self.archive.path.with_name(f"{self.archive.path.name}.nc")

    @property
    def state_saved(self) -> bool:
        return bool(self._saved)

    @property
    def due(self) -> bool:
        pending = sum(x.nbytes for *_, x in self._spilled)
        return self.archive.due or pending > _MOST_PENDING_BYTES

    def journal(self, phase: str) -> Journal:
        return Journal(self.archive, f"{self.name}/{phase}/", self._write)

    def result(self, run: Run) -> tuple[Findings, bool] | None:
        """Of a finished run that was asked for the same; and whether they include the verdict."""
        if self._result.get("request") != [run.options.draws, run.ess]:
            return None
        return Findings(**self._result["findings"]), self._result["judged"]

    def finish(self, run: Run, findings: Findings) -> None:
        facts = {"request": [run.options.draws, run.ess], "findings": asdict(findings)}
        self._write({f"{self.name}/result": (facts | {"judged": True}, {})})

    def spill(self, chains: slice, before: int, piece: Draws) -> None:
        if self.plan.spill:
            self._spilled.append((chains.start, before, piece["position"]))

    def spilled(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Every draw, as (first chain, first iteration, x) in pieces."""
        for facts, arrays in self.archive.each(f"{self.name}/spill/"):
            for i, (chain, iteration) in enumerate(facts["places"]):
                yield chain, iteration, arrays[str(i)]

    def save(self, chains: Chains, kept: KeptDraws, goal: int) -> None:
        """Add the new draws, and replace the state. Call `wait` before changing any draw."""
        if not (chains.in_step and self.archive.wanted):
            return
        start, end = max(self._saved - kept.dropped, 0) // kept.thin, kept.dropped + kept.done
        facts = {"dropped": kept.dropped, "done": kept.done, "thin": kept.thin, "goal": goal}
        arrays = chains.save() | {"x": chains.frame.to_x(chains.position)}
        arrays |= {f"stream {k}": a for k, a in (kept.stream.arrays if kept.stream else {}).items()}
        marks = {"marks": chains.marks(), "visited": self._fingerprint.at(arrays["x"])}
        records: dict[str, Record] = {"state": (facts | marks, arrays)}
        if start < len(kept):
            place = {"first": kept.dropped + (start + 1) * kept.thin, "thin": kept.thin}
            records[f"draws/{end:015}"] = place, kept.buffer.read(slice(start, len(kept)))
        if self._spilled:
            pieces = {str(i): x for i, (*_, x) in enumerate(self._spilled)}
            records[f"spill/{end:015}"] = {"places": [p[:2] for p in self._spilled]}, pieces
        named = {f"{self.name}/{name}": record for name, record in records.items()}
        # A stream changes with every draw, so it cannot be written beside the chains.
        if self._write(named, drop=[f"{self.name}/result"], wait=bool(kept.most)):
            self._saved, self._spilled = end, []

    def wait(self) -> None:
        self.archive.wait()

    def load_draws(self, kept: KeptDraws) -> int:
        """Fill `kept` from the file, and return the goal that the run had."""
        if not self.state:
            return 0
        facts, arrays = self.state
        kept.dropped, kept.done, kept.thin = facts["dropped"], facts["done"], facts["thin"]
        kept.buffer, self._saved = (
            DrawBuffer(kept.buffer.count, len(kept)),
            kept.dropped + kept.done,
        )
        for place, piece in self.archive.each(f"{self.name}/draws/"):
            numbers = place["first"] + place["thin"] * np.arange(piece["position"].shape[1])
            index, rest = np.divmod(numbers - kept.dropped, kept.thin)
            if (wanted := (index > 0) & (rest == 0)).any():
                rows = {name: array[:, wanted] for name, array in piece.items()}
                kept.buffer.put(slice(None), index[wanted][0] - 1, rows)
        stream = {k.removeprefix("stream "): a for k, a in arrays.items() if "stream " in k}
        kept.stream = RunningSummary(stream) if stream else None
        return facts["goal"]

    def load_chains(self, chains: Chains) -> None:
        """If tuning came out otherwise, as on another machine, go on from the same x."""
        if not self.state:
            return
        facts, arrays = self.state
        if same_marks(facts["marks"], chains.marks()):
            chains.load(arrays)
            return
        chains.rekey(self._saved)
        chains.restart(chains.frame.to_z(arrays["x"]))

    def _write(
        self, records: dict[str, Record], drop: Sequence[str] = (), wait: bool = True
    ) -> bool:
        if not self.archive.wanted:
            return False
        if not self._described:
            about = {
                "settings": self._settings,
                "plan": asdict(self.plan),
            } | self._fingerprint.facts
            records = records | {f"{self.name}/about": (about, {})}
        (self.archive.put if wait else self.archive.begin_put)(records, drop)
        self._described = True
        return True


def begun_whole(run: Run) -> bool:
    """Whether the checkpoint holds a run in which no terms were recovered from a model."""
    about = run.archive and run.archive.get(f"{run.name}/about")
    return bool(about and not about[0]["plan"].get("as_terms"))


def _settings(options: Options) -> dict[str, Json]:
    """Those that must be the same in every call."""
    sampler, names = options.sampler, ("warmup", "chains", "keep", "precision")
    settings = {name: getattr(options, name) for name in names}
    return (
        settings
        | {"sampler": sampler and type(sampler).__name__}
        | (vars(sampler) if sampler else {})
    )
