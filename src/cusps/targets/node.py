"""Objects whose arrays are arguments of compiled code, so that new data needs no new compile."""

import copy
from functools import partial
from typing import Any, ClassVar, Self

import jax


class Node:
    """A JAX pytree of its attributes. Those named in `static` are compiled in instead."""

    static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))

    def replace(self, **changes: Any) -> Self:
        """A shallow copy with some attributes changed."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def _flatten(node: Node) -> tuple[list[Any], Any]:
    names = tuple(name for name in vars(node) if name not in node.static)
    fixed = tuple((name, getattr(node, name)) for name in node.static)
    return [getattr(node, name) for name in names], (names, fixed)


def _unflatten(cls: type[Node], layout: Any, children: Any) -> Node:
    names, fixed = layout
    node = object.__new__(cls)
    vars(node).update(zip(names, children, strict=True))
    vars(node).update(fixed)
    return node
