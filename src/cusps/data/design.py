"""A formula and a table as checked matrices."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as FormulaicTerm
from numpy.typing import ArrayLike

from cusps.data.columns import (
    Table,
    as_table,
    clean_column,
    column_of,
    conform,
    is_missing,
    is_time,
    name_finder,
    unseen,
    without_row_names,
)
from cusps.data.expression import Expression
from cusps.data.formula import Formula, Term, names_in
from cusps.data.jacobian import log_slopes
from cusps.data.size import require_few_levels, require_room
from cusps.errors import DataWarning


class Design:
    """The matrix `X` and response `y` of the rows that are complete.

    `table` holds those rows of the columns used, and of each `extra` one under a name such as
    "(weights)". `index` has the labels of those rows in the data.
    """

    def __init__(
        self, formula: str, data: Table, extra: Mapping[str, ArrayLike] | None = None
    ) -> None:
        data, extra = as_table(data), extra or {}
        find = name_finder(data.columns)
        set_aside = [find(values) for values in extra.values() if isinstance(values, str)]

        def choose_dot(names: list[str]) -> list[str]:
            names = [name for name in names if name not in set_aside]
            return without_row_names(data, names, names_in(formula))

        self.formula = Formula(formula, data.columns, choose_dot)
        self.formula.refuse_slips()
        own = dict.fromkeys(self.formula.response_columns) | self.formula.columns
        columns = {name: column_of(data, name) for name in own}
        for name, values in extra.items():
            if isinstance(values, str):
                values = column_of(data, find(values))
            if np.shape(values) != (len(data),):
                raise ValueError(
                    f"{name} must name a column, or hold one value for each of {len(data)} rows"
                )
            columns[f"({name})"] = pd.Series(np.asarray(values))
        complete, gaps = _complete(columns, len(data))
        listed = ", ".join(gaps[:20]) + (" and others" if len(gaps) > 20 else "")
        if not complete.any():
            empty = [name for name in gaps if is_missing(columns[name]).all()]
            cause = f": {empty[0]!r} is empty" if empty else ""
            raise ValueError(f"no row has a value in every column that the model uses{cause}")
        self.dropped = int((~complete).sum())
        if self.dropped:
            message = (
                f"Dropped {self.dropped:,} of {len(data):,} rows for missing values in {listed}."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        codes = self.formula.codes | {"(clusters)"}
        for name, column in columns.items():
            column = _select(column, complete)
            category = name in codes or (name in self.formula.categories and not is_time(column))
            if name in own or category:
                column = clean_column(column, category=category)
            columns[name] = column
        self._build(pd.DataFrame(columns), data.index[complete], vet=True)

    @classmethod
    def restore(cls, formula: str, dot: list[str], table: pd.DataFrame, index: pd.Index) -> Design:
        """The design that had these parts. Each column stays the kind of thing that it was."""
        design = cls.__new__(cls)
        design.formula = Formula(
            formula,
            [*dot, *table.columns],
            lambda names: list(filter(set(dot).__contains__, names)),
        )
        design.dropped = 0
        design._build(table, index, vet=False)
        return design

    def _build(self, table: pd.DataFrame, index: pd.Index, *, vet: bool) -> None:
        self.table, self.index, formula = table, index, self.formula
        self.response_name = formula.response_name
        self._keys = _keys(formula.factors)
        columns = {str(name): column for name, column in table.items()}
        values = {self._keys[id(f)]: f.evaluate(columns) for f in formula.factors if f.columns}
        self._seen = {k: v for k, value in values.items() if (v := _levels(value)) is not None}
        self._require_room(values)
        terms = formula.terms
        labels = [[factor.label for factor in term] for term in terms]
        # A table may bring the intercept along as a column of its own.
        if ["1"] in labels and ["Intercept"] in labels and (table["Intercept"] == 1).all():
            terms = [t for t, label in zip(terms, labels, strict=True) if label != ["Intercept"]]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of values outside `levels`, which are vetted below
            matrix, self.X = _materialise(self._for_formulaic(terms), values, index)
            self.response = _materialise(self._for_formulaic([formula.response]), values, index)[0]
        self.spec, self.names = matrix.model_spec, list(matrix.columns)
        if not self.names:
            raise ValueError("the formula has no term to the right of ~")
        if vet:
            self._vet()

    def _require_room(self, values: dict[str, Any]) -> None:
        widths = {key: _width(value) for key, value in values.items()}
        for key, levels in self._seen.items():
            require_few_levels(f"category {key!r}", len(levels), "levels")
            widths[key] = len(levels)
        terms = [[self._keys[id(f)] for f in term if f.columns] for term in self.formula.terms]
        # Two lower bounds: a category loses at most one level, and only to another term.
        total = sum(math.prod(widths[k] - (k in self._seen) for k in term) for term in terms)
        widest = max(terms, key=lambda term: math.prod(map(widths.__getitem__, term)), default=[])
        columns = max(total, math.prod(widths[key] for key in widest))
        require_room(len(self.table), columns, ":".join(widest))

    def _for_formulaic(self, terms: list[Term]) -> Any:
        def factor(expression: Expression) -> Factor:
            method = "lookup" if expression.columns else "literal"
            return Factor(self._keys[id(expression)], eval_method=method)

        return formulaic.SimpleFormula([FormulaicTerm(map(factor, term)) for term in terms])

    def _vet(self) -> None:
        """Refuse what formulaic would merge, or take for the reference level."""
        states = self.spec.encoder_state | self.response.model_spec.encoder_state
        for key, levels in self._seen.items():
            if (outside := ~levels.isin(states[key][1]["categories"])).any():
                value = levels[outside].tolist()[0]
                raise ValueError(f"{key} has the value {value!r}, which is not among its levels")
        names = Counter(self.spec.column_names)
        names["Intercept"] += int((self.X[:, self.intercept] != 1).any())
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{twice[0]!r} names both a term and a column; rename the column")

    @property
    def y(self) -> np.ndarray:
        if self.response.shape[1] != 1 or self.response.model_spec.factor_contrasts:
            raise ValueError(f"the response {self.response_name!r} must be one column of numbers")
        return self.response.to_numpy(float)[:, 0]

    @cached_property
    def log_jacobian(self) -> np.ndarray:
        """For each row, what takes a log-density of `y` to the scale of the data's own response."""
        return log_slopes(self.formula, self.table)

    @property
    def intercept(self) -> np.ndarray:
        """Which column is the intercept, if any is."""
        return np.array(self.names) == "Intercept"

    def matrix(self, data: Table | pd.Series) -> tuple[np.ndarray, pd.Index]:
        """The design of new rows, with NaN where a value is missing; and their index."""
        if isinstance(data, pd.Series) and set(map(str, data.index)) >= self.formula.columns.keys():
            data = data.to_frame().T  # one row of a table
        data = as_table(cast(Table, data))
        find = name_finder(data.columns)
        columns = {name: column_of(data, find(name)) for name in self.formula.columns}
        complete, _ = _complete(columns, len(data))
        X = np.full((len(data), len(self.names)), np.nan)
        if complete.any():
            for name, column in columns.items():
                new, fitted = _select(column, complete), self.table[name]
                columns[name] = conform(new, fitted, category=self.is_category(name))
            X[complete] = _materialise(self.spec, self._values(columns), data.index[complete])[1]
        return X, data.index

    def _values(self, columns: dict[str, pd.Series]) -> dict[str, Any]:
        factors = {self._keys[id(f)]: f for term in self.formula.terms for f in term if f.columns}
        values = {key: factor.evaluate(columns) for key, factor in factors.items()}
        for key, value in values.items():
            if (levels := _levels(value)) is not None and (
                new := ~levels.isin(self._seen[key])
            ).any():
                raise unseen(key, levels[new].tolist()[0])
        return values

    def require_full_rank(self, rows: slice | np.ndarray = slice(None)) -> None:
        X = self.X[rows]
        if len(X) <= X.shape[1]:
            raise ValueError(
                f"{len(X)} rows cannot determine {X.shape[1]} coefficients without a penalty"
            )
        root = np.linalg.qr(
            np.vstack([np.linalg.qr(X[i : i + 8192], "r") for i in range(0, len(X), 8192)]), "r"
        )
        lengths = np.linalg.norm(root, axis=0)
        _, values, vectors = np.linalg.svd(root / np.where(lengths > 0, lengths, 1))
        if (lost := values < 1e-11 * values[0]).any():
            names = np.array(self.names)[np.abs(vectors[lost]).max(0) > 1e-6]
            raise ValueError(
                f"these columns are zero or repeat one another, so the data cannot tell their "
                f"effects apart: {', '.join(names)}. Drop one, or add a penalty"
            )

    def is_category(self, name: str) -> bool:
        return name in self.formula.categories or self.table[name].dtype.kind not in "fM"


