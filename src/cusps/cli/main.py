"""The `cusps` command. Nothing slow is imported until a subcommand runs."""

import sys
import warnings

import typer

from cusps.cli.models import lasso, predict, quantile, trend
from cusps.cli.study import study

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in quantile, lasso, trend, predict, study:
    app.command()(command)


@app.callback()
def _describe() -> None:
    """Bayesian sampling when the potential has kinks."""


def main() -> None:
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
    try:
        app()
    except (ValueError, TypeError, ArithmeticError, MemoryError, OSError) as error:
        sys.exit(f"Error: {error}")
