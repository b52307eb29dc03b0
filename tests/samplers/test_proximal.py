import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from clipping import proximal_law
from support import assert_moments, draws_of, slow

import cusps
from cusps import Potential, Proximal, terms
from cusps.chains import chains


def force(x):
    return jnp.sign(x) + x - 1


def gradient_of(target):
    """The same target with nothing but its gradient showing."""
    parts = [part.bind(target.shape) for part in target.parts]
    return Potential(grad=lambda x: sum(part.evaluate(x[:, None])[1][:, 0] for part in parts))


def lasso():
    X, y = support.diabetes()
    return terms.Quadratic(X, offset=y) + terms.L1(weight=5.0), *support.lasso_moments(X, y, 5.0)


def logistic():
    random = np.random.default_rng(0)
    X = np.column_stack([np.ones(30), 1 + 2 * random.normal(size=30)])
    signed = np.sign(X @ [-0.5, 1] + random.logistic(size=30))[:, None] * X
    moments = support.grid_moments(
        lambda x: np.logaddexp(0, -x @ signed.T).sum(1) + (x**2).sum(1) / 50,
        *[np.linspace(-7, 7, 401)] * 2,
    )
    return terms.Logistic(signed) + terms.Quadratic(weight=1 / 25), *moments


@pytest.mark.parametrize(
    "problem",
    [
        support.example_5_1,
        support.example_5_2,
        slow(lasso),
        logistic,
    ],
)
def test_defaults_are_within_one_percent_from_the_gradient_alone(problem):
    target, mean, variance = problem()
    trace = cusps.sample(
        gradient_of(target), Proximal(), init=np.zeros(target.shape), ess=50_000, seed=0
    )
    assert_moments(draws_of(trace), mean, variance, share=0.01)
    assert (trace.attrs["sampler"], trace.attrs["accuracy"]) == ("Proximal", "approximate")
    assert 0 <= trace.attrs["excess"] < 0.01
    assert 0 <= trace.attrs["clipped"] < 0.04


def test_student_tails():
    target = Potential(grad=lambda x: 6 * x / (5 + x**2))
    x = draws_of(cusps.sample(target, Proximal(), init=0.0, ess=50_000, seed=0))
    assert_moments(x, 0.0, 5 / 3, share=0.01)
    support.assert_mean(abs(x) > 3.3649, 0.02, 0.001)


def test_a_large_eta_has_its_own_law_and_a_warning():
    grid = np.linspace(-5, 6, 220)
    law = proximal_law(lambda x: abs(x) + (x - 1) ** 2 / 2, lambda x: np.sign(x) + x - 1, 0.4, grid)
    with pytest.warns(cusps.BiasWarning, match="clipped.*smaller eta"):
        trace = cusps.sample(Potential(grad=force), Proximal(0.4), init=0.0, draws=20_000, seed=0)
    assert abs(law @ grid - support.KINK_MEAN) > 0.03
    assert_moments(draws_of(trace), law @ grid, law @ (grid - law @ grid) ** 2)


def test_known_quadratics_go_into_the_proposal():
    X, y = support.diabetes()
    trace = cusps.sample(terms.Quadratic(X, offset=y), Proximal(eta=1.0), seed=0)
    covariance = np.linalg.inv(X.T @ X)
    assert_moments(draws_of(trace), covariance @ X.T @ y, np.diag(covariance))
    assert trace.attrs["clipped"] == 0


def test_far_away_and_badly_scaled():
    scales = np.array([1e-6, 1.0, 1e6])
    target = Potential(grad=jax.grad(lambda x: jnp.abs(x / scales - 1000).sum()))
    x = draws_of(cusps.sample(target, Proximal(), init=np.zeros(3), seed=0))
    assert_moments(x / scales, 1000.0, 2.0, share=0.01)


@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
def test_a_numpy_gradient_gives_the_traced_draws_in_double_precision():
    def in_place(x):
        x -= 1e8
        return np.sign(x) + x

    options = {"sampler": Proximal(0.02), "init": np.full(2, 1e8), "draws": 50, "warmup": 0}
    with pytest.raises(TypeError, match="numpy=True"):
        cusps.sample(Potential(grad=in_place), **options)
    plain = cusps.sample(Potential(grad=in_place, numpy=True), seed=0, **options)
    traced = cusps.sample(Potential(grad=lambda x: force(x - 1e8) + 1), seed=0, **options)
    np.testing.assert_allclose(draws_of(plain) - 1e8, draws_of(traced) - 1e8, atol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
def test_no_lane_waits_and_timing_changes_no_draw(monkeypatch):
    def run(draws):
        return cusps.sample(
            Potential(grad=force), Proximal(), init=0.0, chains=256, draws=draws, seed=0
        )

    trace = run(500)
    useful = (trace.sample_stats["gradient_calls"] + 1).sum()  # one more call finds the centre
    assert 0.8 < useful / trace.attrs["gradient_calls"] < 1.02
    monkeypatch.setattr(chains, "_CHUNK_SECONDS", 0.01)
    np.testing.assert_array_equal(draws_of(run(40)), draws_of(trace)[:, :40])


def test_a_gradient_that_is_not_finite_is_an_error():
    with pytest.raises(cusps.DivergenceError, match="not finite"):
        cusps.sample(Potential(grad=jnp.sqrt), Proximal(0.5), init=1.0, seed=0)
