"""The `cusps` command. Nothing slow is imported until a subcommand runs."""

import atexit
import gc
import os
import sys
import warnings
from contextlib import suppress

import typer

from cusps.cli.job import resume
from cusps.cli.models import horseshoe, lasso, predict, quantile, trend
from cusps.cli.output import cache_folder
from cusps.cli.restore import restore
from cusps.cli.study import study

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in quantile, lasso, horseshoe, trend, restore, predict, resume, study:
    app.command()(command)


@app.callback()
def _describe() -> None:
    """Bayesian sampling when the potential has kinks."""
    with suppress(OSError):  # Without a home to write to, code is compiled anew each time.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**28))


def main() -> None:
    # A fifth of a short command would go on looking for garbage among imported modules.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
    try:
        app()
    except (ValueError, TypeError, ArithmeticError, MemoryError, OSError) as error:
        sys.exit(f"Error: {error}")
