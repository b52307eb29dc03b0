import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import kink

from cusps import Potential, guarantee, operators, terms

RIDGE = terms.Quadratic(offset=np.zeros(2))
WIDE = np.array([[1.0, 2.0]])
ORDERS = {
    "a point on a line": (kink(), 0.5),
    "smooth": (RIDGE + terms.Logistic(WIDE) + terms.Huber(), 0.5),
    "spheres": (RIDGE + terms.BallDistance(operators.Repeat(2), offset=np.eye(2)), 0.5),
    "an ellipse": (RIDGE + terms.BallDistance(np.array([[1.0, 2.0], [0, 1], [1, 1]])), 0.5),
    "a kink of no weight": (RIDGE + terms.L1(weight=0), 0.5),
    "columns of very different sizes": (terms.Quadratic(np.diag([1e-6, 1e6])), 0.5),
    "hyperplanes": (RIDGE + terms.L1(), 0.25),
    "the tip of a norm": (RIDGE + terms.Norms(), 0.25),
    "a ball of no radius": (RIDGE + terms.BallDistance(radius=0), 0.25),
    "a cylinder": (RIDGE + terms.BallDistance(np.vstack([WIDE, 2 * WIDE])), 0.25),
    "a ball in each coordinate": (RIDGE + terms.BallDistance(groups=[0, 1]), 0.25),
    "a sphere and a plane": (RIDGE + terms.BallDistance() + terms.Hinge(WIDE), 0.25),
    "large": (terms.Quadratic() + terms.L1(sparse.eye_array(5000)), 0.25),
    "no quadratic": (terms.L1(), None),
    "Huber is not strongly convex": (terms.Huber(), None),
    "more columns than rows": (terms.Quadratic(WIDE) + terms.L1(), None),
    "a repeated column": (terms.Quadratic(np.arange(1.0, 6)[:, None] * [0.1, 0.3]), None),
    "a function": (RIDGE + Potential(jnp.sum), None),
}


@pytest.mark.parametrize("name", ORDERS)
def test_which_theorem_applies(name):
    target, order = ORDERS[name]
    found = guarantee(target)
    assert found.order == order
    assert (found.burn_in is None) == (order is None)
    assert str(found).startswith(found.reason)


def test_constants_of_the_kink():
    found = guarantee(kink(), step_size=0.1)
    assert (found.strong_convexity, found.contraction_rate, found.lipschitz) == (1, 1, 1)
    assert (found.growth, found.step_limit) == ((2, 1), 0.5)
    assert found.burn_in == np.ceil(np.log(1000) / 0.1)
    assert guarantee(kink(), step_size=0.5).order is None


@given(seed=st.integers(0, 10**6))
def test_the_constants_hold_at_random_points(seed):
    normal = np.random.default_rng(seed).normal
    smooth = (
        terms.Quadratic(normal(size=(5, 3)), offset=normal(size=5), weight=0.3)
        + terms.Huber(normal(size=(4, 3)), delta=2.0)
        + terms.Logistic(normal(size=(4, 3)), weight=5.0)
    )
    target = smooth + terms.Check(tau=0.2) + terms.Norms(normal(size=(4, 3)), weight=2.0)
    found, (x, y) = guarantee(target), normal(size=(2, 3)) * 10 ** normal()
    m, slope = found.growth
    assert np.linalg.norm(target.subgradient(x)) <= m + slope * np.linalg.norm(x)
    change = target.subgradient(x) - target.subgradient(y)
    assert change @ (x - y) >= found.strong_convexity * ((x - y) ** 2).sum()
    change = smooth.subgradient(x) - smooth.subgradient(y)
    assert np.linalg.norm(change) <= guarantee(smooth).lipschitz * np.linalg.norm(x - y)


def test_a_function_takes_the_users_constants_unless_they_are_false():
    target = Potential(lambda x: jnp.abs(x) + (x - 1) ** 2 / 2)
    assert "Cannot tell" in guarantee(target).reason
    true = {"init": 0.0, "strong_convexity": 1, "growth": (2, 1)}
    assert guarantee(target, **true).order == 0.25
    assert guarantee(target, **true, lipschitz=1).order == 0.5
    assert guarantee(target, **true | {"growth": (0.5, 1)}).order is None
    assert guarantee(target, **true | {"strong_convexity": 1.5, "growth": (2, 2)}).order is None
