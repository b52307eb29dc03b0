"""The verdict on a run, measured on what the run returns."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cusps.run.diagnostics import Verdict, diagnose, is_settling
from cusps.run.kept import KeptDraws
from cusps.run.options import Run
from cusps.run.plan import FIRST_LOOK
from cusps.run.variables import Variables

# Ranking a draw costs as much as making it. So past this size, a run of fixed length that is far
# longer than its ESS needs is judged on evenly spaced draws, which can only understate it.
_ALL_MEASURED = 2**20
_SPACED_DRAWS_AN_ESS, _LEAST_SPACED = 4, 256
_MOST_RANKED = 8192  # coordinates, of a run whose summary is to be streamed anyway
# Runs that are stacked all return one number of draws: enough to show their ESS and R-hat.
_STACKED_DRAWS, _STACKED_DRAWS_AN_ESS = 4096, 3


@dataclass(frozen=True)
class Judge:
    """`margin` multiplies the ESS wanted, for targets on which a short run is apt to flatter."""

    kept: KeptDraws
    variables: Variables
    run: Run
    margin: float = 1.0

    @property
    def wanted(self) -> float:
        return self.run.ess * self.margin

    @property
    def length(self) -> int | None:
        """How many evenly spaced draws a chain are returned, if not all."""
        if not self.run.use.stacked or self.run.options.draws:
            return None
        total = max(_STACKED_DRAWS, _STACKED_DRAWS_AN_ESS * self.run.ess)
        return max(math.ceil(total / self.kept.buffer.count), FIRST_LOOK)

    def __call__(self, *, final: bool) -> Verdict:
        """Unless it is `final`, a verdict that fails may rest on a few coordinates."""
        kept, wanted = self.kept, self.wanted
        x = kept.draws["position"]
        if self.run.use.summary and x.shape[2] > _MOST_RANKED and x.shape[1] >= 32:
            kept.start_stream()
        if kept.stream:
            returned = self.run.use.returned
            if mapped := bool(kept.shown and self.variables.mapped):
                returned = _varying(self.variables.judged(x, None))
            which = np.arange(x.shape[2]) if returned is None else np.flatnonzero(returned)
            verdict = kept.stream.verdict(kept.done, wanted, which)
            name = self.variables.name_of(which[verdict.coordinate], judged=mapped)
            return replace(verdict, name=name)
        if self.length and self.margin > 1:  # So few draws cannot show the margin.
            if not (verdict := self._on(x, wanted, final)).converged:
                return verdict
            wanted = self.run.ess
        return self._on(x[:, spaced(x.shape[1], self.length)], wanted, final)

    def at_the_end(self) -> Verdict:
        if not self.run.options.draws:
            return self(final=True)
        x, wanted = self.kept.draws["position"], self.wanted
        enough = max(_LEAST_SPACED, _SPACED_DRAWS_AN_ESS * wanted / len(x))
        stride = int(x.shape[1] // enough) if x.size > _ALL_MEASURED and not self.kept.stream else 1
        while stride > 1:
            if (verdict := self._on(x[:, ::stride], wanted, False)).converged:
                return verdict
            stride //= 4
        return self(final=True)

    def _on(self, x: np.ndarray, wanted: float, final: bool) -> Verdict:
        use = self.run.use
        shown = self.variables.judged(x, use.view)
        which = np.arange(shown.shape[2])
        if use.returned is not None:
            which = np.flatnonzero(use.returned)
            x = shown = shown[..., which]
        elif self.variables.mapped or use.view:
            which = which[_varying(shown)]
            shown = shown[..., which]
        verdict = diagnose(shown, wanted, self.run.clock, final)
        name = self.variables.name_of(which[verdict.coordinate], judged=True)
        return replace(verdict, name=name, settling=is_settling(x))


def _varying(shown: np.ndarray) -> np.ndarray:
    """An equality or a model may fix some numbers. If all are fixed, the chains are stuck."""
    varies = np.ptp(shown, (0, 1)) > 1e-14 * np.abs(shown[0, 0])
    return varies | ~varies.any()


def spaced(count: int, length: int | None) -> slice | np.ndarray:
    """Picks `length` evenly spaced draws out of `count`, or all if there are no more."""
    return np.arange(length) * count // length if length and length < count else slice(None)
