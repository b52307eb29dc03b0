"""`cusps study`."""

import runpy
from pathlib import Path
from typing import Annotated

import typer

import cusps
from cusps.cli.output import Out, Overwrite, Seed, claim

_FILES = "study.csv", "orders.csv", "curves.csv", "study.png"


def study(
    script: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            help="A Python file, which is run. It defines `target`, and `init` if need be.",
        ),
    ],
    step: Annotated[
        list[float] | None, typer.Option(help="A step size; repeat it. By default, five that suit.")
    ] = None,
    p: Annotated[
        list[float] | None,
        typer.Option("--p", help="The power of the error; repeatable. Default 2."),
    ] = None,
    time: Annotated[float | None, typer.Option(help="Step size times iterations.")] = None,
    chains: Annotated[int | None, typer.Option(help="Pairs of chains. Default 256.")] = None,
    inverse_temperature: float = 1.0,
    seed: Seed = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure ULA's error against its step size, and fit the order."""
    if script.suffix != ".py":
        raise ValueError(f"{script} is not a Python file that defines `target`")
    claim(out, _FILES, overwrite)
    names = runpy.run_path(str(script))
    if "target" not in names:
        raise ValueError(f"{script} must define `target` at its top level")
    result = cusps.convergence_study(
        names["target"],
        step,
        p=p or 2,
        time=time,
        init=names.get("init"),
        chains=chains,
        inverse_temperature=inverse_temperature,
        seed=seed,
    )
    print(result)
    if out:
        for name, table in zip(_FILES, (result.table, result.orders, result.curves), strict=False):
            table.to_csv(out / name)
        result.plot().savefig(out / _FILES[-1], dpi=130)
        print(f"Saved {', '.join(_FILES)} in {out}")
