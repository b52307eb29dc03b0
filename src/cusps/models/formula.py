"""Parse a formula, and refuse one that could run code.

formulaic evaluates each factor as Python. Formulas also arrive in saved fits, so only arithmetic
and the functions listed here are let through.
"""

import ast
import difflib
import re
from collections.abc import Sequence
from typing import Any

import formulaic
import numpy as np
from formulaic.parser.algos.tokenize import tokenize
from formulaic.utils.code import sanitize_variable_names

_NUMPY = "abs cos exp expm1 floor log log10 log1p log2 maximum minimum sin sqrt tanh where"
CONTEXT = {name: getattr(np, name) for name in _NUMPY.split()}
_FUNCTIONS = {*CONTEXT, *(f"np.{name}" for name in CONTEXT)}
_FUNCTIONS |= {"C", "I", "Treatment", "bs", "cc", "center", "cr", "poly", "scale"}
_FUNCTIONS |= {"contr.treatment", "contr.sum"}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.keyword, ast.Load)
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.FloorDiv, ast.BitAnd)


class Formula:
    """`columns` are those that it uses, and `categories` those of them that stand in `C(...)`.

    A dot means every available column but the response and those `set_aside`.
    """

    def __init__(self, text: str, available: Sequence[str], set_aside: Sequence[str]) -> None:
        if not isinstance(text, str) or text.count("~") != 1:
            raise ValueError(f'a formula is text such as "y ~ x + z", with one ~, not {text!r:.60}')
        self.text, self._available = text, list(available)
        self.columns: dict[str, None] = {}
        self.categories: set[str] = set()
        left, right = (_quoted(side, self._available) for side in text.split("~"))
        self.response = self._parse(f"0 + {left}")
        self.response_columns, self.columns = list(self.columns), {}
        others = [
            f"`{name}`" for name in available if name not in (*self.response_columns, *set_aside)
        ]
        right = re.sub(r"(?<![\w.`)])\.(?![\w.`])", lambda _: f"({' + '.join(others)})", right)
        self.terms = self._parse(right)
        if len(self.response) != 1:
            raise ValueError(
                f"the formula needs one response to the left of ~, not {left.strip()!r}"
            )

    def refuse_idle_powers(self) -> None:
        """In a formula x^2 is the interaction of x with itself, which is just x."""
        tokens = list(tokenize(_quoted(self.text.split("~")[1], self._available)))
        for base, sign, power in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if sign.token in ("^", "**") and base.token not in (")", "."):
                raise ValueError(
                    f"in a formula, {base}{sign}{power} means only {base}. For a power, write "
                    f"I({base}**{power})"
                )

    def _parse(self, text: str) -> Any:
        try:
            terms = formulaic.Formula(text)
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            raise ValueError(f"cannot read the formula: {str(error).splitlines()[0]}") from None
        if not isinstance(terms, formulaic.SimpleFormula):
            raise ValueError("the formula must have a single part on each side of ~, with no |")
        for factor in (factor for term in terms for factor in term.factors):
            if factor.eval_method.value == "lookup":
                self._use(factor.expr)
            elif factor.eval_method.value == "python":
                aliases: dict[str, str] = {}
                code = sanitize_variable_names(factor.expr, dict.fromkeys(self._available), aliases)
                self._vet(ast.parse(code, mode="eval").body, aliases)
        return terms

    def _vet(self, node: ast.AST, aliases: dict[str, str]) -> None:
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            return self._use(aliases.get(node.id, node.id))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in _FUNCTIONS:
            children = [*node.args, *node.keywords]
            if ast.unparse(node.func) == "C" and node.args and isinstance(node.args[0], ast.Name):
                self.categories.add(aliases.get(node.args[0].id, node.args[0].id))
        elif isinstance(node, ast.BitXor):
            raise ValueError("write a power as I(x**2), not I(x^2)")
        # formulaic pastes calls into strings of code, which a quote in a constant could escape.
        elif isinstance(node, ast.Constant) and not re.search(r"[\"'`\\]", repr(node.value)[1:-1]):
            return None
        elif not isinstance(node, (*_SYNTAX, *_OPERATORS, ast.BitOr, ast.unaryop, ast.cmpop)):
            raise ValueError(
                f"a formula may not contain {ast.unparse(node)!r:.60}. It may use arithmetic and "
                f"{', '.join(sorted(name for name in _FUNCTIONS if not name.startswith('np.')))}; "
                "compute anything else as a column first"
            )
        for child in children:
            self._vet(child, aliases)
        return None

    def _use(self, name: str) -> None:
        require_column(name, self._available)
        self.columns[name] = None


def require_column(name: str, available: Sequence[str]) -> None:
    if name not in available:
        by_case = {column.lower(): column for column in available}
        close = difflib.get_close_matches(name.lower(), by_case, 1)
        hint = f"Did you mean {by_case[close[0]]!r}?" if close else f"It has {list(available)[:20]}"
        raise ValueError(f"the data has no column {name!r}. {hint}")


def _quoted(text: str, available: Sequence[str]) -> str:
    """Put backticks round the column names that hold dots or spaces."""
    awkward = [n for n in available if not n.isidentifier() and re.fullmatch(r"[^\W\d][\w. ]*", n)]
    names = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True))) or "(?!)"
    pattern = rf"""`[^`]*`|'[^']*'|"[^"]*"|(?<![\w.])({names})(?![\w.(])"""
    return re.sub(pattern, lambda match: f"`{match[1]}`" if match[1] else match[0], text)
