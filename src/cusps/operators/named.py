"""Parameters given as a dict of arrays. Chains see them as one vector."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy

from cusps import checks
from cusps.operators.base import Operator, Sparse, as_operator
from cusps.types import Point, Points, Shape, Tree

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import sparray, spmatrix


class NamedShape(tuple[int]):
    """The shape (size,) of that vector, with the name and shape of each array in it."""

    shapes: dict[str, Shape]

    @classmethod
    def like(cls, point: Mapping[str, np.ndarray]) -> Self:
        for name in point or [None]:
            if not isinstance(name, str) or name in ("", "chain", "draw"):
                raise ValueError(f"{name!r} cannot be the name of a parameter")
        shapes = {name: np.shape(value) for name, value in point.items()}
        named = cls([sum(map(math.prod, shapes.values()))])
        named.shapes = shapes
        return named

    def span(self, name: str) -> slice:
        if name not in self.shapes:
            raise ValueError(f"there is no parameter {name!r}; init has {', '.join(self.shapes)}")
        before = list(self.shapes.values())[: list(self.shapes).index(name)]
        start = sum(map(math.prod, before))
        return slice(start, start + math.prod(self.shapes[name]))

    def split(self, x: Points) -> dict[str, Points]:
        """The arrays in the last axis of `x`."""
        return {n: x[..., self.span(n)].reshape(x.shape[:-1] + s) for n, s in self.shapes.items()}

    def join(self, label: str, point: Tree, xp: ModuleType = np) -> Tree:
        found = isinstance(point, Mapping) and {k: np.shape(v) for k, v in point.items()}
        if found != self.shapes:
            raise ValueError(f"{label} must be a dict of arrays with the shapes {self.shapes}")
        return xp.concatenate([xp.asarray(point[name], float).ravel() for name in self.shapes])


def flat_point(label: str, point: Point) -> tuple[np.ndarray, Shape]:
    """A checked point as an array, and its shape, which is `NamedShape` if the point is a dict."""
    if not isinstance(point, Mapping):
        array = checks.finite_array(label, point)
        return array, array.shape
    arrays = {name: checks.finite_array(f"{label}[{name!r}]", a) for name, a in point.items()}
    named = NamedShape.like(arrays)
    return named.join(label, arrays), named


class Select(Operator):
    """The array of this name, when `init` is a dict. A term also takes the bare name."""

    static = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def output_shape(self, shape: Shape) -> Shape:
        if not isinstance(shape, NamedShape):
            raise TypeError(f"a term names the parameter {self.name!r}, so init must be a dict")
        shape.span(self.name)
        return shape.shapes[self.name]

    def bind(self, shape: Shape) -> Operator:
        assert isinstance(shape, NamedShape)
        return Sparse(scipy.sparse.eye_array(shape[0], format="csr")[shape.span(self.name)])


def operator_of(owner: str, operator: object) -> Operator:
    """What the user gave a term or a constraint as its operator, which may be a name."""
    if isinstance(operator, str):
        return Select(operator)
    return as_operator(f"the operator of {owner}", operator)


type OperatorLike = "Operator | str | ArrayLike | sparray | spmatrix | None"
