"""`cusps quantile`, `lasso`, `trend` and `predict`."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import cusps
from cusps.cli.output import Out, Overwrite, Seed, claim

_FILES = "summary.csv", "fit.nc", "report.html"

Data = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="A CSV, TSV, Parquet or xlsx file.")
]
Formula = Annotated[str, typer.Argument(help='Such as "log(wage) ~ education + region".')]
Ess = Annotated[float | None, typer.Option(help="The effective sample size wanted. Default 1000.")]
MaxSeconds = Annotated[float, typer.Option(help="When each run stops sampling, converged or not.")]


def quantile(
    data: Data,
    formula: Formula,
    tau: Annotated[
        list[float] | None,
        typer.Option(help="A quantile between 0 and 1; repeatable. Default 0.5."),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="A column: how often each row counts.")
    ] = None,
    clusters: Annotated[
        str | None, typer.Option(help="A column that marks dependent rows.")
    ] = None,
    penalty: Annotated[float, typer.Option(help="The weight of an L1 penalty.")] = 0.0,
    ess: Ess = None,
    max_seconds: MaxSeconds = 600.0,
    seed: Seed = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Quantile regression, with calibrated intervals."""
    levels: Any = tau if tau and len(tau) > 1 else (tau or [0.5])[0]
    options: Any = {"weights": weights, "clusters": clusters, "penalty": penalty}
    options |= {"ess": ess, "max_seconds": max_seconds, "seed": seed}
    _run(
        data,
        f"{formula} {weights or ''} {clusters or ''}",
        out,
        overwrite,
        lambda t: cusps.quantile_regression(formula, t, levels, **options),
    )


def lasso(
    data: Data,
    formula: Formula,
    penalty: Annotated[float | None, typer.Option(help="Lambda. By default it is learned.")] = None,
    loss: Annotated[
        str, typer.Option(help="gaussian, laplace, huber, logistic or hinge.")
    ] = "gaussian",
    groups: Annotated[
        bool, typer.Option("--groups", help="Penalise each term as a group.")
    ] = False,
    ridge: Annotated[float, typer.Option(help="The elastic net's quadratic part.")] = 0.0,
    ess: Ess = None,
    max_seconds: MaxSeconds = 600.0,
    seed: Seed = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """The Bayesian lasso. "y ~ ." uses every other column."""
    options: Any = {"loss": loss, "groups": groups, "ridge": ridge}
    options |= {"ess": ess, "max_seconds": max_seconds, "seed": seed}
    _run(
        data, formula, out, overwrite, lambda table: cusps.lasso(formula, table, penalty, **options)
    )


def trend(
    data: Data,
    columns: Annotated[list[str], typer.Argument(help="The series, one column each.")],
    x: Annotated[
        str | None, typer.Option("--x", help="A column of numbers or dates. By default, the row.")
    ] = None,
    order: Annotated[int, typer.Option(help="0 for steps, 1 for lines, 2 for parabolas.")] = 1,
    change: Annotated[
        float | None, typer.Option(help="Also give the probability of a change larger than this.")
    ] = None,
    ess: Ess = None,
    max_seconds: MaxSeconds = 600.0,
    seed: Seed = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Trend filtering of one or several series."""
    if change is not None and not change > 0:
        raise ValueError(f"--change must be positive, not {change:g}")

    def fit(table: Any) -> Any:
        from cusps.cli.tables import dates
        from cusps.models.formula import require_column

        for name in [*columns, *([x] if x else [])]:
            require_column(name, list(table.columns))
        if not x and table.attrs["empty_rows"]:
            raise ValueError("the file has empty rows, which may or may not be gaps; name --x")
        y = table[columns if len(columns) > 1 else columns[0]]
        options: Any = {"ess": ess, "max_seconds": max_seconds, "seed": seed}
        return cusps.trend_filter(y, dates(table[x]) if x else None, order, **options)

    def more(fit: Any) -> dict[str, Any]:
        return {"change_probability": fit.change_probability(change)} if change else {}

    _run(data, " ".join([*columns, x or ""]), out, overwrite, fit, more)


def predict(
    fit: Annotated[
        Path, typer.Argument(exists=True, help="A fit.nc, or the folder that holds it.")
    ],
    data: Data,
    x: Annotated[str | None, typer.Option("--x", help="For a trend, the column of x.")] = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict from a saved fit, as predictions.csv in --out or else on the screen."""
    from cusps.cli import tables
    from cusps.models.formula import require_column

    claim(out, ["predictions.csv"], overwrite)
    model = cusps.load(fit / "fit.nc" if fit.is_dir() else fit)
    table = tables.read(data, x or model.trace.attrs.get("formula", ""))
    if model.model == "trend filter":
        if x is None:
            raise ValueError("name the column of x with --x")
        require_column(x, list(table.columns))
        result = model.predict(tables.dates(table[x]))
    else:
        result = model.predict(table).rename_axis("row")
    if result.columns.nlevels > 1:
        result.columns = [f"{name}_{tau:g}" for name, tau in result.columns]
    tables.write(result, out / "predictions.csv" if out else sys.stdout)
    if out:
        print(f"Saved {len(result):,} predictions in {out / 'predictions.csv'}")
    if not model.converged:
        sys.exit(f"Error: these predictions are unsound. {model.verdict}")


def _run(
    data: Path,
    mentioned: str,
    out: Path | None,
    overwrite: bool,
    make: Callable[[Any], Any],
    more: Callable[[Any], dict[str, Any]] = lambda fit: {},
) -> None:
    from cusps.cli import tables
    from cusps.models.fit import as_text

    claim(out, _FILES, overwrite)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cusps.CuspsWarning)
        fit = make(tables.read(data, mentioned))
    notes = list(
        dict.fromkeys(str(w.message) for w in caught if isinstance(w.message, cusps.CuspsWarning))
    )
    for note in notes:
        print(f"Warning: {note}", file=sys.stderr)
    summary = fit.summary().assign(**more(fit))
    print(f"{fit.title}\n\n{as_text(summary)}\n\n{fit.verdict}")
    if out:
        from cusps.report.page import page

        fit.save(out / "fit.nc")
        tables.write(summary, out / "summary.csv")
        report = page(fit.title, [fit.verdict, *notes], summary, fit.plot())
        (out / "report.html").write_text(report, encoding="utf-8")
        print(f"Saved {', '.join(_FILES)} in {out}")
    if not fit.converged:
        raise typer.Exit(1)
