"""The terms that add up to a target.

Each is `Term(operator=None, *, offset=0.0, weight=1.0)` and means sum_i weight_i * loss(r_i), with
r = operator @ x - offset. `Constraint` takes bounds instead, and `Poisson` counts.
"""

from cusps.terms.ball_distance import BallDistance
from cusps.terms.check import Check
from cusps.terms.constraint import Constraint
from cusps.terms.hinge import Hinge
from cusps.terms.huber import Huber
from cusps.terms.l1 import L1
from cusps.terms.logistic import Logistic
from cusps.terms.norms import Norms
from cusps.terms.poisson import Poisson
from cusps.terms.quadratic import Quadratic

__all__ = [
    "L1",
    "BallDistance",
    "Check",
    "Constraint",
    "Hinge",
    "Huber",
    "Logistic",
    "Norms",
    "Poisson",
    "Quadratic",
]
