"""The checkpoint file: named records of JSON and arrays in an SQLite database.

SQLite makes each write all or nothing, adds to the file without rewriting it, and locks it.
"""

import io
import itertools
import json
import os
import sqlite3
import time
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cusps.types import Json

FORMAT_VERSION = 2
SAVE_SECONDS = 5.0
_APPLICATION = int.from_bytes(b"cusp")
_PART_BYTES = 2**18  # Small parts stay in the processor's cache on their way to the file.
_COST_SHARE = 0.04  # of the time, at most, goes on saving

Record = tuple[dict[str, Json], dict[str, np.ndarray]]


class Archive:
    """A `casual` one was not asked for, so a job that ends within seconds writes no draws to it."""

    def __init__(self, path: str | os.PathLike[str], *, casual: bool = False) -> None:
        self.path = Path(path)
        self._next_save = time.monotonic() + SAVE_SECONDS
        self._quiet_until = self._next_save if casual else 0.0
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        with self._explained():
            self._database = sqlite3.connect(
                self.path.absolute(), timeout=0, isolation_level=None, check_same_thread=False
            )
        try:
            with self._explained():
                self._open()
        except BaseException:
            self.close()
            raise

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next_save

    @property
    def wanted(self) -> bool:
        return time.monotonic() >= self._quiet_until

    def put(self, records: dict[str, Record], drop: Iterable[str] = ()) -> None:
        """Drop some records and write others, as one step."""
        self.begin_put(records, drop)
        self.wait()

    def begin_put(self, records: dict[str, Record], drop: Iterable[str] = ()) -> None:
        """The same in the background. The arrays must not change before `wait` has returned."""
        self.wait()
        if self.wanted:
            self._next_save = time.monotonic() + SAVE_SECONDS
        self._writing = self._writer.submit(self._put, records, drop)

    def wait(self) -> None:
        """For the write under way, and raise its error."""
        if writing := self._writing:
            writing.exception()  # Ctrl-C in here leaves it to be waited for again.
            self._writing = None
            writing.result()

    def get(self, name: str) -> Record | None:
        self.wait()
        with self._explained():
            query = "SELECT data FROM records WHERE name = ? ORDER BY part"
            if not (data := b"".join(row[0] for row in self._database.execute(query, (name,)))):
                return None
            with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as packed:
                arrays = dict(packed)
            arrays.pop("allow_pickle", None)  # NumPy 2.1 saved that option as an array.
            return json.loads(str(arrays.pop(""))), arrays

    def names(self, prefix: str) -> list[str]:
        self.wait()
        with self._explained():
            query = "SELECT name FROM records WHERE part = 0 AND name BETWEEN ? AND ? ORDER BY name"
            return [row[0] for row in self._database.execute(query, (prefix, prefix + "~"))]

    def each(self, prefix: str) -> Iterator[Record]:
        return (record for name in self.names(prefix) if (record := self.get(name)))

    def close(self) -> None:
        self._writer.shutdown()
        self._database.close()

    def _put(self, records: dict[str, Record], drop: Iterable[str]) -> None:
        began = time.monotonic()
        with self._explained(), self._database as database:
            database.execute("BEGIN")
            for name in [*drop, *records]:
                database.execute("DELETE FROM records WHERE name = ?", (name,))
            for name, (facts, arrays) in records.items():
                text = {"": np.array(json.dumps(facts, default=_plain))}
                np.savez(_Rows(database, name), allow_pickle=False, **(text | arrays))
        self._next_save = max(self._next_save, began + (time.monotonic() - began) / _COST_SHARE)

    def _open(self) -> None:
        run = self._database.execute
        for setting in "locking_mode = EXCLUSIVE", "trusted_schema = OFF", "page_size = 65536":
            run(f"PRAGMA {setting}")
        with self._database:
            run("BEGIN EXCLUSIVE")
            names = "application_id", "user_version", "page_count", "page_size"
            kind, version, pages, size = (run(f"PRAGMA {name}").fetchone()[0] for name in names)
            if new := not self.path.stat().st_size:
                run("CREATE TABLE records (name, part, data, PRIMARY KEY (name, part))")
                run(f"PRAGMA application_id = {_APPLICATION}")
            elif kind != _APPLICATION or self.path.stat().st_size < pages * size:
                raise sqlite3.DatabaseError("its header does not fit")
            elif version > FORMAT_VERSION:
                raise RuntimeError(f"{self.path} was written by a later cusps; upgrade to open it")
            run(f"PRAGMA user_version = {FORMAT_VERSION}")  # A read-only place fails here, early.
            self.version: int = FORMAT_VERSION if new else version
            if not new:
                self._database.rollback()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
                raise OSError(f"the checkpoint {self.path} is in use by another run") from None
            raise OSError(
                f"cannot write the checkpoint {self.path} ({error}): the disk may be full, or the "
                "folder missing or read-only. What it held before is whole"
            ) from None
        except (sqlite3.DatabaseError, zipfile.BadZipFile, EOFError, ValueError) as error:
            raise ValueError(
                f"{self.path} is cut off, or is not a checkpoint of cusps ({error}). It was left "
                "as it is"
            ) from None
        except RuntimeError as error:
            raise ValueError(str(error)) from None


class _Rows(io.RawIOBase):
    """A file that becomes the parts of one record."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database, self._name, self._numbers = database, name, itertools.count()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        if not self._database.in_transaction:
            # A full disk has undone the write, and zipfile is adding its index on the way out.
            raise sqlite3.OperationalError("the write was undone")
        view = memoryview(data).cast("B")
        for at in range(0, len(view), _PART_BYTES):
            row = self._name, next(self._numbers), view[at : at + _PART_BYTES]
            self._database.execute("INSERT INTO records VALUES (?, ?, ?)", row)
        return len(view)


def _plain(value: np.ndarray) -> Json:
    return value.tolist()
