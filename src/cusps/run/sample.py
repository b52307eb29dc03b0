"""`cusps.sample`."""

import os
from typing import TYPE_CHECKING, Literal

from cusps.run.driver import drive
from cusps.run.options import Options, open_run
from cusps.terms.target import Target, as_target
from cusps.tuning.base import Sampler
from cusps.types import Coords, Dims, Point

if TYPE_CHECKING:
    import xarray


def sample(
    target: Target,
    sampler: Sampler | None = None,
    *,
    init: Point | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    chains: int | None = None,
    ess: float | None = None,
    inverse_temperature: float = 1.0,
    seed: int | None = None,
    progress: bool | None = None,
    max_seconds: float | None = None,
    keep: int | None = None,
    dims: Dims | None = None,
    coords: Coords | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: object = None,
    precision: Literal["double", "single"] = "double",
) -> "xarray.DataTree":
    """Draw from the density proportional to exp(-inverse_temperature * U).

    Args:
        target: U, as a sum of terms, `Potential`s and `LogDensity`s.
        sampler: left out, the best one for the target.
        init: a point to start around, which also gives x its shape. If the terms fix the shape,
            it may instead hold one start a chain along its first axis. A dict makes x a dict.
        draws: iterations kept a chain. Left out, the run goes on until it has converged.
        warmup: iterations discarded a chain. Left out, as many as tuning needs.
        chains: by default 16, and fewer for Gibbs and images. Every eight can use a core.
        ess: the bulk and tail effective sample size that every coordinate must reach for the run
            to count as converged, 1000 by default. R-hat must also be under 1.01.
        inverse_temperature: the factor beta on U.
        seed: the same seed gives the same draws, on any number of cores.
        progress: whether to show a bar; by default, on a terminal after two seconds.
        max_seconds: when the whole call ends, converged or not. By default that is after 600
            seconds, or never if `draws` is given.
        keep: hold at most this many evenly spaced draws a chain, and stream all of them into the
            result's `summary`. A run of open length does so by itself if x is very large.
        dims, coords: the names of each variable's dimensions, and the labels along each.
        checkpoint: a file. The same call again goes on from it, or extends it to more `draws`.
        executor: a `dask.distributed.Client` to spread the chains over. The draws are the same.
        precision: "single" is faster on most GPUs, and is marked approximate.

    Returns:
        A DataTree in ArviZ's schema with the draws in `posterior["x"]`. Its attributes include
        `sampler`, `accuracy` and `converged`. Ctrl-C returns the draws made so far.
    """
    given = dict(locals())
    target = as_target(given.pop("target"))
    options = Options(**given)
    with open_run(options, options.start_clock()) as run:
        result = drive(target, run)
    return result.warned(stacklevel=2)
