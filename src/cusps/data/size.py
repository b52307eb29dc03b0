"""The limits on a design's size, which are checked before anything large is built."""

import psutil

MOST_COLUMNS = 200_000
_MOST_LEVELS = 2000
_COPIES = 3  # the columns as they are built, the matrix, and the matrix in standard units


def require_few_levels(what: str, count: int, unit: str) -> None:
    if count > _MOST_LEVELS:
        raise ValueError(f"{what} has {count:,} {unit}, over {_MOST_LEVELS:,}")


def require_room(rows: int, columns: int, widest: str) -> None:
    needed = 8 * _COPIES * rows * columns
    if columns > MOST_COLUMNS or needed > psutil.virtual_memory().total:
        raise ValueError(
            f"the design is too large: {rows:,} rows by at least {columns:,} columns would take "
            f"{needed / 1e9:,.1f} GB, and the limits are this machine's memory and "
            f"{MOST_COLUMNS:,} columns. Its widest term is {widest}"
        )
