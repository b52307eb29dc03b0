"""A self-contained HTML report."""

import base64
import io
from collections.abc import Sequence
from html import escape

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

_MOST_ROWS = 500
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem } img { max-width: 100% } table { border-collapse: collapse; border: 0 }
td, th { padding: 0.15rem 0.8rem; text-align: right; border: 0; border-bottom: 1px solid #ddd }
"""


def _paragraph(text: str) -> str:
    """Lines after the first are a table."""
    first, _, table = escape(text).partition("\n")
    return f"<p>{first}</p>" + (f"<pre>{table}</pre>" if table else "")


def page(title: str, notes: Sequence[str], table: pd.DataFrame, figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    plt.close(figure)
    encoded = base64.b64encode(picture.getvalue()).decode()
    cut = (
        f"<p>The first {_MOST_ROWS} rows; summary.csv has all.</p>"
        if len(table) > _MOST_ROWS
        else ""
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1>
{"".join(map(_paragraph, notes))}
<img alt="A plot of the fit" src="data:image/png;base64,{encoded}">
<p>lower and upper bound the 95% interval.</p>{cut}
{table.head(_MOST_ROWS).to_html(float_format="{:.4g}".format, border=0)}
</html>
"""
