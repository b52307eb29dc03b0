"""How often 95% intervals hold a quantile's true line, beside R's quantreg.

`python quantile_coverage.py [TABLES]` needs `Rscript`, with quantreg, on the path.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from tables import header, row

import cusps

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from coverage_grid import Cell

GRID = [
    Cell("normal", 0.5, 100),
    Cell("normal", 0.05, 100),
    Cell("normal", 0.9, 100, growing=True),
    Cell("normal", 0.25, 500, growing=True),
    Cell("normal", 0.95, 10_000, growing=True),
    Cell("t2", 0.5, 100, growing=True),
    Cell("t2", 0.95, 100),
    Cell("t2", 0.05, 500, growing=True),
    Cell("Cauchy", 0.75, 100),
    Cell("Cauchy", 0.95, 200),
    Cell("Cauchy", 0.1, 500, growing=True),
    Cell("Cauchy", 0.05, 10_000),
    Cell("lognormal", 0.05, 100),
    Cell("lognormal", 0.5, 200, growing=True),
    Cell("lognormal", 0.95, 500, growing=True),
    Cell("lognormal(0, 2)", 0.9, 500),
    Cell("normal", 0.5, 100, leverage=True),
    Cell("normal", 0.9, 200, leverage=True),
    Cell("t2", 0.25, 500, growing=True, leverage=True),
    Cell("lognormal", 0.9, 500, growing=True, leverage=True),
    Cell("normal", 0.5, 200, cluster=4),
    Cell("t2", 0.9, 500, growing=True, cluster=10),
    Cell("normal", 0.25, 2000, cluster=50),
    Cell("lognormal", 0.9, 2000, cluster=50),
    Cell("Poisson", 0.5, 100),
    Cell("Poisson", 0.8, 500),
    Cell("Poisson", 0.95, 200, growing=True),
    Cell("normal", 0.98, 100),
    Cell("Cauchy", 0.03, 100),
]
METHODS = "rank", "nid", "ker", "boot"

# Rank inversion and the bootstrap take minutes a cell past 2,000 rows. Only the bootstrap, in its
# wild gradient form, knows of clusters.
R = """
suppressMessages(library(quantreg))
given <- commandArgs(TRUE); tau <- as.numeric(given[2]); set.seed(0)
ends <- function(table, method) tryCatch(suppressWarnings({
  clustered <- anyDuplicated(table$id) > 0
  if (clustered && method != "boot" || nrow(table) > 2000 && method %in% c("rank", "boot")) stop()
  fit <- rq(y ~ x, tau, table, method = if (nrow(table) > 2000) "fn" else "br")
  found <- coef(if (clustered) summary(fit, se = "boot", cluster = table$id, R = 100)
    else if (method == "boot") summary(fit, se = "boot", R = 100)
    else if (method == "rank") summary(fit, se = "rank", alpha = 0.05, iid = FALSE)
    else summary(fit, se = method))
  if (method == "rank") c(found[, 2:3]) else found[, 1] + 1.96 * c(-found[, 2], found[, 2])
}), error = function(e) rep(NA, 4))
tables <- read.csv(given[1])
for (table in split(tables, tables$seed))
  cat(sapply(c("rank", "nid", "ker", "boot"), ends, table = table), "\\n")
"""


def quantreg(cell, tables):
    """Intervals as (method, table, end, term). One that failed is NaN, and holds nothing."""
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "peer.R"), Path(folder, "tables.csv")
        script.write_text(R)
        pd.concat(cell.table(seed).assign(seed=seed) for seed in range(tables)).to_csv(data)
        text = subprocess.check_output(["Rscript", script, data, str(cell.tau)], text=True)
    ends = np.array(text.replace("NA", "nan").split(), float)
    return ends.reshape(tables, len(METHODS), 2, 2).swapaxes(0, 1)


def measure(job):
    cell, tables = job
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    each = [[cell.intervals(seed) for seed in range(tables)], *quantreg(cell, tables)]
    return [None if np.isnan(found).all() else cell.score(found) for found in each]


def shown(cell, score):
    if score is None:
        return ""
    width = "" if cell.noise == "Poisson" else f" ({score[1]:.2f})"
    return "{:.0f}, {:.0f}".format(*100 * score[0]) + width


def main(tables=500):
    header("% held for the intercept, the slope (width)", "cusps", *METHODS)
    scores = []
    with multiprocessing.get_context("spawn").Pool() as pool:
        found = pool.imap(measure, [(cell, int(tables)) for cell in GRID])
        for cell, each in zip(GRID, found, strict=True):
            row(cell, *(shown(cell, score) for score in each))
            scores.append([score[0].min() if score else np.nan for score in each])
    row("worst", *(f"{100 * worst:.0f}" for worst in np.nanmin(scores, axis=0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
