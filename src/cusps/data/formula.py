"""A formula as terms, each a product of factors.

The grammar is formulaic's. It sees only stand-ins for names and quoted text, so that any name
works. The terms are expanded here, in time linear in their number and with a limit on it.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from cusps.data.columns import name_finder, require_column
from cusps.data.expression import CONTRASTS, Expression
from cusps.data.size import MOST_COLUMNS

Term = tuple[Expression, ...]
_Terms = dict[frozenset[int], tuple[int, ...]]  # in order; a:b and b:a are one term

_WORD = r"(?:[\w.]|[^\x00-\x7f\s])++"  # Accents and many vowel signs are no letters to \w.
_PIECE = re.compile(
    r"""`(?P<quoted>[^`]*)`|(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|%in%"""
    rf"|(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?! *{_WORD})"
    rf"|(?P<name>(?>{_WORD}(?: +{_WORD})*))(?P<call>\s*(?:\(|=(?!=)))?"
)
_STAND_IN = re.compile(r"\b_(?:\d+|dot)\b")
_DOT = "_dot"
_BRACKETS = r"(?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*"
# One summand, if it is (terms | groups) or s(...).
_EFFECT = re.compile(
    rf"\s*(?:\((?P<terms>(?:[^()|]|\({_BRACKETS}\))*)\|(?P<groups>{_BRACKETS})\)"
    rf"|(?P<smooth>s\s*\({_BRACKETS}\)))\s*"
)


def names_in(text: str) -> list[str]:
    """Whatever a formula may mean as the name of a column."""
    pieces = (piece for piece in _PIECE.finditer(text) if not piece["call"])
    return [name for piece in pieces if (name := piece["quoted"] or piece["name"])]


class Grouped(NamedTuple):
    """One effect for each combination of `groups`, times `slope` if there is one."""

    groups: tuple[str, ...]
    slope: Term
    centred: bool  # whether there is an intercept for each group too


class Smoothed(NamedTuple):
    x: Expression
    by: Expression | None


class Formula:
    """`columns` are those that its terms use, and `categories` those that stand in `C(...)`.

    `grouped` and `smoothed` are its other effects; `labels` are the columns that only mark groups.
    `choose_dot` says which of the columns beside the response a dot stands for; `dot` keeps them.
    """

    def __init__(
        self,
        text: str,
        available: Collection[str],
        choose_dot: Callable[[list[str]], list[str]] = list,
    ) -> None:
        self.text, self._available = text, dict.fromkeys(available)
        self._find = name_finder(self._available)
        self._pieces: dict[str, tuple[Any, str]] = {}  # stand-in: what it means, how it is shown
        self._factors: list[Expression] = []
        self._numbers: dict[tuple[str, bool], int] = {}
        self._slips: list[str] = []
        self.dot: list[str] = []
        code = _PIECE.sub(self._stand_in, text) if isinstance(text, str) else ""
        sides = re.split(r"~(?![^(]*\))", code, maxsplit=1)
        if len(sides) != 2:
            raise ValueError(f'a formula is text such as "y ~ x + z", with one ~, not {text!r:.60}')
        self.response_name = re.split(r"~(?=(?:[^`]*`[^`]*`)*[^`]*$)", text, maxsplit=1)[0].strip()
        response = self._parse(f"0 + {sides[0]}") if sides[0].strip() else []
        if len(response) != 1:
            raise ValueError(
                f"the formula needs one response to the left of ~, not {self.response_name!r}"
            )
        self.response, self.response_columns = response[0], list(self._columns(response))
        self.grouped, self.smoothed = list[Grouped](), list[Smoothed]()
        ordinary = "".join(map(self._without_effect, _summands(sides[1])))
        groups = dict.fromkeys(name for effect in self.grouped for name in effect.groups)
        if _DOT in sides[1]:
            taken = {*self.response_columns, *groups}
            self.dot = choose_dot([name for name in self._available if name not in taken])
            if not self.dot:
                self._slips.append("the dot in the formula stands for no column")
        self.terms = self._parse(ordinary)
        inner = [(*e.slope,) for e in self.grouped] + [(*filter(None, e),) for e in self.smoothed]
        self.columns = self._columns(self.terms + inner)
        self.labels = groups.keys() - self.columns.keys()
        self.columns |= groups
        used = {id(factor): factor for term in (*response, *self.terms) for factor in term}
        self.factors = list(used.values())
        self.categories = {name for factor in self.factors for name in factor.categories}
        self.categories |= self.labels

    @property
    def codes(self) -> set[str]:
        """The categories that never serve as numbers."""
        return self.categories - {name for factor in self.factors for name in factor.others}

    def refuse_slips(self) -> None:
        """Refuse what has a meaning, but hardly the one intended. A saved fit keeps it."""
        if self._slips:
            raise ValueError(self._slips[0])
        for factor in self._factors:  # even those that are taken away
            for name in factor.columns:
                require_column(name, self._available)

    def _columns(self, terms: list[Term]) -> dict[str, None]:
        names = {name: None for term in terms for factor in term for name in factor.columns}
        for name in names:
            require_column(name, self._available)
        return names

    def _without_effect(self, summand: str) -> str:
        """Note a group effect or a smooth, and leave what it has of ordinary terms."""
        if not (found := _EFFECT.fullmatch(summand.removeprefix("+"))):
            if re.search(r"(?<![\w.])s\s*\(", summand):
                raise ValueError("a smooth must be a summand of its own: + s(x) or + s(x, by=g)")
            return summand
        if found["smooth"]:
            return self._smooth(found["smooth"])
        slopes = self._parse(found["terms"])
        slopes = [tuple(factor for factor in term if factor.columns) for term in slopes]
        for term in self._parse("0 + " + found["groups"].removeprefix("|")):
            if not all(isinstance(f.tree, ast.Name) or f.label.startswith("C(") for f in term):
                raise ValueError(
                    f"groups must be columns, not {self._shown(found['groups']).strip()}"
                )
            groups = tuple(name for factor in term for name in factor.columns)
            effects = (Grouped(groups, slope, () in slopes) for slope in slopes)
            self.grouped += [e for e in effects if e[:2] not in [old[:2] for old in self.grouped]]
        return "" if summand.startswith("+") else "1"

    def _smooth(self, code: str) -> str:
        call = _syntax(code)
        assert isinstance(call, ast.Call)
        if len(call.args) != 1 or [word.arg for word in call.keywords] not in ([], ["by"]):
            raise ValueError(f"a smooth is s(x) or s(x, by=g), not {self._label(code)}")
        parts = [call.args[0], *(word.value for word in call.keywords)]
        codes = [
            ast.unparse(p) if isinstance(p, ast.Name | ast.Call) else f"I({ast.unparse(p)})"
            for p in parts
        ]
        x, *by = (self._parse(f"0 + {own}")[0][0] for own in codes)
        if (smooth := Smoothed(x, by[0] if by else None)) not in self.smoothed:
            self.smoothed.append(smooth)
        return " + " + " * ".join(codes)  # The straight line is not penalised.

    def _stand_in(self, piece: re.Match[str]) -> str:
        name = piece["name"]
        meaning: str | ast.expr
        if piece["text"]:
            meaning = _syntax(piece["text"])
            shown = ast.unparse(meaning)
        elif name == ".":
            return _DOT + (piece["call"] or "")
        elif piece["call"] or (name is None and piece["quoted"] is None):
            return piece[0]
        elif name in CONTRASTS and name not in self._available:
            meaning, shown = _syntax(f"{name}()"), name
        elif name in ("True", "False", "None") and name not in self._available:
            return name
        else:
            found = self._find(name or piece["quoted"])
            meaning, shown = found, found if name and found.isidentifier() else f"`{found}`"
        self._pieces[key := f"_{len(self._pieces)}"] = meaning, shown
        return f" {key} "

    def _parse(self, code: str) -> list[Term]:
        try:
            terms = self._expand(DefaultFormulaParser().get_ast(code))
        except (FormulaicError, SyntaxError, RecursionError) as error:
            reason = self._shown(str(error).splitlines()[0])
            raise ValueError(f"cannot read the formula: {reason}") from None
        found = [tuple(self._factors[number] for number in term) for term in terms.values()]
        for first, *rest in found:
            if not rest and not first.columns and first.label != "1":
                raise ValueError(
                    f"the formula's term {first.label} uses no column. If it is the name of one, "
                    "put backticks round it"
                )
        return sorted(found, key=lambda term: sum(bool(factor.columns) for factor in term))

    def _expand(self, node: Any) -> _Terms:
        """A long sum leans to the left, so that side is walked without recursion."""
        steps = []
        while isinstance(node, ASTNode) and node.operator.arity == 2:
            steps.append((node.operator.symbol, node.args[1]))
            node = node.args[0]
        if {"|", "~"} & {symbol for symbol, _ in steps}:
            raise ValueError(
                "the formula must have one ~, and | only in a group effect such as + (1 | g)"
            )
        if isinstance(node, ASTNode):
            terms = {} if node.operator.symbol == "-" else self._expand(node.args[0])
        else:
            terms = _as_terms((number,) for number in self._read(node))
        for symbol, operand in reversed(steps):
            if symbol in ("^", "**"):
                terms = self._power(terms, symbol, operand)
            else:
                terms = _combine(terms, symbol, self._expand(operand))
        return terms

    def _power(self, base: _Terms, symbol: str, power: Any) -> _Terms:
        if isinstance(power, ASTNode) or not re.fullmatch(r"[1-9]\d*", power.token):
            raise ValueError(f"in a formula, {symbol} takes a whole number; or write I(x**0.5)")
        if len(base) == 1:
            label = ":".join(self._factors[number].label for number in next(iter(base.values())))
            if [label] != self.dot:
                self._slips.append(
                    f"in a formula, {label}{symbol}{power} means only {label}. For a power, write "
                    f"I({label}**{power})"
                )
        terms = base
        for _ in range(min(int(power.token), len(base)) - 1):
            terms = _product(terms, base)
        return terms

    def _read(self, token: Any) -> Iterator[int]:
        """The numbers of the factors that a token stands for."""
        code = token.token
        if code == _DOT:
            yield from (self._number(name, ast.Name(name)) for name in self.dot)
            return
        if _DOT in code:
            self._slips.append(
                "inside a function, a dot would be the sum of the columns; name them"
            )
            code = code.replace(_DOT, f"({' + '.join(map(self._stand_in_for, self.dot))})")
        if token.kind.value == "name" and code not in self._pieces:  # such as 1e3 or True
            yield self._number(code, ast.Name(code))
            return
        tree = self._restore(_syntax(code.strip()))
        yield self._number(tree.id if isinstance(tree, ast.Name) else self._label(code), tree)

    def _number(self, label: str, tree: ast.expr) -> int:
        key = label, isinstance(tree, ast.Constant)
        number = self._numbers.setdefault(key, len(self._factors))
        if number == len(self._factors):
            self._factors.append(Expression(label, tree))
        elif type(self._factors[number].tree) is not type(tree):
            self._slips.append(f"{label} is both a column and an expression; rename the column")
        return number

    def _stand_in_for(self, name: str) -> str:
        return _PIECE.sub(self._stand_in, f"`{name}`")

    def _label(self, code: str) -> str:
        return self._shown(ast.unparse(_syntax(code.strip())))

    def _shown(self, code: str) -> str:
        return _STAND_IN.sub(lambda key: self._pieces.get(key[0], ("", "."))[1], code)

    def _restore(self, tree: ast.expr) -> ast.expr:
        pieces = self._pieces

        class Restore(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> Any:
                meaning = pieces[node.id][0] if node.id in pieces else node.id
                return ast.Name(meaning) if isinstance(meaning, str) else meaning

        return Restore().visit(tree)


def _summands(code: str) -> Iterator[str]:
    """Cut before each + or - that is outside all brackets."""
    depth = start = 0
    for sign in re.finditer(r"[-+()]", code):
        depth += {"(": 1, ")": -1}.get(sign[0], 0)
        if not depth and sign[0] in "+-":
            yield code[start : sign.start()]
            start = sign.start()
    yield code[start:]


def _syntax(code: str) -> ast.expr:
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"cannot read the formula: {error.msg}") from None


def _as_terms(products: Iterable[tuple[int, ...]]) -> _Terms:
    terms: _Terms = {}
    for factors in products:
        if (key := frozenset(factors)) not in terms:
            terms[key] = factors if len(key) == len(factors) else tuple(dict.fromkeys(factors))
    return terms


def _product(left: _Terms, right: _Terms) -> _Terms:
    if (len(left) + 1) * (len(right) + 1) > MOST_COLUMNS:
        raise ValueError(
            f"the design is too large: the formula multiplies out to over {MOST_COLUMNS:,} terms"
        )
    return _as_terms(a + b for a in left.values() for b in right.values())


def _combine(left: _Terms, symbol: str, right: _Terms) -> _Terms:
    """`left` is changed in place."""
    if symbol == ":":
        return _product(left, right)
    if symbol == "-":
        for key in right:
            left.pop(key, None)
        return left
    if symbol == "in":
        left, right = right, left
    if symbol == "*":
        added = [right, _product(left, right)]
    elif symbol == "+":
        added = [right]
    else:  # nesting
        parents = tuple(number for term in left.values() for number in term)
        added = [_product(_as_terms([parents]), right)]
    for terms in added:
        for key, factors in terms.items():
            left.setdefault(key, factors)
    return left
