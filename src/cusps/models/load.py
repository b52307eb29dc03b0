"""`cusps.load`."""

import os
from pathlib import Path

from cusps.data.storage import read_fit
from cusps.models.fit import Fit
from cusps.models.image.fit import ImageFit
from cusps.models.quantile.fit import QuantileFit
from cusps.models.sparse.fit import HorseshoeFit, LassoFit
from cusps.models.trend.fit import TrendFit

_KINDS = {kind.model: kind for kind in (HorseshoeFit, ImageFit, LassoFit, QuantileFit, TrendFit)}


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `save` wrote. No code in the file is run, not even in its formula."""
    trace = read_fit(Path(path), _KINDS)
    return _KINDS[trace.attrs["model"]](trace)
