"""Objects whose arrays are arguments of compiled code, so that new data needs no new compile."""

import copy
from collections.abc import Hashable
from functools import partial
from typing import ClassVar, Self

import jax

from cusps.types import Tree


class Pytree:
    """A JAX pytree of its attributes. Those named in `static` are compiled in instead."""

    static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))

    def replace(self, **changes: object) -> Self:
        """A shallow copy with some attributes changed."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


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
