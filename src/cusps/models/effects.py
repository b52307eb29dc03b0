"""A design's group effects and smooths in a target. In x they follow its ordinary columns."""

from itertools import pairwise

import numpy as np
import scipy
import xarray as xr

from cusps import terms
from cusps.data.design import Design
from cusps.data.effects import Effect
from cusps.models.fit import ModelDraws, variable_of
from cusps.models.runs import drawn
from cusps.terms.target import Target
from cusps.terms.unknown import Weight, unknown
from cusps.types import Coords, Entries


def unknown_scale(name: str) -> Weight:
    """Of density exp(-2 sqrt(scale)): it allows zero, is typically 1, and has a long tail."""
    return unknown(name, shape=2, rate=2) ** 2


class Effects:
    """`matrix` is `X` with the effects' columns after it, and `spans` says which are whose."""

    def __init__(self, design: Design, X: np.ndarray) -> None:
        self.each: list[Effect] = design.effects
        blocks = [Z @ e.basis for Z, e in zip(design.fitted.effects, self.each, strict=True)]
        ends = np.cumsum([X.shape[1], *(block.shape[1] for block in blocks)])
        self.ordinary, self.size = X.shape[1], int(ends[-1])
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        self._scales = [unknown_scale(f"scale_{number}") for number in range(len(blocks))]
        self.matrix: Entries = X
        if blocks:
            self.matrix = scipy.sparse.hstack([scipy.sparse.csr_array(X), *blocks], "csr")
        if blocks and all(effect.is_smooth for effect in self.each):
            self.matrix = self.matrix.toarray()

    def __len__(self) -> int:
        return len(self.each)

    def padded(self, values: np.ndarray) -> np.ndarray:
        """One number an ordinary column, and zero for the others."""
        return np.pad(values, (0, self.size - self.ordinary))

    def with_priors(self, target: Target) -> Target:
        for scale, span in zip(self._scales, self.spans, strict=True):
            own = np.zeros(self.size)
            own[span] = 1
            target += terms.Quadratic(weight=own * scale**-2)
        return target

    def scales(self, trace: xr.DataTree) -> np.ndarray:
        """(chain, draw, effect), from a run of such a target."""
        return np.dstack([drawn(scale, trace) for scale in self._scales])

    def variables(self, x: np.ndarray, scales: np.ndarray, *axes: str) -> ModelDraws:
        """Both are in the response's units, and have these `axes` before their last."""
        found: ModelDraws = {"scales": ((*axes, "effect"), scales * [e.unit for e in self.each])}
        for effect, span in zip(self.each, self.spans, strict=True):
            own = x[..., span].reshape(-1, effect.basis.shape[1]) @ effect.basis.T
            name = variable_of(effect)
            found[name] = (*axes, f"level of {name}"), own.reshape(*x.shape[:-1], -1)
        return found

    @property
    def coords(self) -> Coords:
        levels = {f"level of {variable_of(effect)}": effect.labels for effect in self.each}
        return levels and {"effect": [effect.name for effect in self.each], **levels}
