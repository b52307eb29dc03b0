"""The verdict on a run, measured on what the run returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cusps.chains.workers import Workers
from cusps.run.diagnostics import Verdict, diagnose, is_settling
from cusps.run.kept import Kept
from cusps.run.variables import Variables

# Ranking a draw costs as much as making it. So past this size, a run of fixed length that is far
# longer than its ESS needs is judged on evenly spaced draws, which can only understate it.
_ALL_MEASURED = 2**20
_SPACED_DRAWS_AN_ESS, _LEAST_SPACED = 4, 256


@dataclass
class Judge:
    """`margin` multiplies the `ess` wanted, for targets on which a short run is apt to flatter.

    A model may return only `length` evenly spaced draws, only the `returned` coordinates, or x
    as its `view` maps it.
    """

    kept: Kept
    variables: Variables
    workers: Workers
    ess: float
    margin: float = 1.0
    length: int | None = None
    returned: np.ndarray | None = None
    view: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, *, final: bool) -> Verdict:
        """Unless it is `final`, a verdict that fails may rest on a few coordinates."""
        kept, wanted = self.kept, self.ess * self.margin
        x = kept.draws["position"]
        if kept.stream:
            which = (
                np.arange(x.shape[2]) if self.returned is None else np.flatnonzero(self.returned)
            )
            verdict = kept.stream.verdict(kept.done, wanted, self.workers, which)
            return replace(verdict, name=self.variables.name_of(which[verdict.coordinate]))
        if self.length and self.margin > 1:  # So few draws cannot show the margin.
            if not (verdict := self._on(x, wanted, final)).converged:
                return verdict
            wanted = self.ess
        return self._on(x[:, spaced(x.shape[1], self.length)], wanted, final)

    def of_fixed_length(self) -> Verdict:
        x, wanted = self.kept.draws["position"], self.ess * self.margin
        enough = max(_LEAST_SPACED, _SPACED_DRAWS_AN_ESS * wanted / len(x))
        stride = int(x.shape[1] // enough) if x.size > _ALL_MEASURED and not self.kept.stream else 1
        while stride > 1:
            if (verdict := self._on(x[:, ::stride], wanted, False)).converged:
                return verdict
            stride //= 4
        return self(final=True)

    def _on(self, x: np.ndarray, wanted: float, final: bool) -> Verdict:
        shown = self.variables.judged(x, self.view)
        which = np.arange(shown.shape[2])
        if self.returned is not None:
            which = np.flatnonzero(self.returned)
            x = shown = shown[..., which]
        elif self.variables.mapped or self.view:  # An equality or a model may fix some numbers.
            varies = np.ptp(shown, (0, 1)) > 1e-14 * np.abs(shown[0, 0])
            which = which[varies | ~varies.any()]
            shown = shown[..., which]
        verdict = diagnose(shown, wanted, self.workers, final)
        name = self.variables.name_of(which[verdict.coordinate], judged=True)
        return replace(verdict, name=name, settling=is_settling(x))


def spaced(count: int, length: int | None) -> slice | np.ndarray:
    """Picks `length` evenly spaced draws out of `count`, or all if there are no more."""
    return np.arange(length) * count // length if length and length < count else slice(None)
