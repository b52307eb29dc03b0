"""A formula and a table as checked matrices."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import formulaic
import numpy as np
import pandas as pd
import scipy
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as FormulaicTerm
from numpy.typing import ArrayLike

from cusps import checks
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
from cusps.data.effects import Effect, GroupEffect, Smooth
from cusps.data.expression import Expression
from cusps.data.formula import Formula, Term, names_in
from cusps.data.jacobian import log_slopes
from cusps.data.size import require_few_levels, require_room
from cusps.errors import DataWarning
from cusps.types import Entries


class Predictors(NamedTuple):
    """Some rows' design. `X` is NaN where a value is missing; the lists have an entry an effect."""

    X: np.ndarray
    labels: pd.Index
    effects: list[Entries]
    unseen: list[np.ndarray]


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
        values = {
            self._keys[_identity(f)]: f.evaluate(columns) for f in formula.factors if f.columns
        }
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
        self.effects: list[Effect] = [
            *(Smooth(written, columns, len(table)) for written in formula.smoothed),
            *(GroupEffect(written, columns, len(table)) for written in formula.grouped),
        ]
        if vet:
            self._vet()

    def _require_room(self, values: dict[str, Any]) -> None:
        widths = {key: _width(value) for key, value in values.items()}
        for key, levels in self._seen.items():
            require_few_levels(f"category {key!r}", len(levels), "levels")
            widths[key] = len(levels)
        terms = [
            [self._keys[_identity(f)] for f in term if f.columns] for term in self.formula.terms
        ]
        # Two lower bounds: a category loses at most one level, and only to another term.
        total = sum(math.prod(widths[k] - (k in self._seen) for k in term) for term in terms)
        widest = max(terms, key=lambda term: math.prod(map(widths.__getitem__, term)), default=[])
        columns = max(total, math.prod(widths[key] for key in widest))
        require_room(len(self.table), columns, ":".join(widest))

    def _for_formulaic(self, terms: list[Term]) -> Any:
        def factor(expression: Expression) -> Factor:
            method = "lookup" if expression.columns else "literal"
            return Factor(self._keys[_identity(expression)], eval_method=method)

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

    def amounts(self, name: str) -> np.ndarray:
        """The extra column of weights or counts, or else ones."""
        values = checks.finite_array(name, self.table.get(f"({name})", np.ones(len(self.table))))
        if values.min() < 0:
            raise ValueError(f"{name} must not be negative, but one is {values.min():g}")
        return values

    @property
    def weights(self) -> np.ndarray:
        """With a mean of 1 over the observations that have any."""
        weights, counts = self.amounts("weights"), self.amounts("counts")
        if not (used := (weights > 0) & (counts > 0)).any():
            raise ValueError("no row has a positive weight and count")
        weights = weights / weights.max()
        return weights / np.average(weights[used], weights=counts[used])

    def columns_of(self, option: str, names: Sequence[str]) -> list[int]:
        """Of the terms or columns that an option names."""
        known = {name: [index] for index, name in enumerate(self.names)}
        known |= {str(term).strip("`"): list(i) for term, i in self.spec.term_indices.items()}
        if isinstance(names, str) or not set(names) <= known.keys():
            raise ValueError(f"{option} must be a list of the formula's terms, not {names!r:.200}")
        return [index for name in names for index in known[name]]

    @property
    def intercept(self) -> np.ndarray:
        """Which column is the intercept, if any is."""
        return np.array(self.names) == "Intercept"

    @cached_property
    def fitted(self) -> Predictors:
        columns = {str(name): column for name, column in self.table.items()}
        found = [effect.matrix(columns, len(self.X)) for effect in self.effects]
        return Predictors(self.X, self.index, [f[0] for f in found], [f[1] for f in found])

    def predictors(self, data: Table | pd.Series) -> Predictors:
        """Of new rows. Without a column of groups, they are of groups that the fit never saw."""
        labels = self.formula.labels
        needed = self.formula.columns.keys() - labels
        if isinstance(data, pd.Series) and set(map(str, data.index)) >= needed:
            data = data.to_frame().T  # one row of a table
        data = as_table(cast(Table, data))
        find = name_finder(data.columns)
        names = [name for name in self.formula.columns if name in needed or find(name) in data]
        columns = {name: column_of(data, find(name)) for name in names}
        complete, _ = _complete(columns, len(data))
        X, count = np.full((len(data), len(self.names)), np.nan), int(complete.sum())
        if not count:
            nothing = [scipy.sparse.csr_array((len(X), len(e.labels))) for e in self.effects]
            return Predictors(X, data.index, nothing, [np.zeros(len(X))] * len(nothing))
        for name, column in columns.items():
            columns[name] = new = _select(column, complete)
            if name not in labels:
                columns[name] = conform(new, self.table[name], category=self.is_category(name))
        X[complete] = _materialise(self.spec, self._values(columns), data.index[complete])[1]
        found = [effect.matrix(columns, count) for effect in self.effects]
        spread = scipy.sparse.eye_array(len(X), format="csr")[:, complete]
        matrices, novel = ([spread @ own[i] for own in found] for i in (0, 1))
        return Predictors(X, data.index, matrices, cast(list[np.ndarray], novel))

    def _values(self, columns: dict[str, pd.Series]) -> dict[str, Any]:
        factors = {
            self._keys[_identity(f)]: f for term in self.formula.terms for f in term if f.columns
        }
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


def _identity(factor: Expression) -> tuple[str, bool]:
    """Unlike its `id`, this survives a copy."""
    return factor.label, bool(factor.columns)


def _keys(factors: list[Expression]) -> dict[tuple[str, bool], str]:
    """formulaic knows a factor by its text, so the intercept's 1 must not be a column's name."""
    taken = {factor.label for factor in factors if factor.columns}
    keys = {}
    for factor in factors:
        key = factor.label
        while not factor.columns and key in taken:
            key += " "
        keys[_identity(factor)] = key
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
