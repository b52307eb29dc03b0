import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal, sparse

from cusps import operators as op
from cusps import terms
from cusps.geometry.shortcuts import Variation
from cusps.geometry.spectral import SpectralFrame, wave_axes

RANDOM = np.random.default_rng(0)
KERNEL, MASK, X = (
    RANDOM.normal(size=(3, 4)),
    RANDOM.random((6, 8)) < 0.5,
    RANDOM.normal(size=(6, 8)),
)

SEPARABLE = np.outer([1.0, 0, -3, 2], [0.5, 2, 1])


def differences(x):
    return np.stack([np.diff(x, axis=a, append=x.take([-1], a)) for a in (0, 1)], -1)


def blocks(x):
    return (x[::2, ::2] + x[1::2, ::2] + x[::2, 1::2] + x[1::2, 1::2]) / 4


def waves(x):
    return (np.fft.fft2(x, norm="ortho") * MASK)[..., None].view(float)


CASES = {
    "difference": (op.Difference((0, 1)), differences),
    "reflect": (op.Convolution(KERNEL), lambda x: ndimage.convolve(x, KERNEL)),
    "wrap": (op.Convolution(KERNEL, "wrap"), lambda x: ndimage.convolve(x, KERNEL, mode="wrap")),
    "valid": (op.Convolution(KERNEL, "valid"), lambda x: signal.convolve2d(x, KERNEL, "valid")),
    "separable": (op.Convolution(SEPARABLE), lambda x: ndimage.convolve(x, SEPARABLE)),
    "mask": (op.Mask(MASK), lambda x: x * MASK),
    "downsample": (op.Downsample(2), blocks),
    "fourier": (op.Fourier(MASK), waves),
    "linear": (op.Linear(lambda x: jnp.cumsum(x * X, 1), (6, 8)), lambda x: (x * X).cumsum(1)),
    "composed": (
        op.Downsample(2) @ op.Convolution(KERNEL),
        lambda x: blocks(ndimage.convolve(x, KERNEL)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_its_adjoint_and_its_matrix(name):
    operator, plain = CASES[name]
    matrix = np.column_stack([plain(e.reshape(6, 8)).ravel() for e in np.eye(48)])
    y = np.random.default_rng(1).normal(size=plain(X).shape)
    r = (plain(X) - y).ravel()
    np.testing.assert_allclose(operator(X), plain(X), atol=1e-12)
    assert terms.L1(operator, offset=y).value(X) == pytest.approx(np.abs(r).sum())
    gradient = terms.Quadratic(operator, offset=y).subgradient(X)
    np.testing.assert_allclose(gradient.ravel(), r @ matrix, atol=1e-11)
    own = sparse.csr_array(operator.bind((6, 8)).matrix(48)).toarray()
    np.testing.assert_allclose(own, matrix, atol=1e-12)


@pytest.mark.parametrize("name", ["reflect", "mask", "downsample", "fourier", "difference"])
def test_colour_passes_through(name):
    operator, plain = CASES[name]
    colour = np.stack([X, X**2, 1 - X], -1)
    np.testing.assert_allclose(operator(colour)[:, :, 1], plain(X**2), atol=1e-12)


@settings(max_examples=8)
@given(st.integers(1, 11), st.integers(1, 11), st.booleans())
@example(11, 10, False)  # by Fourier transforms
def test_every_way_to_convolve_is_scipys(rows, columns, separable):
    random = np.random.default_rng(0)
    kernel, x = random.normal(size=(rows, columns)), random.normal(size=(12, 13, 2))
    kernel = np.outer(kernel[:, 0], kernel[0]) if separable else kernel
    blur = op.Convolution(kernel)
    np.testing.assert_allclose(blur(x), ndimage.convolve(x, kernel[..., None]), atol=1e-11)
    assert (blur.back(x**2, x.shape) * x).sum() == pytest.approx((blur(x) * x**2).sum())


def test_total_variation_of_a_flat_image():
    variation, flat = terms.Norms(op.Difference()), np.full((4, 5), 7.0)
    assert variation.value(flat) == 0
    assert not variation.subgradient(flat).any()


def test_the_fast_total_variation_is_the_term():
    term, x = terms.Norms(op.Difference(), weight=X**2).bind((6, 8)), RANDOM.normal(size=(48, 3))
    with jax.enable_x64():
        for fast, plain in zip(Variation(term).evaluate(x), term.evaluate(x), strict=True):
            np.testing.assert_allclose(fast, plain, atol=1e-12)


@settings(max_examples=15)
@given(st.tuples(st.integers(5, 9), st.integers(1, 8), st.integers(1, 6)))
def test_a_spectral_frame_is_invertible_and_pull_is_its_transpose(shape):
    random, size = np.random.default_rng(0), np.prod(shape)
    spectrum = 1 + np.abs(np.fft.rfftn(random.normal(size=shape), axes=wave_axes(shape)))
    frame = SpectralFrame(random.normal(size=size), 1 + random.random(size), spectrum, shape)
    eye = np.eye(size)
    np.testing.assert_allclose(frame.to_z(frame.to_x(eye)), eye, atol=1e-5)
    np.testing.assert_allclose(
        frame.pull(eye), frame.stretch(eye).T, rtol=0, atol=1e-6 * spectrum.max()
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: op.Linear(jnp.abs, 3), "not linear"),
        (lambda: op.Linear(lambda x: x + 1, 3), "not linear"),
        (lambda: op.Mask(X), "True and False"),
        (lambda: op.Mask(MASK)(X.T), r"shape \(6, 8\), but x has \(8, 6\)"),
        (lambda: op.Downsample(4)(X), "blocks of 4"),
        (lambda: op.Convolution(np.ones((9, 9)))(X), "does not fit"),
        (lambda: (np.eye(3) @ op.Difference())(X), "B gives shape"),
        (lambda: terms.L1(jnp.cumsum), "operators.Linear"),
    ],
)
def test_bad_operators_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
