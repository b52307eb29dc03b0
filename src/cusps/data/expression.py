"""One factor of a formula, such as `x` or `log(x / z)`, and its values.

Formulas also arrive in saved fits, so none is given to Python to run. This file walks the syntax
tree, and knows only arithmetic and the functions that it lists.
"""

import ast
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import TreatmentContrasts

from cusps.data.columns import Levels
from cusps.data.dates import as_days, read_dates
from cusps.data.size import require_few_levels, require_room


def _category(
    values: Any, contrasts: Any = None, *, levels: Any = None, _state: dict[str, Any], **more: Any
) -> Any:
    """formulaic's C, where the formula's 2 is also a file's "2"."""
    if not _state:
        known = Levels(values)

        def level(value: Any) -> Any:
            return value if (found := known.find(value)) is None else found

        if isinstance(contrasts, TreatmentContrasts):
            contrasts = TreatmentContrasts(level(contrasts.base))
        _state |= {"contrasts": contrasts, "levels": levels and [level(v) for v in levels]}
    return TRANSFORMS["C"](values, **_state, **more)


def _absolute(values: Any) -> Any:
    """Analytic on each side of zero, so that a complex step finds its slope."""
    if np.iscomplexobj(values):
        return np.where(np.real(values) < 0, -values, values)
    return np.abs(values)


_NUMPY = "abs cos exp expm1 floor log log10 log1p log2 maximum minimum sin sqrt tanh where"
_ELEMENTWISE = {name: getattr(np, name) for name in _NUMPY.split()} | {"abs": _absolute}
_BASES = {name: TRANSFORMS[name] for name in ("bs", "cc", "cr", "poly")}
_STATEFUL = _BASES | {"C": _category, "center": TRANSFORMS["center"], "scale": TRANSFORMS["scale"]}
CONTRASTS = {f"contr.{name}": getattr(TRANSFORMS["contr"], name) for name in ("sum", "treatment")}
_FUNCTIONS = _ELEMENTWISE | _STATEFUL | CONTRASTS | {n: TRANSFORMS[n] for n in ("I", "Treatment")}
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda a, b: (float(a) if isinstance(a, int) else a) ** b,  # or 9**9**9 would hang
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SYNTAX = ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Load, ast.Constant


@dataclass
class Expression:
    """Each name in `tree` is a column's own name, whatever characters it holds.

    `columns` are all that it uses. `categories` are those that stand alone in `C(...)`, and
    `others` those that stand anywhere else. A transform such as `center` learns its state from the
    first rows that it sees, and keeps it.
    """

    label: str
    tree: ast.expr
    columns: list[str] = field(default_factory=list)
    categories: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)
    _states: dict[ast.AST, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._vet(self.tree, self.others)

    def evaluate(self, columns: Mapping[str, Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self._value(self.tree, columns)
        except Exception as error:  # Each function has its own kinds.
            raise ValueError(f"cannot compute {self.label} in the formula: {error}") from None

    def _vet(self, node: ast.AST, role: set[str]) -> None:
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            self.columns.append(node.id)
            role.add(node.id)
        elif isinstance(node, ast.Call) and (name := _function(node)) in _FUNCTIONS:
            children = [*node.args, *(keyword.value for keyword in node.keywords)]
            if name == "C" and node.args:
                self._vet(children.pop(0), self.categories)
            # NumPy would write its result into a further argument.
            count = getattr(getattr(np, name), "nin", 3) if name in _ELEMENTWISE else None
            if count and (node.keywords or len(node.args) != count):
                raise ValueError(f"in the formula's {self.label}, {name} takes {count} argument(s)")
        elif isinstance(node, ast.BitXor):
            raise ValueError("write a power as I(x**2), not I(x^2)")
        elif not isinstance(node, (*_SYNTAX, *_OPERATORS)):
            raise ValueError(
                f"a formula may not contain {self.label!r:.60}. It may use arithmetic and "
                f"{', '.join(sorted(_FUNCTIONS))}; compute anything else as a column first, and "
                "put backticks round a column's name that holds brackets or signs"
            )
        for child in children:
            self._vet(child, self.others)

    def _value(self, node: Any, columns: Mapping[str, Any]) -> Any:
        def value(child: ast.AST) -> Any:
            return self._value(child, columns)

        def with_dates(child: ast.AST) -> Any:
            return columns[child.id] if isinstance(child, ast.Name) else value(child)

        match node:
            case ast.Name():
                return as_days(columns[node.id])
            case ast.Constant():
                return node.value
            case ast.List() | ast.Tuple():
                return [value(item) for item in node.elts]
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](value(node.operand))
            case ast.BinOp():
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
            case ast.Compare():
                sides = [with_dates(side) for side in (node.left, *node.comparators)]
                pairs = zip(node.ops, sides, sides[1:], strict=False)
                tests = (_OPERATORS[type(op)](_beside(a, b), _beside(b, a)) for op, a, b in pairs)
                return reduce(operator.and_, tests)
        name, arguments = _function(node), [value(argument) for argument in node.args]
        keywords = {keyword.arg: value(keyword.value) for keyword in node.keywords}
        if name == "C":
            arguments[0] = with_dates(node.args[0])
        if name in _BASES:
            sizes = [*arguments[1:2], keywords.get("df"), keywords.get("degree")]
            width = max((size for size in sizes if isinstance(size, int)), default=1)
            require_few_levels("it", width, "columns")
            require_room(len(arguments[0]), width, self.label)
        if name in _STATEFUL:
            keywords["_state"] = self._states.setdefault(node, {})
        return _FUNCTIONS[name](*arguments, **keywords)


def _function(call: ast.Call) -> str:
    name = ast.unparse(call.func)
    return name[3:] if name.startswith("np.") and name[3:] in _ELEMENTWISE else name


def _beside(side: Any, other: Any) -> Any:
    """One side of a comparison. Text beside dates is a date, and beside a category its level."""
    if not isinstance(side, str):
        return as_days(side) if isinstance(side, pd.Series) else side
    if isinstance(other, pd.Series) and other.dtype.kind == "M":
        return as_days(read_dates(pd.Series([side], name="a comparison with dates")))[0]
    found = Levels(other).find(side) if isinstance(other, pd.Series) else None
    return found if isinstance(found, str) else side
