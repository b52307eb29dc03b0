import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from skimage import data, transform

from cusps import operators as op
from cusps.operators.complex import Complex
from cusps.operators.projection import Shaped

RANDOM = np.random.default_rng(0)
MASK = RANDOM.random((6, 6)) < 0.6


@pytest.mark.parametrize("size", [31, 32])
def test_radon_is_scikit_images(size):
    x, angles = (
        transform.resize(data.shepp_logan_phantom(), (size, size), 0, anti_aliasing=False),
        [0, 17, 45, 90, 200],
    )
    np.testing.assert_allclose(op.Radon(angles, size)(x), transform.radon(x, angles), atol=1e-9)


@pytest.mark.parametrize(
    ("operator", "shape"),
    [
        (op.Radon([0, 30, 100], 6), (6, 6, 3)),
        (Shaped(RANDOM.normal(size=(5, 36)), (6, 6), (5,)), (6, 6)),
        (Shaped(sparse.random_array((40, 36), density=0.02, rng=0), (6, 6), (8, 5)), (6, 6)),
        (Complex(op.Fourier(MASK)), (6, 6, 2)),
        (op.Difference(spacing=[2, 1, 0.5]), (3, 4, 5)),
        (op.Downsample(2) @ op.Convolution(RANDOM.random((3, 3))), (6, 6)),
        (op.Linear(lambda x: jnp.cumsum(x, 0) * MASK, (6, 6)), (6, 6)),
    ],
)
def test_under_jit_grad_and_vmap_the_gradient_is_the_adjoint(operator, shape):
    x = RANDOM.normal(size=(2, *shape))
    r = RANDOM.normal(size=operator.output_shape(shape))
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda x: (operator(x) * r).sum())))(x)
    np.testing.assert_allclose(values, [(operator(own) * r).sum() for own in x], atol=1e-4)
    np.testing.assert_allclose(slopes[1], operator.back(r, shape), atol=1e-4)


def test_a_complex_image_is_transformed_as_one():
    x = RANDOM.normal(size=(6, 6, 2))
    expected = np.fft.fft2(x @ [1, 1j], norm="ortho") * MASK
    np.testing.assert_allclose(Complex(op.Fourier(MASK))(x) @ [1, 1j], expected, atol=1e-12)
