"""The folder that a command writes its results to."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

Out = Annotated[Path | None, typer.Option(help="A folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace results already there.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same results.")]


def claim(folder: Path | None, names: Iterable[str], overwrite: bool) -> None:
    """Fail before any work is done if the results could not be written, or would replace others."""
    if folder is None:
        return
    taken = [name for name in names if (folder / name).exists()]
    if taken and not overwrite:
        raise FileExistsError(
            f"{folder} already holds {', '.join(taken)}. Choose another --out, or add --overwrite"
        )
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write to {folder}")


def cache_folder() -> Path:
    """For compiled code, and for the checkpoints of commands that have no --out."""
    return platformdirs.user_cache_path("cusps", appauthor=False, ensure_exists=True)
