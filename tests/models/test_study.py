"""Small versions of benchmarks/ula_claims.py. The theorems give lower bounds on the orders."""

import numpy as np
import pytest
import support
from support import draws_of, kink

import cusps
from cusps import terms

STEPS = [0.05, 0.025, 0.0125, 0.00625]
SPHERES = terms.BallDistance(offset=[-0.5, 0]) + terms.BallDistance(offset=[0.5, 0])
LASSO = terms.Quadratic(np.array([[1.0, 0.3], [0.2, 1.0]]), offset=[1.0, -0.2]) + terms.L1()


@pytest.mark.parametrize(
    ("target", "order"),
    [
        (support.example_5_1()[0], 0.5),
        (SPHERES + terms.Quadratic(), 0.5),
        (support.example_5_2()[0], 0.25),
        (LASSO, 0.25),
    ],
    ids=["example 5.1", "spheres", "example 5.2", "lasso"],
)
def test_orders_are_at_least_the_theorems(target, order):
    study = cusps.convergence_study(target, STEPS, p=[1, 2, 4], time=3, seed=0)
    assert study.guarantee.order == order
    assert (study.orders.loc[["L1", "L2", "L4"], "lower"] >= order).all()
    assert (study.table["L1"] < study.table["L2"]).all()
    if "across" in study.table:
        assert study.orders.loc["across", "order"] == pytest.approx(0.5, abs=0.1)


def gaussian_error(step):
    """The stationary distance on N(0, 1) between ULA and 32 coupled steps, in closed form."""
    coarse, fine, noise = 1 - step, 1 - step / 32, 2 * step / 32
    shared = noise * (fine ** np.arange(32)).sum() / (1 - coarse * fine**32)
    return np.sqrt(32 * noise / (1 - coarse**2) + noise / (1 - fine**2) - 2 * shared)


def test_a_gaussians_error_and_crossings_match_their_formulas():
    target = terms.Quadratic() + terms.L1(weight=1e-9)
    study = cusps.convergence_study(target, [0.04, 0.02], time=20, chains=2048, seed=0)
    for step in study.table.index:
        error = study.curves.loc[step, "L2"].iloc[10:].mean()
        assert error == pytest.approx(gaussian_error(step), rel=0.015)
        # The density at 0 times the mean distance moved within a step.
        across = 2 / 3 * np.sqrt(2 * step) / np.pi
        assert study.table.loc[step, "across"] == pytest.approx(across, rel=0.06)
    order, _, upper = study.orders.loc["L2"]
    exact = np.log2(gaussian_error(0.04) / gaussian_error(0.02))
    assert abs(order - exact) < support.ERRORS * (upper - order) / 1.96 < 0.15


def test_the_error_does_not_grow_with_time():
    curve = cusps.convergence_study(kink(), [0.4, 0.2], time=400, seed=0).curves.loc[0.2, "L2"]
    assert curve.iloc[-10:].mean() == pytest.approx(curve.iloc[:10].mean(), rel=0.1)


@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
def test_the_start_is_forgotten_at_rate_mu():
    target, sampler = kink() + terms.Quadratic(), cusps.ULA(0.002, bias=False)
    near, far = (
        draws_of(cusps.sample(target, sampler, init=x, draws=1000, warmup=0, seed=0))
        for x in (0, 50)
    )
    bound = 50 * np.exp(-cusps.guarantee(target).contraction_rate * 0.002 * np.arange(1, 1001))
    assert (np.abs(near - far).mean(0) <= bound).all()


def test_without_noise_a_chain_on_a_kink_is_always_crossing():
    warm, cold = (
        cusps.convergence_study(
            terms.L1() + terms.Quadratic(), STEPS, time=3, inverse_temperature=beta, seed=0
        )
        for beta in (1, 10_000)
    )
    assert (cold.table["across"] > 3 * warm.table["across"]).all()
    assert cold.orders.loc["across", "upper"] < 0.25
