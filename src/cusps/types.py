"""Names for what flows between the layers."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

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
Entries: TypeAlias = Any  # a NumPy or SciPy sparse matrix
Tree: TypeAlias = Any  # a JAX pytree, such as the argument or the result of a user's function
Json: TypeAlias = Any
