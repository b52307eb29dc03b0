"""From the positions of chains to the variables that the user named."""

import io
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from cusps import precision
from cusps.bridges.foreign import ForeignModel, storable
from cusps.chains.compiler import OnDevices, compiled
from cusps.files import replacing
from cusps.operators.named import NamedShape
from cusps.posterior import Posterior
from cusps.tracing import TracedFunction, trace
from cusps.types import Array, Coords, Dims, Shape

if TYPE_CHECKING:
    import xarray

_BLOCK_DRAWS, _BLOCK_NUMBERS = 4096, 2**22  # at most, in one call of a model's own map


class Variables:
    """`numbers` is how many a draw takes, as a position and in the result."""

    def __init__(self, posterior: Posterior, dims: Dims | None, coords: Coords | None) -> None:
        self._posterior, model, shape = posterior, posterior.model, posterior.shape
        self._size, self.mapped = posterior.x_size, bool(posterior.plane or model)
        self.recognised = model.recognised if model else ()
        self._own_dims, self._own_coords = dict(dims or {}), dict(coords or {})
        self._dims = dict(model.dims if model else {}) | self._own_dims
        self._coords = dict(model.coords if model else {}) | self._own_coords
        self._shapes = shape.shapes if isinstance(shape, NamedShape) else {"x": shape}
        self._judged, more = self._shapes, math.prod(shape) * bool(posterior.plane)
        self._constrained = _Constrained(model) if model else None
        if model and self._constrained:
            self._judged = {name: self._constrained.shapes[name] for name in model.free}
            more = self._constrained.numbers
        self.numbers = posterior.size + more
        if clash := self._shapes.keys() & set(posterior.hyper.names):
            raise ValueError(f"{clash.pop()!r} names both a parameter and an unknown weight")

    def rehearse(self, on_disk: bool) -> None:
        """Make a result now, so that what cannot be one is refused before the run."""
        import xarray

        posterior = self._posterior
        point = np.zeros(posterior.size) if posterior.starts is None else posterior.starts[0]
        trial = self.posterior(point[None, None])
        stray = {*map(storable, self._own_dims)} - {*trial.data_vars}
        if stray := stray | ({*map(storable, self._own_coords)} - {*trial.dims}):
            raise ValueError(f"dims or coords has {stray.pop()!r}, which the result has not")
        xarray.DataTree.from_dict({"posterior": trial, **self.data()})
        if on_disk:
            _without_levels(trial).to_netcdf(io.BytesIO(), engine="h5netcdf")

    def name_of(self, coordinate: int, judged: bool = False) -> str:
        """Of a coordinate of the position, or of what `judged` makes of it."""
        shapes, plane = self._judged if judged else self._shapes, self._posterior.plane
        if plane and not judged:
            beyond = math.prod(self._posterior.shape) + np.arange(len(self._posterior.hyper.names))
            coordinate = np.append(plane.free, beyond)[coordinate]
        shapes = shapes | dict.fromkeys(self._posterior.hyper.names, ())
        for name, shape in shapes.items():  # noqa: B007
            if coordinate < math.prod(shape):
                break
            coordinate -= math.prod(shape)
        index = ", ".join(map(str, np.unravel_index(coordinate, shape)))
        return f"{name}[{index}]" if index else name

    def judged(
        self, position: np.ndarray, view: Callable[[np.ndarray], np.ndarray] | None
    ) -> np.ndarray:
        """The sampled variables as they will be returned, side by side in the last axis."""
        if not (self.mapped or view or position.shape[2] > self._size):
            return position
        arrays = self._arrays(position, list(self._judged))
        if view:
            arrays["x"] = view(arrays["x"])
        return np.dstack([a.reshape(*position.shape[:2], -1) for a in arrays.values()])

    def posterior(self, position: np.ndarray) -> xarray.Dataset:
        chains, draws = position.shape[:2]
        leading = {"chain": np.arange(chains), "draw": np.arange(draws)}
        return self.dataset(self._arrays(position), leading)

    def _arrays(self, position: np.ndarray, names: Sequence[str] = ()) -> dict[str, np.ndarray]:
        if self._constrained:
            return self._constrained(position, names)
        logs = np.moveaxis(position[..., self._size :], -1, 0)
        return self.of_x(position) | dict(
            zip(self._posterior.hyper.names, np.exp(logs), strict=False)
        )

    def statistics(self, stats: dict[str, np.ndarray], draws: xarray.Dataset) -> xarray.Dataset:
        """A model's are those that its own library would give, where the sampler has them."""
        leading = {name: draws[name].values for name in ("chain", "draw")}
        if model := self._posterior.model:
            shifts = {"lp": model.constant, "energy": -model.constant}
            stats = stats | {name: stats[name] + shifts[name] for name in shifts if name in stats}
            stats.setdefault("diverging", np.zeros([*map(len, leading.values())], bool))
        return self.dataset(stats, leading)

    def data(self) -> dict[str, xarray.Dataset]:
        groups = self._posterior.model.data if self._posterior.model else {}
        arrays = {
            group: {n: np.asarray(a) for n, a in own.items()} for group, own in groups.items()
        }
        return {group: self.dataset(own, {}) for group, own in arrays.items() if own}

    def summary(self, table: np.ndarray, rows: Coords) -> xarray.Dataset:
        """`table` has the columns of `judged` if the position is mapped, or else its own."""
        if not self.mapped:
            return self.dataset(self.of_x(table), rows)
        named = NamedShape.like({name: np.empty(shape) for name, shape in self._judged.items()})
        return self.dataset(named.split(table), rows)

    def of_x(self, position: np.ndarray) -> dict[str, np.ndarray]:
        plane, shape, x = self._posterior.plane, self._posterior.shape, position[..., : self._size]
        x = plane.expand(x) if plane else x
        return (
            shape.split(x)
            if isinstance(shape, NamedShape)
            else {"x": x.reshape(x.shape[:-1] + shape)}
        )

    def dataset(self, arrays: dict[str, np.ndarray], leading: Coords) -> xarray.Dataset:
        import xarray

        variables, coords = {}, xarray.Coordinates(leading)
        for name, array in arrays.items():
            shape = array.shape[len(leading) :]
            given = self._dims.get(name, [None] * len(shape))
            given = [given] if isinstance(given, str) else given
            if len(given) != len(shape):
                raise ValueError(f"{name} has shape {shape}, which does not fit the dims {given}")
            dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(given)]
            for dim, length in zip(dims, shape, strict=True):
                if storable(dim) not in coords:
                    coords.update(_labels(storable(dim), self._coords.get(dim, range(length))))
            variables[storable(name)] = (*leading, *map(storable, dims)), array
        names = Counter([*map(storable, arrays), *coords])
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{twice[0]!r} names a variable, and also a dimension or another one")
        return xarray.Dataset(variables, coords)

    def on_disk(
        self,
        path: Path,
        pieces: Iterable[tuple[int, int, np.ndarray]],
        like: xarray.Dataset,
        draws: int,
    ) -> xarray.Dataset:
        """Write pieces of (first chain, first draw, positions) as netCDF, and open that lazily."""
        import h5netcdf
        import xarray

        with replacing(path) as partial:
            frame = like.drop_vars([*like.data_vars, "draw"]).assign_coords(draw=np.arange(draws))
            _without_levels(frame).to_netcdf(partial, engine="h5netcdf")
            with h5netcdf.File(partial, "a") as file:
                for name, array in like.data_vars.items():
                    file.create_variable(
                        name, array.dims, array.dtype if array.dtype != bool else "i1"
                    )
                for chain, draw, x in pieces:
                    place = slice(chain, chain + len(x)), slice(draw, draw + x.shape[1])
                    for name, array in self.posterior(x).data_vars.items():
                        file[name][place] = array.values
        # Under its own lock, xarray would reuse an open handle of the file that was just replaced.
        stored = xarray.open_dataset(path, engine="h5netcdf", cache=False, lock=False)
        return stored.set_index(levels) if (levels := _levels(like)) else stored