def _complete(columns: dict[str, pd.Series], rows: int) -> tuple[np.ndarray, list[str]]:
    """Which rows have every value, and which columns lack some."""
    complete, gaps = np.ones(rows, bool), []
    for name, column in columns.items():
        if (missing := is_missing(column)).any():
            complete &= ~missing
            gaps.append(name)
    return complete, gaps


def _select(column: pd.Series, rows: np.ndarray) -> pd.Series:
    return pd.Series(column.array[rows], name=column.name, copy=False)


def _keys(factors: list[Expression]) -> dict[int, str]:
    """formulaic knows a factor by its text, so the intercept's 1 must not be a column's name."""
    taken = {factor.label for factor in factors if factor.columns}
    keys = {}
    for factor in factors:
        key = factor.label
        while not factor.columns and key in taken:
            key += " "
        keys[id(factor)] = key
    return keys


def _levels(value: Any) -> pd.Index | None:
    """The distinct values of a factor, if it is a category."""
    marked = getattr(value, "__formulaic_metadata__", None)
    if marked is not None and marked.kind is Factor.Kind.CATEGORICAL:
        value = value.__wrapped__
    elif not isinstance(value, pd.Series) or value.dtype.kind != "O":
        return None
    return pd.Index(pd.Series(value).unique().tolist(), tupleize_cols=False)


def _width(value: Any) -> int:
    return len(value) if isinstance(value, dict) else math.prod(np.shape(value)[1:])


def _materialise(terms: Any, values: dict[str, Any], labels: pd.Index) -> tuple[Any, np.ndarray]:
    rows = pd.DataFrame(index=range(len(labels)))
    try:
        with np.errstate(all="ignore"):
            matrix = terms.get_model_matrix(rows, context=values, na_action="ignore")
        numbers = matrix.to_numpy(float)
    except Exception as error:  # Each kind of factor has its own kinds.
        raise ValueError(f"cannot build the formula's terms: {error}") from None
    if not (finite := np.isfinite(numbers)).all():
        column = finite.all(0).argmin()
        raise ValueError(
            f"{matrix.columns[column]} is not a finite number in {(~finite[:, column]).sum():,} "
            f"rows, the first of them row {labels[finite[:, column].argmin()]}"
        )
    return matrix, numbers
