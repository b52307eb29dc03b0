"""Groups of chains on a Dask cluster.

A task takes a group's state and returns the next, so Dask may repeat it on any worker. Large arrays
go as worker plugins, which the scheduler sends once to every worker, present or future.
"""

import pickle
import secrets
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache, partial

import cloudpickle
import distributed
import jax
import numpy as np

from cusps import precision
from cusps.chains.buffer import Draws
from cusps.chains.compiler import OnDevices
from cusps.chains.group import CompiledKernel, Dynamics, Group, Stretch
from cusps.types import Tree

_SMALL_BYTES = 2**14  # An array up to this size travels with each task.
_ASKING_SECONDS = 0.5  # between a worker's questions about Ctrl-C


class _Parcel(distributed.WorkerPlugin):
    def __init__(self, value: Tree) -> None:
        self.value = value


class Cluster:
    def __init__(self, client: object) -> None:
        self._client, self._run = _checked(client), secrets.token_hex(8)
        self._parcels: dict[Hashable, str] = {}
        self._dynamics: Dynamics | None = None

    def run(
        self, groups: Sequence[Group], dynamics: Dynamics, stretch: Stretch
    ) -> list[list[Draws]]:
        """Advance each group, and return its pieces."""
        if dynamics is not self._dynamics:
            self._dynamics, self._packed = dynamics, self._pack(dynamics)
        arguments = self._packed, groups[0].program.shape, dynamics.energy.double, stretch
        futures = [
            self._client.submit(_advance, pickle.dumps((type(g), g.save(), *arguments)), pure=False)
            for g in groups
        ]
        results = self._client.gather(futures)
        for group, (state, _) in zip(groups, results, strict=True):
            group.load(state)
        return [pieces for _, pieces in results]

    def close(self) -> None:
        if self._client.status == "running":
            for name in self._parcels.values():
                self._client.unregister_worker_plugin(name)

    def _pack(self, dynamics: Dynamics) -> list[str | np.ndarray]:
        """The layout and the leaves, with a parcel's name in place of all that is large."""
        from dask.base import tokenize

        layout: Tree
        leaves, layout = jax.tree.flatten((dynamics.kernel.tree, dynamics.energy.tree))
        arrays = [np.asarray(leaf) for leaf in leaves]
        large = {tokenize(a): a for a in arrays if a.nbytes > _SMALL_BYTES}
        tokens = {id(array): token for token, array in large.items()}
        for key in [key for key in self._parcels if key != layout and key not in large]:
            self._client.unregister_worker_plugin(self._parcels.pop(key))
        for key, value in {layout: layout.unflatten([0] * len(leaves)), **large}.items():
            if key not in self._parcels:
                self._parcels[key] = f"cusps-{self._run}-{secrets.token_hex(4)}"
                parcel = _Parcel(value if key in large else cloudpickle.dumps(value))
                self._client.register_plugin(parcel, name=self._parcels[key])
        named = [
            self._parcels[tokens.get(id(a)) or tokenize(a)] if a.nbytes > _SMALL_BYTES else a
            for a in arrays
        ]
        return [self._parcels[layout], *named]


def map_whole[T](
    client: object, function: Callable[..., T], calls: Iterable[tuple[object, ...]]
) -> tuple[list[T], bool]:
    """`function(*call, stopped)` for each call, on the workers; and whether Ctrl-C was pressed.

    From then on `stopped()` is true there, and the function is to return what it has.
    """
    stop = distributed.Event(client=(client := _checked(client)))
    with warnings.catch_warnings():  # Each call has data of its own, so nothing is sent twice.
        warnings.filterwarnings("ignore", "Sending large graph")
        messages = [cloudpickle.dumps(partial(function, *call)) for call in calls]
        futures = [client.submit(_call, message, stop.name, pure=False) for message in messages]
    try:
        return client.gather(futures), False
    except KeyboardInterrupt:
        stop.set()
        results = client.gather(futures)
        stop.clear()
        return results, True


def _call(message: bytes, event: str) -> object:
    stop = distributed.Event(event)
    asked = lru_cache(1)(lambda moment: stop.is_set())
    return pickle.loads(message)(lambda: asked(time.monotonic() // _ASKING_SECONDS))


def _checked(client: object) -> distributed.Client:
    if not isinstance(client, distributed.Client):
        raise TypeError(f"executor must be a dask.distributed.Client, not {client!r:.60}")
    return client


def _advance(message: bytes) -> tuple[dict[str, np.ndarray], list[Draws]]:
    kind, state, packed, (size, lanes), double, stretch = pickle.loads(message)
    parcels: Tree = distributed.get_worker().plugins
    skeleton = parcels[packed[0]]
    if isinstance(value := skeleton.value, bytes):  # Opening it traces the target's functions.
        skeleton.value = jax.tree.structure(pickle.loads(value))
    leaves = [parcels[leaf].value if isinstance(leaf, str) else leaf for leaf in packed[1:]]
    with precision.chosen(double):
        dynamics = Dynamics(*map(OnDevices, skeleton.value.unflatten(leaves)))
        group = kind(CompiledKernel(dynamics, size, lanes, device=0), state["key"])
        group.load(state)
        pieces = list(group.run(dynamics, stretch))
    return group.save(), pieces
