import jax
import numpy as np
from scipy import stats
from scipy.special import ndtri
from support import ERRORS

from cusps.samplers.base import from_bits, normal_and_uniform


def test_bits_become_normal_quantiles_out_to_the_far_tail():
    ranks = np.unique(np.geomspace(1, 2**31, 500).astype(np.uint32) - 1)
    with jax.enable_x64():
        lower, upper = (np.asarray(from_bits(2 * ranks + np.uint32(sign))) for sign in (1, 0))
    np.testing.assert_allclose(lower, ndtri((ranks + 0.5) / 2**32), rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(upper, -lower)
    assert upper.max() > 6.3


def test_normals_and_uniforms_have_their_laws_and_are_unrelated():
    normal, uniform = normal_and_uniform(jax.random.key(0), 10_000, 2, 3, 1)
    scores = np.hstack([normal[..., 0], ndtri(uniform[..., 0])])
    assert stats.kstest(scores, "norm").pvalue.min() > 1e-5
    assert np.abs(np.corrcoef(scores.T) - np.eye(5)).max() < ERRORS / 100