def _labels(dim: str, labels: Collection[Hashable]) -> xarray.Coordinates | dict[str, np.ndarray]:
    import pandas as pd
    import xarray

    if not isinstance(labels, pd.MultiIndex) and any(isinstance(a, tuple) for a in labels):
        labels = pd.MultiIndex.from_tuples(
            cast(list[tuple[Hashable, ...]], labels)
        )  # PyMC keeps only the tuples of one.
    if not isinstance(labels, pd.MultiIndex):
        return {dim: np.asarray(labels)}
    names = [name or f"{dim}_level_{i}" for i, name in enumerate(labels.names)]
    return xarray.Coordinates.from_pandas_multiindex(labels.set_names(names), dim)


def _levels(dataset: xarray.Dataset) -> dict[Hashable, list[str]]:
    indexes = {dim: dataset.indexes[dim] for dim in dataset.dims}
    return {dim: list(map(str, index.names)) for dim, index in indexes.items() if index.nlevels > 1}


def _without_levels(dataset: xarray.Dataset) -> xarray.Dataset:
    """netCDF has no MultiIndex, so each level becomes a plain coordinate."""
    return dataset.reset_index(list(_levels(dataset)))


class _Constrained:
    """A model's own variables at many points, in blocks of one length so that they compile once."""

    def __init__(self, model: ForeignModel) -> None:
        shape = NamedShape.like(model.start)
        self.shapes: dict[str, Shape] = {}

        def constrain(x: jax.Array) -> list[jax.Array]:
            found = model.constrain(shape.split(x))
            self.shapes.update({name: np.shape(array) for name, array in found.items()})
            return list(found.values())

        with precision.chosen(True):
            self._program, data = trace(constrain, shape)
            self._data = OnDevices(data)
        self.numbers = sum(map(math.prod, self.shapes.values()))

    def __call__(self, x: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Those `names`, or with none all."""
        rows, results = x.reshape(-1, x.shape[-1]), {}
        length = min(_BLOCK_DRAWS, max(_BLOCK_NUMBERS // self.numbers, 1))
        with precision.chosen(True):
            data = self._data.on()
            call = compiled(
                _at_each, (self._program,), data, np.resize(rows, (length, x.shape[-1]))
            )
        for start in range(0, len(rows), length):
            block = rows[np.arange(start, start + length).clip(max=len(rows) - 1)]
            for name, found in zip(self.shapes, call(data, block), strict=True):
                if name in names or not names:
                    if name not in results:
                        results[name] = np.empty((len(rows), *found.shape[1:]), found.dtype)
                    results[name][start : start + length] = np.asarray(found)[: len(rows) - start]
        return {n: results[n].reshape(x.shape[:2] + self.shapes[n]) for n in names or self.shapes}


def _at_each(program: TracedFunction, data: list[Array], rows: jax.Array) -> list[jax.Array]:
    return jax.vmap(program.run, (None, 0))(data, rows)
