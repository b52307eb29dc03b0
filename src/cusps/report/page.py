"""A self-contained HTML report."""

import base64
import io
from collections.abc import Sequence
from html import escape

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from cusps.report.text import leading, rounded

_MOST_ROWS = 200
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
figure { margin: 2rem 0 } figcaption { color: #444 }
h1 { font-size: 1.3rem } img { max-width: 100% } table { border-collapse: collapse; border: 0 }
td, th { padding: 0.15rem 0.8rem; text-align: right; border: 0; border-bottom: 1px solid #ddd }
"""


def _paragraph(text: str) -> str:
    """Lines after the first are a table."""
    first, _, table = escape(text).partition("\n")
    return f"<p>{first}</p>" + (f"<pre>{table}</pre>" if table else "")


def _picture(words: str, figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    plt.close(figure)
    encoded = base64.b64encode(picture.getvalue()).decode()
    image = f'<img alt="A plot of the fit" src="data:image/png;base64,{encoded}">'
    return f"<figure>{image}<figcaption>{escape(words)}</figcaption></figure>"


def page(
    title: str, notes: Sequence[str], table: pd.DataFrame, figures: Sequence[tuple[str, Figure]]
) -> str:
    table, cut = leading(table, _MOST_ROWS, _MOST_ROWS)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1>
{"".join(map(_paragraph, notes))}
{"".join(_picture(*figure) for figure in figures)}
<p>lower and upper bound the 95% interval. {cut and f"{cut} summary.csv has all."}</p>
{rounded(table).to_html(border=0)}
</html>
"""
