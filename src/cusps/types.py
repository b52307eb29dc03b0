"""Names for what flows between the layers."""

import copy
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

Shape = tuple[int, ...]
Array = np.ndarray | jax.Array
Points = TypeVar("Points", np.ndarray, jax.Array)  # The result is of the same kind.
Scalar = float | jax.Array
Point = ArrayLike | Mapping[str, ArrayLike]  # x, as users give it
Evaluation = tuple[jax.Array, jax.Array]  # values, and their subgradients
Dims = Mapping[str, str | Sequence[str | None]]  # the names of each variable's axes
Coords = Mapping[str, Collection[Hashable]]  # the labels along each of those
Attrs = dict[str, str | float]  # of a result
GoingOn = Callable[[], bool]  # whether there is time for more work, and it is wanted

# What the libraries have no type for.
type Entries = Any  # a NumPy or SciPy sparse matrix
type Tree = Any  # a JAX pytree, such as the argument or the result of a user's function
type Json = Any
type Function = Callable[[Tree], Tree]  # a user's


class Pytree:
    """A JAX pytree of its attributes. Its arrays are arguments of compiled code, so that new data
    needs no new compile; those named in `static` are compiled in instead."""

    static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))

    def replace(self, **changes: object) -> Self:
        """A shallow copy with some attributes changed."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def numbers_in(tree: Tree) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(tree))


def _flatten(tree: Pytree) -> tuple[list[Tree], Hashable]:
    names = tuple(name for name in vars(tree) if name not in tree.static)
    fixed = tuple((name, getattr(tree, name)) for name in tree.static)
    return [getattr(tree, name) for name in names], (names, fixed)


def _unflatten(cls: type[Pytree], layout: Tree, children: Tree) -> Pytree:
    names, fixed = layout
    tree = object.__new__(cls)
    vars(tree).update(zip(names, children, strict=True))
    vars(tree).update(fixed)
    return tree
