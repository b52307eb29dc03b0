"""The reported bias against the true one: on a grid in one dimension, by formula for Gaussians."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from support import draws_of, kink, ula_law

import cusps
from cusps import ULA, Potential, terms

pytestmark = pytest.mark.filterwarnings("ignore::cusps.BiasWarning")
Y = np.array([-0.8, 0.1, 0.4, 1.3, 2.9, 3.0, 4.2])


def on_a_line(potential, low, high, step_size):
    """The true Wasserstein-2 bias and the target's sd. Kinks fall between the grid's nodes."""
    grid = np.arange(low, high, 0.005) + 0.0025
    exact = np.exp(potential(grid).min() - potential(grid))
    exact /= exact.sum()
    law = ula_law(lambda x: (potential(x + 1e-6) - potential(x - 1e-6)) / 2e-6, step_size, grid)
    levels = (np.arange(100_000) + 0.5) / 100_000
    own, true = (np.interp(levels, np.maximum(p, 0).cumsum(), grid) for p in (law, exact))
    return np.sqrt(np.mean((own - true) ** 2)), true.std()


def gaussian(precisions, step_size):
    variances = 1 / precisions / (1 - step_size * precisions / 2)
    return np.linalg.norm(variances**0.5 - precisions**-0.5), np.sqrt((1 / precisions).sum())


def rotated(precisions):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(precisions.size,) * 2))[0]
    return terms.Quadratic(axes, offset=1.0, weight=precisions), partial(gaussian, precisions)


CASES = {
    "kink": (kink(), partial(on_a_line, lambda x: abs(x) + (x - 1) ** 2 / 2, -5, 6)),
    "sharp kink": (
        terms.L1(weight=4.0) + terms.Quadratic(),
        partial(on_a_line, lambda x: 4 * abs(x) + x**2 / 2, -4, 4),
    ),
    "skewed": (
        terms.Check(tau=0.9, weight=3.0) + terms.Quadratic(),
        partial(on_a_line, lambda x: 3 * np.maximum(0.1 * x, -2.7 / 3 * x) + x**2 / 2, -4, 6),
    ),
    "example 5.1": (
        terms.L1(np.ones((7, 1)), offset=Y, weight=0.5) + terms.Quadratic(),
        partial(on_a_line, lambda x: abs(x[:, None] - Y).sum(1) / 2 + x**2 / 2, -4, 5),
    ),
    "Gaussian 1": rotated(np.ones(1)),
    "Gaussian 10": rotated(np.geomspace(0.3, 3, 10)),
    "Gaussian 100": rotated(np.geomspace(1, 3, 100)),
}
PAIRS = [(name, step) for name in CASES for step in (0.4, 0.1, 0.02)]
PAIRS += [("kink", 0.001), ("Gaussian 1", 1.8)]


@pytest.mark.parametrize(("name", "step_size"), PAIRS)
def test_reported_bias_errs_high_but_not_far(name, step_size):
    target, truth = CASES[name]
    attrs, (true_bias, _) = cusps.sample(target, ULA(step_size), seed=0).attrs, truth(step_size)
    assert attrs["bias"] + attrs["bias_error"] >= true_bias
    # Across a kink paths converge at order 3/4 and laws at order 1, so the measure grows loose.
    assert attrs["bias"] <= 4 * max(0.02 / step_size, 1) ** 0.25 * true_bias


@pytest.mark.parametrize("tolerance", [0.2, 0.05, None])
@pytest.mark.parametrize("name", CASES)
def test_tolerance_is_met_without_waste(name, tolerance):
    target, truth = CASES[name]
    attrs = cusps.sample(target, ULA(tolerance=tolerance), seed=0).attrs
    true_bias, spread = truth(attrs["step_size"])
    allowed = (tolerance or 0.02) * spread
    assert allowed / 10 < true_bias <= attrs["bias"] + attrs["bias_error"] <= allowed


def test_tolerance_from_a_gradient_alone_far_from_the_start_and_cold():
    target = Potential(grad=lambda x: (jnp.sign(x - 500) + x - 501) / 4)
    trace = cusps.sample(target, ULA(tolerance=0.05), init=0.0, inverse_temperature=4, seed=0)
    true_bias, spread = CASES["kink"][1](trace.attrs["step_size"] / 4)
    assert true_bias <= trace.attrs["bias"] <= 0.05 * spread
    assert np.abs(draws_of(trace)[:, 0] - 500.5).max() < 4


def test_a_hopeless_tolerance_is_refused_with_its_cost():
    target = terms.Quadratic(weight=[1.0, 1e8])
    with pytest.raises(ValueError, match=r"iterations a chain, roughly .* hours.*cusps.sample"):
        cusps.sample(target, ULA(), seed=0)


def test_the_measure_can_be_switched_off_and_changes_no_draw():
    with_it, without = (cusps.sample(kink(), ULA(0.1, bias=b), seed=0) for b in (True, False))
    assert "bias" not in without.attrs
    np.testing.assert_array_equal(draws_of(with_it), draws_of(without))
