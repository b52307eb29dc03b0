"""The terms that add up to a target.

Each is `Term(operator=None, *, offset=0.0, weight=1.0)` and means sum_i weight_i * loss(r_i), with
r = operator @ x - offset. `Constraint` takes bounds instead.
"""

from cusps.targets.constraint import Constraint
from cusps.targets.losses.ball_distance import BallDistance
from cusps.targets.losses.check import Check
from cusps.targets.losses.hinge import Hinge
from cusps.targets.losses.huber import Huber
from cusps.targets.losses.l1 import L1
from cusps.targets.losses.logistic import Logistic
from cusps.targets.losses.norms import Norms
from cusps.targets.losses.quadratic import Quadratic

__all__ = [
    "L1",
    "BallDistance",
    "Check",
    "Constraint",
    "Hinge",
    "Huber",
    "Logistic",
    "Norms",
    "Quadratic",
]
