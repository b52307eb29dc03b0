import jax
import numpy as np
import pytest

from cusps import precision, terms
from cusps.geometry.single import SingleTerm, rounded

ROWS, SIZE = 3000, 20


def framed_term(kind, wild=0.0, **options):
    random = np.random.default_rng(0)
    matrix, offset = random.normal(size=(ROWS, SIZE)) / ROWS**0.5, random.normal(size=ROWS)
    offset[0] += wild
    return kind(matrix, offset=offset, **options).bind((SIZE,))


def assert_same(term):
    z = np.random.default_rng(1).normal(size=(SIZE, 8))
    with precision.chosen(True), precision.applied():
        found, right = (jax.jit(lambda t: t.evaluate(z))(own) for own in (rounded(term), term))
    for own, other in zip(found, right, strict=True):
        np.testing.assert_allclose(own, other, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (terms.Check, {"tau": 0.9, "weight": 3.0}),
        (terms.Hinge, {}),
        (terms.Logistic, {}),
        (terms.Norms, {"groups": np.arange(ROWS) // 5}),
    ],
)
def test_single_precision_keeps_four_decimals_of_the_potential(kind, options):
    term = framed_term(kind, **options)
    assert isinstance(rounded(term), SingleTerm)
    assert_same(term)


@pytest.mark.parametrize("options", [{"wild": 1e8}, {"weight": 1e5}])
def test_a_wild_row_or_a_steep_loss_keeps_them_too(options):
    assert_same(framed_term(terms.L1, **options))
