"""`cusps quantile`, `lasso`, `horseshoe`, `trend` and `predict`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import cusps
from cusps.cli.job import Answer, fitting
from cusps.cli.output import Out, Overwrite, claim

if TYPE_CHECKING:
    import pandas as pd

    from cusps.models.runs import ModelOptions

Data = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="A CSV, TSV, Parquet or xlsx file.")
]
Formula = Annotated[str, typer.Argument(help='Such as "log(wage) ~ education + region".')]
Loss = Annotated[str, typer.Option(help="gaussian, laplace, huber, logistic or hinge.")]
Unpenalised = Annotated[
    list[str] | None, typer.Option(help="A term that is not to be shrunk; repeatable.")
]
Weights = Annotated[
    str | None, typer.Option(help="A column of weights, whose scale does not matter.")
]


def _table(
    path: Path, formula: str, *others: str | None, clusters: str | None = None
) -> pd.DataFrame:
    """The file, with the formula's categories and the clusters' labels as they are typed."""
    from cusps.data.formula import Formula, names_in
    from cusps.data.tables import read

    def codes(columns: list[str]) -> set[str]:
        parsed = Formula(formula, columns, lambda names: [n for n in names if n not in extra])
        labels = {clusters} - {*parsed.columns, *parsed.response_columns}
        return {name for name in parsed.codes | labels if name and name not in others}

    extra = [name for name in (*others, clusters) if name]
    return read(path, [*names_in(formula), *extra], codes)


@fitting()
def quantile(
    options: ModelOptions,
    data: Data,
    formula: Formula,
    tau: Annotated[
        list[float] | None,
        typer.Option(help="A quantile between 0 and 1; repeatable. Default 0.5."),
    ] = None,
    weights: Weights = None,
    counts: Annotated[
        str | None, typer.Option(help="A column: how many rows each row stands for.")
    ] = None,
    clusters: Annotated[
        str | None, typer.Option(help="A column that marks dependent rows.")
    ] = None,
    penalty: Annotated[float, typer.Option(help="The weight of an L1 penalty.")] = 0.0,
) -> Answer:
    """Quantile regression, with calibrated intervals."""
    levels = tau if tau and len(tau) > 1 else (tau or [0.5])[0]
    table = _table(data, formula, weights, counts, clusters=clusters)
    fit = cusps.quantile_regression(
        formula,
        table,
        levels,
        weights=weights,
        counts=counts,
        clusters=clusters,
        penalty=penalty,
        **options,
    )
    return Answer(fit, fit.summary())


@fitting()
def lasso(
    options: ModelOptions,
    data: Data,
    formula: Formula,
    penalty: Annotated[float | None, typer.Option(help="Lambda. By default it is learned.")] = None,
    loss: Loss = "gaussian",
    groups: Annotated[
        bool, typer.Option("--groups", help="Penalise each term as a group.")
    ] = False,
    ridge: Annotated[float, typer.Option(help="The elastic net's quadratic part.")] = 0.0,
    unpenalised: Unpenalised = None,
    weights: Weights = None,
) -> Answer:
    """The Bayesian lasso. "y ~ ." uses every other column."""
    fit = cusps.lasso(
        formula,
        _table(data, formula, weights),
        penalty,
        loss=loss,
        groups=groups,
        ridge=ridge,
        unpenalised=unpenalised or (),
        weights=weights,
        **options,
    )
    return Answer(fit, fit.summary())


@fitting()
def horseshoe(
    options: ModelOptions,
    data: Data,
    formula: Formula,
    loss: Loss = "gaussian",
    unpenalised: Unpenalised = None,
    weights: Weights = None,
) -> Answer:
    """Find the few columns that matter. "y ~ ." uses every other column."""
    table, free = _table(data, formula, weights), unpenalised or ()
    fit = cusps.horseshoe(formula, table, loss=loss, unpenalised=free, weights=weights, **options)
    return Answer(fit, fit.summary())


@fitting("changes.csv", "outliers.csv", "forecast.csv")
def trend(
    options: ModelOptions,
    data: Data,
    columns: Annotated[list[str], typer.Argument(help="The series, one column each.")],
    x: Annotated[
        str | None, typer.Option("--x", help="A column of numbers or dates. By default, the row.")
    ] = None,
    order: Annotated[
        int, typer.Option(help="0 for a level, 1 for a slope too, 2 for a curvature.")
    ] = 1,
    period: Annotated[
        list[float] | None, typer.Option(help="A season's length in steps, such as 12; repeatable.")
    ] = None,
    regressor: Annotated[
        list[str] | None, typer.Option(help="A further column, such as holidays; repeatable.")
    ] = None,
    ahead: Annotated[int | None, typer.Option(min=1, help="Forecast so many new values.")] = None,
    change: Annotated[
        float | None, typer.Option(help="Also give the probability of a change larger than this.")
    ] = None,
    monotone: Annotated[str | None, typer.Option(help="increasing or decreasing.")] = None,
) -> Answer:
    """The trend of one or several series, with its changes, outliers and forecast."""
    from cusps.data.columns import require_column
    from cusps.data.tables import read, write

    if change is not None and not change > 0:
        raise ValueError(f"--change must be positive, not {change:g}")
    if ahead and regressor:
        raise ValueError(
            "--ahead cannot know the regressors; give their future rows to `cusps predict`"
        )
    table = read(data, names := [*columns, *([x] if x else []), *(regressor or ())])
    for name in names:
        require_column(name, table.columns)
    if not x and table.attrs["empty_rows"]:
        raise ValueError("the file has empty rows, which may or may not be gaps; name --x")
    y, others = (
        table[columns if len(columns) > 1 else columns[0]],
        table[regressor] if regressor else None,
    )
    fit = cusps.trend_filter(
        y,
        table[x] if x else None,
        order,
        period=period,
        regressors=others,
        monotone=monotone,
        **options,
    )
    more = {"change_probability": fit.change_probability(change)} if change else {}
    lists = {"changes": fit.changes(), "outliers": fit.outliers()} if "changes" in fit.trace else {}
    shown = []
    if ahead:
        lists["forecast"] = fit.predict(fit.ahead(ahead), observation=True)
        shown.append(("Forecast of new values", lists["forecast"]))
    files = {f"{name}.csv": partial(write, own) for name, own in lists.items()}
    return Answer(fit, fit.summary().assign(**more), {**files}, shown)


def predict(
    fit: Annotated[
        Path, typer.Argument(exists=True, help="A fit.nc, or the folder that holds it.")
    ],
    data: Data,
    x: Annotated[str | None, typer.Option("--x", help="For a trend, the column of x.")] = None,
    observation: Annotated[
        bool, typer.Option("--observation", help="Give the interval for a new response.")
    ] = False,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict from a saved fit, as predictions.csv in --out or else on the screen."""
    from cusps.data import tables
    from cusps.data.columns import require_column
    from cusps.models.regression import Regression
    from cusps.models.trend.fit import TrendFit

    claim(out, ["predictions.csv"], overwrite)
    model = cusps.load(fit / "fit.nc" if fit.is_dir() else fit)
    if isinstance(model, TrendFit):
        if x is None:
            raise ValueError("name the column of x with --x")
        table = tables.read(data, [x])
        require_column(x, table.columns)
        others = table if "regressors" in model.trace else None
        result = model.predict(table[x], regressors=others, observation=observation)
    elif isinstance(model, Regression):
        fitted, names = model.design.table, model.design.formula.columns
        texts = {name for name in names if fitted[name].dtype.kind == "O"}
        table = tables.read(
            data, names.keys() - model.design.formula.labels or names, lambda _: texts
        )
        result = model.predict(table, observation=observation).rename_axis("row")
    else:
        raise ValueError(f"{fit} is a restored image, which predicts nothing")
    if empty := result.isna().all(axis=1).sum():
        print(f"Warning: {empty:,} rows lack a value, and have no prediction.", file=sys.stderr)
    if result.columns.nlevels > 1:
        result.columns = result.columns.map("{0[0]}_{0[1]:g}".format)
    tables.write(result, out / "predictions.csv" if out else sys.stdout)
    if out:
        print(f"Saved {len(result):,} predictions in {out / 'predictions.csv'}")
    if not model.converged:
        sys.exit(f"Error: these predictions are unsound. {model.verdict}")
