"""What a checkpoint knows of the command that made it."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from cusps.chains.archive import Archive
from cusps.cli.output import cache_folder
from cusps.types import Json

_FORMAT_1_RESULTS = ["summary.csv", "fit.nc", "report.html", "restored.png"] + [
    f"{name}.tif" for name in ("mean", "mode", "sd", "lower", "upper")
]


@dataclass(frozen=True)
class Owner:
    """Only a `passing` checkpoint, which nobody asked for, is ever removed.

    `results` has the digests of the files that it may replace unasked: its own unconverged ones.
    """

    command: dict[str, Json]
    passing: bool
    results: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, archive: Archive) -> Owner:
        record = archive.get("owner")
        return cls(**record[0]) if record else _of_format_1(archive)

    def write(self, archive: Archive) -> None:
        archive.put({"owner": (asdict(self), {})})

    def owning(self, folder: Path | None, names: Sequence[str]) -> Owner:
        return replace(self, results=list(_digests(folder, names).values()) if folder else [])

    def not_its_own(self, folder: Path, names: Sequence[str]) -> list[str]:
        return [
            name for name, found in _digests(folder, names).items() if found not in self.results
        ]


def _digests(folder: Path, names: Sequence[str]) -> dict[str, str]:
    found = {}
    for name in names:
        with suppress(FileNotFoundError), (folder / name).open("rb") as file:
            found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def _of_format_1(archive: Archive) -> Owner:
    """It did not record whether it was asked for, so it is kept unless it lies in the cache. The
    results beside it are its own if they have its seed and did not converge."""
    from cusps.models.load import load

    command, folder = (archive.get("command") or ({}, {}))[0], archive.path.parent
    if command.get("name") == "quantile":
        command["given"] |= {"counts": command["given"]["weights"], "weights": None}
    owner = Owner(command, passing=folder.resolve() == cache_folder().resolve())
    with suppress(OSError, ValueError):
        fit, seed = load(folder / "fit.nc"), archive.get("seed")
        if command and seed and fit.trace.attrs["seed"] == seed[0]["seed"] and not fit.converged:
            return owner.owning(folder, _FORMAT_1_RESULTS)
    return owner
