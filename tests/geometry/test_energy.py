import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cusps import Potential, operators, terms
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.geometry.shortcuts import Gram, PointCloud, Screened


def evaluate(energy, z):
    with jax.enable_x64():
        return [np.asarray(a) for a in energy(jnp.asarray(z.T))]


def assert_same_as_terms(target, frame, z, **options):
    energy = Energy([part.bind(target.shape) for part in target.parts], frame, **options)
    values, gradients = evaluate(energy, z)
    for x, value, gradient in zip(frame.to_x(z), values, gradients.T, strict=True):
        assert value == pytest.approx(target.value(x), rel=1e-10)
        if "softness" not in options:
            np.testing.assert_allclose(gradient, frame.pull(target.subgradient(x)), atol=1e-7)
    return {type(piece) for piece in energy.of_x + energy.of_z}


@given(seed=st.integers(0, 10**6), dense=st.booleans(), chains=st.sampled_from([2, 4]))
def test_any_frame_keeps_the_potential(seed, dense, chains):
    normal = np.random.default_rng(seed).normal
    target = (
        terms.Quadratic(normal(size=(40, 5)), offset=normal(size=40), weight=normal(size=40) ** 2)
        + terms.Quadratic(offset=1.0)
        + terms.L1(weight=2.0)
        + terms.Huber(sparse.csr_array(normal(size=(3, 5))))
        + terms.Check(normal(size=(7, 5)), offset=normal(size=7), tau=0.3)
        + terms.BallDistance(operators.Repeat(6), offset=normal(size=(6, 5)), radius=2.5)
    )
    frame = Frame(normal(size=5), normal(size=(5, 5) if dense else 5))
    assert {Gram, PointCloud} <= assert_same_as_terms(target, frame, normal(size=(chains, 5)))


@pytest.mark.parametrize("reach", [1.0, 3.0, 100.0])
@pytest.mark.parametrize("options", [{}, {"softness": 0.5}])
def test_screening_is_exact_inside_and_outside_its_ball(reach, options):
    normal = np.random.default_rng(0).normal
    target = terms.Check(normal(size=(6000, 3)), offset=normal(size=6000), tau=0.7)
    frame, z = Frame(np.zeros(3), 0.02 * np.eye(3)), reach * normal(size=(4, 3))
    assert Screened in assert_same_as_terms(target, frame, z, fitted=True, **options)


@pytest.mark.parametrize("outlier", [0.0, 1e12])
def test_distances_on_a_data_point_and_beside_an_outlier(outlier):
    Y = 1e8 + np.random.default_rng(0).normal(size=(9, 4))
    Y[0] += outlier
    term = terms.Norms(operators.Repeat(9), offset=Y)
    values, gradients = evaluate(Energy([term.bind((4,))], Frame(np.zeros(4), np.ones(4))), Y)
    for y, value, gradient in zip(Y, values, gradients.T, strict=True):
        assert value == pytest.approx(term.value(y))
        assert np.linalg.norm(gradient - term.subgradient(y)) <= 1 + 1e-6


def test_a_function_sees_its_data_as_it_is_now():
    data = {"centre": np.zeros(3)}
    target = Potential(lambda x: jnp.abs(x - data["centre"]).sum())
    before = target.bind((3,)).program
    assert target.value(np.ones(3)) == 3
    data["centre"] = np.full(3, 5.0)
    assert target.value(np.ones(3)) == 12
    assert target.bind((3,)).program == before
    assert (
        Potential(lambda x: 2.0 * x).bind(()).program
        != Potential(lambda x: 3.0 * x).bind(()).program
    )
