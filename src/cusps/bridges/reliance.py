"""Which variables a result relies on, and how, read from the steps that compute it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cusps import precision
from cusps.backend import Program, Step, operations_of
from cusps.tracing import trace
from cusps.types import Tree

# Sums and products, and steps that only move numbers about.
_POLYNOMIAL = {
    *("add", "add_any", "sub", "neg", "mul", "dot_general", "reduce_sum", "cumsum"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "copy", "pad", "stack"),
    *("slice", "dynamic_slice", "dynamic_update_slice", "split", "concatenate", "unstack"),
    *("gather", "scatter", "scatter-add", "select_n", "tile"),
}


@dataclass(frozen=True)
class Reliance:
    """The result is a polynomial in those of the `touched` variables that are not `bent`."""

    touched: frozenset[str] = frozenset()
    bent: frozenset[str] = frozenset()

    @property
    def linear(self) -> frozenset[str]:
        """Those in which it may be."""
        return self.touched - self.bent

    @classmethod
    def of(cls, function: Callable[[Tree], Tree], point: dict[str, Tree]) -> Tree:
        """Of each result."""
        found = []

        def look(_: Tree) -> None:
            program = Program(function, point)
            found.append(program.run(cls.of_inputs(point), cls.after, lambda _: cls()))

        with precision.chosen(True):
            trace(look, ())
        return found[-1]

    @classmethod
    def of_inputs(cls, point: dict[str, Tree]) -> dict[str, Reliance]:
        return {name: cls(frozenset([name])) for name in point}

    @classmethod
    def joined(cls, each: Iterable[Reliance]) -> Reliance:
        found = cls()
        for one in each:
            found = cls(found.touched | one.touched, found.bent | one.bent)
        return found

    @classmethod
    def after(cls, step: Step, given: list[Reliance]) -> list[Reliance]:
        found, names = cls.joined(given), operations_of(step)
        if all(result.aval.dtype.kind == "f" for result in step.outvars):
            names.discard("convert_element_type")
        if step.primitive.name == "div":
            found = cls(found.touched, found.bent | given[1].touched)
        elif not names <= _POLYNOMIAL:
            found = cls(found.touched, found.touched)
        return [found] * len(step.outvars)
