"""From the positions of chains to the variables that the user named."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from cusps.files import replacing
from cusps.targets.named import Named
from cusps.tuning.problem import Problem

if TYPE_CHECKING:
    import xarray


class Variables:
    def __init__(self, problem: Problem, dims: Any = None, coords: Any = None) -> None:
        self._problem, model = problem, problem.model or {"dims": {}, "coords": {}}
        self._size = problem.size - len(problem.unknowns)
        self._dims, self._coords = model["dims"] | (dims or {}), model["coords"] | (coords or {})
        self.mapped, shape = bool(problem.plane or problem.model), problem.shape
        self._shapes = shape.shapes if isinstance(shape, Named) else {"x": shape}
        if clash := self._shapes.keys() & set(problem.unknowns):
            raise ValueError(f"{clash.pop()!r} names both a parameter and an unknown weight")
        if dims or coords:  # Try them now, and not after the run.
            point = np.zeros(problem.size) if problem.init is None else problem.init[0]
            trial = self.posterior(point[None, None])
            stray = ({*(dims or {})} - {*trial.data_vars}) | ({*(coords or {})} - {*trial.dims})
            if stray:
                raise ValueError(f"dims or coords has {stray.pop()!r}, which the result has not")

    def name_of(self, coordinate: int) -> str:
        problem = self._problem
        if coordinate >= self._size:
            return problem.unknowns[coordinate - self._size]
        coordinate = problem.plane.free[coordinate] if problem.plane else coordinate
        for name, shape in self._shapes.items():  # noqa: B007
            if coordinate < math.prod(shape):
                break
            coordinate -= math.prod(shape)
        index = ", ".join(map(str, np.unravel_index(coordinate, shape)))
        return f"{name}[{index}]" if index else name

    def posterior(self, position: np.ndarray) -> "xarray.Dataset":
        arrays = self.of_x(position)
        if self._problem.model:
            arrays = _constrained(self._problem.model["constrain"], arrays)
        logs = np.moveaxis(position[..., self._size :], -1, 0)
        arrays |= dict(zip(self._problem.unknowns, np.exp(logs), strict=False))
        chains, draws = position.shape[:2]
        return self.dataset(arrays, {"chain": np.arange(chains), "draw": np.arange(draws)})

    def of_x(self, position: np.ndarray) -> dict[str, np.ndarray]:
        plane, shape, x = self._problem.plane, self._problem.shape, position[..., : self._size]
        x = plane.expand(x) if plane else x
        return (
            shape.split(x) if isinstance(shape, Named) else {"x": x.reshape(x.shape[:-1] + shape)}
        )

    def dataset(self, arrays: dict[str, Any], leading: dict[str, Any]) -> "xarray.Dataset":
        import xarray

        variables, coords = {}, dict(leading)
        for name, array in arrays.items():
            shape = array.shape[len(leading) :]
            given = self._dims.get(name, [None] * len(shape))
            given = [given] if isinstance(given, str) else given
            if len(given) != len(shape):
                raise ValueError(f"{name} has shape {shape}, which does not fit the dims {given}")
            dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(given)]
            for dim, length in zip(dims, shape, strict=True):
                coords[dim] = np.asarray(self._coords.get(dim, np.arange(length)))
            variables[name] = (*leading, *dims), array
        return xarray.Dataset(variables, coords)

    def on_disk(
        self, path: Path, pieces: Iterable[tuple[int, int, np.ndarray]], like: Any, draws: int
    ) -> "xarray.Dataset":
        """Write pieces of (first chain, first draw, positions) as netCDF, and open that lazily."""
        import h5netcdf
        import xarray

        with replacing(path) as partial:
            frame = like.drop_vars([*like.data_vars, "draw"]).assign_coords(draw=np.arange(draws))
            frame.to_netcdf(partial, engine="h5netcdf")
            with h5netcdf.File(partial, "a") as file:
                for name, array in like.data_vars.items():
                    file.create_variable(name, array.dims, float)
                for chain, draw, x in pieces:
                    place = slice(chain, chain + len(x)), slice(draw, draw + x.shape[1])
                    for name, array in self.posterior(x).data_vars.items():
                        file[name][place] = array.values
        # Under its own lock, xarray would reuse an open handle of the file that was just replaced.
        return xarray.open_dataset(path, engine="h5netcdf", cache=False, lock=False)


def _constrained(constrain: Any, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A model's own variables, in blocks of one length so that they compile once."""
    leading = next(iter(arrays.values())).shape[:2]
    count, length = math.prod(leading), 4096
    flat = {name: a.reshape(count, *a.shape[2:]) for name, a in arrays.items()}
    results: dict[str, np.ndarray] = {}
    for start in range(0, count, length):
        rows = np.arange(start, start + length).clip(max=count - 1)
        with jax.enable_x64():
            found = constrain({name: array[rows] for name, array in flat.items()})
        for name, block in found.items():
            if name not in results:
                results[name] = np.empty((count, *block.shape[1:]), block.dtype)
            results[name][start : start + length] = np.asarray(block)[: count - start]
    return {name: array.reshape(leading + array.shape[1:]) for name, array in results.items()}
