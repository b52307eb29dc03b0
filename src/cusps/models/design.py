"""A formula and a table as checked matrices."""

import warnings
from collections.abc import Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd

from cusps.errors import DataWarning
from cusps.models.formula import CONTEXT, Formula, require_column

_MOST_LEVELS = 2000
EXTRA_COLUMNS = "(weights)", "(clusters)"  # where a design's table keeps these


def as_table(data: Any) -> pd.DataFrame:
    if isinstance(data, dict) and all(map(np.isscalar, data.values())):
        data = [data]
    try:
        table = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    except (TypeError, ValueError):
        raise TypeError("data must be a DataFrame, or a dict of equally long columns") from None
    return table.rename(columns=str)


def clean_column(column: Any, *, category: bool = False) -> pd.Series:
    """Floats, or text if it is a category. Numbers stored as text never become one unasked."""
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"the data has two columns named {column.columns[0]!r}")
    if column.dtype.kind in "mM" and not category:
        raise ValueError(
            f"column {column.name!r} holds dates or times; turn it into a number first"
        )
    if column.dtype.kind in "biuf" and not isinstance(column.dtype, pd.CategoricalDtype):
        numbers = column.astype(float)
        whole = category and np.isfinite(numbers).all() and (numbers % 1 == 0).all()
        return numbers.astype(int) if whole else numbers
    text = column.astype(str).str.strip().astype(object)
    text = text.where(column.notna() & (text != ""))
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = list(dict.fromkeys(column.cat.categories.astype(str).str.strip()))
        return text.astype(pd.CategoricalDtype(levels))
    levels = text.value_counts()
    names = levels.index.to_series()
    if not category:
        numbers = pd.to_numeric(names, errors="coerce")
        if numbers.notna().all():
            return pd.to_numeric(text).astype(float)
        numeric = names.str.fullmatch(
            r"[-+\u2212(<>$€£ ]*[\d.,' \xa0\u202f]*\d[\d.,]*(e[-+]?\d+)?[)%$€£ ]*"
        )
        if levels[numeric].sum() >= levels.sum() / 2 or numeric.mean() > 0.5:
            value = names[numbers.isna()].iloc[0]
            raise ValueError(
                f"column {column.name!r} looks like numbers, but holds {value!r}. Correct or blank "
                f"such values, or write C({column.name}) if it is a category"
            )
        if (twice := names.str.lower().duplicated(keep=False)).any():
            raise ValueError(
                f"column {column.name!r} has categories that differ only in case: "
                f"{sorted(names[twice])[:4]}. Unify them, or write C({column.name})"
            )
    return text


class Design:
    """The matrix `X` and response `y` of the rows that are complete.

    `table` holds those rows of the columns used, `extra` ones included. It is all that is needed to
    build the same design again, as a `saved` one.
    """

    def __init__(
        self, formula: str, data: Any, extra: dict[str, Any] | None = None, *, saved: bool = False
    ) -> None:
        data = as_table(data)
        set_aside = [values for values in (extra or {}).values() if isinstance(values, str)]
        self.formula = Formula(formula, list(data.columns), set_aside)
        if not saved:
            self.formula.refuse_idle_powers()
        used = self._clean(data, [*self.formula.response_columns, *self.formula.columns])
        for name, values in (extra or {}).items():
            if isinstance(values, str):
                require_column(values, list(data.columns))
                values = data[values]
            if np.shape(values) != (len(data),):
                raise ValueError(
                    f"{name} must name a column, or hold one value for each of {len(data)} rows"
                )
            used[f"({name})"] = np.asarray(values)
        complete = used.notna().all(axis=1)
        if not complete.any():
            raise ValueError("no row has a value in every column that the model uses")
        self.dropped = int((~complete).sum())
        if self.dropped:
            gaps = ", ".join(used.columns[used.isna().any()])
            message = (
                f"Dropped {self.dropped:,} of {len(used):,} rows for missing values in {gaps}."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
            used = used[complete]
        self.table = self._clean(used, list(used.columns)).reset_index(drop=True)
        for name in self.formula.columns:
            column = self.table[name]
            if self.is_category(name) and column.nunique() > _MOST_LEVELS:
                raise ValueError(
                    f"category {name!r} has {column.nunique():,} levels, over {_MOST_LEVELS:,}"
                )
        matrix = _materialise(self.formula.terms, self.table, used.index)
        self.spec, self.names, self.X = (
            matrix.model_spec,
            list(matrix.columns),
            matrix.to_numpy(float),
        )
        if not self.names:
            raise ValueError("the formula has no term to the right of ~")
        self.response = _materialise(self.formula.response, self.table, used.index)
        self.response_name = self.formula.text.split("~")[0].strip()

    @property
    def y(self) -> np.ndarray:
        if self.response.shape[1] != 1 or self.response.model_spec.factor_contrasts:
            raise ValueError(f"the response {self.response_name!r} must be one column of numbers")
        return self.response.to_numpy(float)[:, 0]

    @property
    def intercept(self) -> np.ndarray:
        """Which column is the intercept, if any is."""
        return np.array(self.names) == "Intercept"

    def matrix(self, data: Any) -> tuple[np.ndarray, pd.Index]:
        """The design of new rows, with NaN where a value is missing; and their index."""
        data = as_table(data)
        for name in self.formula.columns:
            require_column(name, list(data.columns))
        new = self._clean(data, list(self.formula.columns), like=self.table)
        complete = new.notna().all(axis=1).to_numpy()
        new = new[complete]
        for name in new.columns:
            known = self.table[name]
            if self.is_category(name):
                if not (seen := new[name].isin(known.unique())).all():
                    unseen = new[name][~seen].tolist()[0]
                    raise ValueError(
                        f"column {name!r} has the category {unseen!r}, which the fit never saw"
                    )
                new[name] = new[name].astype(known.dtype)
            elif len(new) and new[name].dtype.kind != "f":
                raise ValueError(f"column {name!r} must hold numbers, not {new[name].iloc[0]!r}")
        X = np.full((len(data), len(self.names)), np.nan)
        if complete.any():
            X[complete] = _materialise(self.spec, new.reset_index(drop=True), new.index).to_numpy(
                float
            )
        return X, data.index

    def require_full_rank(self, rows: Any = slice(None)) -> None:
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
        return name in self.formula.categories or self.table[name].dtype.kind != "f"

    def _clean(self, data: pd.DataFrame, names: Sequence[str], like: Any = None) -> pd.DataFrame:
        """`like` is the fitted table, whose text columns stay text in new rows."""
        columns = {}
        for name in names:
            column = data[name]
            if name not in EXTRA_COLUMNS:
                text = like is not None and like[name].dtype.kind not in "fi"
                if text and column.dtype.kind in "biuf":
                    column = column.astype(object).where(column.notna())
                column = clean_column(column, category=text or name in self.formula.categories)
            if like is None and isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.remove_unused_categories()
            columns[name] = column
        return pd.DataFrame(columns, index=data.index, copy=False)


def _materialise(terms: Any, table: pd.DataFrame, labels: pd.Index) -> Any:
    try:
        with np.errstate(all="ignore"):
            matrix = terms.get_model_matrix(table, context=CONTEXT, na_action="ignore")
    except formulaic.errors.FormulaicError as error:
        raise ValueError(str(error)) from None
    for name in matrix.columns:
        if not (finite := np.isfinite(matrix[name].to_numpy(float))).all():
            raise ValueError(
                f"{name} is not a finite number in {(~finite).sum():,} rows, the first of them row "
                f"{labels[finite.argmin()]}"
            )
    return matrix
