"""What the commands that fit a model share: their options, their checkpoint and their output."""

import hashlib
import inspect
import json
import sys
import warnings
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cusps.cli.output import Out, Overwrite, Seed, cache_folder, claim
from cusps.errors import CuspsWarning, OtherRunError

if TYPE_CHECKING:
    import pandas as pd

    from cusps.cli.owner import Owner
    from cusps.models.fit import Fit
    from cusps.types import Json

_FILES = "summary.csv", "fit.nc", "report.html"
_CHECKPOINT = "checkpoint.sqlite"
_JOBS: dict[str, _Job] = {}

Ess = Annotated[float | None, typer.Option(help="The effective sample size wanted.")]
MaxSeconds = Annotated[float, typer.Option(help="When the command stops, converged or not.")]
Scheduler = Annotated[str | None, typer.Option(help="The address of a Dask scheduler to work on.")]
KeptCheckpoint = Annotated[
    Path | None, typer.Option(help="A checkpoint file that is kept, even on success.")
]


@dataclass
class Answer:
    fit: Fit
    summary: pd.DataFrame
    files: dict[str, Callable[[Path], object]] = field(default_factory=dict)  # name: its writer
    shown: list[tuple[str, pd.DataFrame]] = field(default_factory=list)  # more tables, with titles


def _shared(
    *,
    ess: Ess = None,
    max_seconds: MaxSeconds = 600.0,
    seed: Seed = None,
    out: Out = None,
    overwrite: Overwrite = False,
    checkpoint: KeptCheckpoint = None,
    scheduler: Scheduler = None,
) -> None:
    """The options that every such command gains."""


def fitting(*more_files: str) -> Callable[[Callable[..., Answer]], Callable[..., None]]:
    """Make a command of `model(options, ...)`, where `options` are for `sample`."""

    def decorate(model: Callable[..., Answer]) -> Callable[..., None]:
        job = _JOBS[model.__name__] = _Job(model, (*_FILES, *more_files))

        def command(
            out: Path | None,
            overwrite: bool,
            checkpoint: Path | None,
            scheduler: str | None,
            **given: Json,
        ) -> None:
            claim(out, job.files, overwrite)
            paths = [name for name, value in given.items() if isinstance(value, Path)]
            given |= {name: str(given[name].absolute()) for name in paths}
            record = {"name": model.__name__, "given": given, "paths": paths}
            digest = hashlib.sha256(json.dumps(record).encode()).hexdigest()[:16]
            path = checkpoint or (out / _CHECKPOINT if out else cache_folder() / f"{digest}.sqlite")
            if out and path.resolve() in [(out / name).resolve() for name in job.files]:
                raise ValueError(f"the results would replace the checkpoint {path}")
            passing = not checkpoint and (not path.exists() or _owner(path).passing)
            try:
                job.run(record, path, passing, out, scheduler)
            except OtherRunError:
                if not passing or (out and not overwrite):
                    raise
                path.unlink()
                job.run(record, path, True, out, scheduler)

        own, shared = (
            list(inspect.signature(f, annotation_format=Format.FORWARDREF).parameters.values())
            for f in (model, _shared)
        )
        command.__signature__ = inspect.Signature(own[1:] + shared)  # type: ignore[attr-defined]
        command.__name__, command.__doc__ = model.__name__, model.__doc__
        command.__annotations__ = {}
        return command

    return decorate


def resume(
    checkpoint: Annotated[
        Path, typer.Argument(exists=True, help="A checkpoint, or the --out folder that holds one.")
    ],
    ess: Ess = None,
    max_seconds: MaxSeconds = 600.0,
    out: Out = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Go on with a command that was stopped, or extend it to a larger --ess."""
    path = checkpoint / _CHECKPOINT if checkpoint.is_dir() else checkpoint
    if not path.is_file():
        raise FileNotFoundError(
            f"{checkpoint} holds no checkpoint; a run that converges removes it"
        )
    owner = _owner(path)
    record = owner.command
    if record.get("name") not in _JOBS:
        raise ValueError(f"{path} was not made by a command; in Python, make the same call again")
    # Where to write and whom to connect to never come from the file.
    job = _JOBS[record["name"]]
    folder = out or (path.parent if path.name == _CHECKPOINT else None)
    others = owner.not_its_own(folder, job.files) if folder else []
    if others and not (out or overwrite or owner.passing):
        print(
            f"{folder} keeps its results. To save these, add --out or --overwrite.", file=sys.stderr
        )
        folder = None
    claim(folder, others, overwrite)
    record["given"] |= {"max_seconds": max_seconds} | ({"ess": ess} if ess else {})
    job.run(record, path, owner.passing, folder, scheduler)


def _owner(path: Path) -> Owner:
    from cusps.chains.archive import Archive
    from cusps.cli.owner import Owner

    with closing(Archive(path)) as archive:
        return Owner.of(archive)


@dataclass
class _Job:
    model: Callable[..., Answer]
    files: tuple[str, ...]

    def run(
        self, record: Json, path: Path, passing: bool, out: Path | None, scheduler: str | None
    ) -> None:
        """A `passing` checkpoint is removed unless it holds unfinished work."""
        from cusps.chains.archive import Archive
        from cusps.cli.owner import Owner

        given = {k: Path(v) if k in record["paths"] else v for k, v in record["given"].items()}
        options = {name: given.pop(name) for name in ("ess", "max_seconds", "seed")}
        archive, done = Archive(path, casual=passing), False
        try:
            # Results that are there now may be replaced, or else the command would not have begun.
            owner = Owner(record, passing).owning(out, self.files)
            # A checkpoint of another run must stay that run's; but it is kept from now, if asked.
            begun = archive.names("run")
            (replace(Owner.of(archive), passing=passing) if begun else owner).write(archive)
            with _client(scheduler) as client, _noting() as notes:
                answer = self.model(options | {"checkpoint": archive, "executor": client}, **given)
            owner.write(archive)
            self._report(answer, notes, out)
            done = answer.fit.converged
            owner.owning(None if done else out, self.files).write(archive)
        finally:
            unfinished = not done and archive.names("run")
            archive.close()
            if unfinished:
                print(f"The work so far is kept. To go on: cusps resume {path}", file=sys.stderr)
            elif passing:
                path.unlink()
        if not done:
            raise typer.Exit(1)

    def _report(self, answer: Answer, notes: list[str], out: Path | None) -> None:
        from cusps.data import tables
        from cusps.report.text import as_text

        fit, summary = answer.fit, answer.summary
        for note in notes:
            print(f"Warning: {note}", file=sys.stderr)
        remarks = [*fit.remarks, *(f"{title}:\n{as_text(table)}" for title, table in answer.shown)]
        print(fit.title, as_text(summary), *remarks, fit.verdict, sep="\n\n")
        if out:
            from cusps.report.page import page

            fit.save(out / "fit.nc")
            tables.write(summary, out / "summary.csv")
            for name, write in answer.files.items():
                write(out / name)
            report = page(fit.title, [fit.verdict, *remarks, *notes], summary, fit.figures())
            (out / "report.html").write_text(report, encoding="utf-8")
            print(f"Saved {', '.join([*_FILES, *answer.files])} in {out}")


@contextmanager
def _noting() -> Iterator[list[str]]:
    """A list that holds cusps's warnings once the block has ended."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CuspsWarning)
        yield notes
    notes += dict.fromkeys(str(w.message) for w in caught if isinstance(w.message, CuspsWarning))


def _client(address: str | None) -> AbstractContextManager[object]:
    if not address:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask: install cusps with the extra "cluster"') from None
    return Client(address, timeout=10)
