"""Default calls on targets that defeat samplers, over twenty seeds."""

import sys
import warnings
from pathlib import Path

from tables import header, row

import cusps

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from hard_targets import HARD, outcome


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    header("target", "converged, of 20", "largest error among those")
    for name in HARD:
        outcomes = [outcome(name, seed) for seed in range(20)]
        errors = [errors.max() for converged, errors in outcomes if converged]
        row(name, len(errors), f"{max(errors):.1f}" if errors else "none")
