"""Print Markdown tables, and say where figures go."""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
