import jax
import numpy as np
from scipy.special import ndtri

from cusps.samplers.base import from_bits


def test_bits_become_normal_quantiles_out_to_the_far_tail():
    ranks = np.unique(np.geomspace(1, 2**31, 500).astype(np.uint32) - 1)
    with jax.enable_x64():
        lower, upper = (np.asarray(from_bits(2 * ranks + np.uint32(sign))) for sign in (1, 0))
    np.testing.assert_allclose(lower, ndtri((ranks + 0.5) / 2**32), rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(upper, -lower)
    assert upper.max() > 6.3
