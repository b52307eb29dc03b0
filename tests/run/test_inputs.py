"""An answer follows its inputs, whatever was compiled or stored before."""

import multiprocessing

import inputs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import assert_moments, draws_of, slow

import cusps
from cusps import terms

each_kind = pytest.mark.parametrize("kind", inputs.KINDS, ids=lambda kind: kind.__name__)


def in_a_fresh_process(function, *args):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cusps.run.sample", "xarray", "arviz_stats.base"])
    with context.Pool(1) as pool:
        return pool.apply(function, args)


@pytest.mark.parametrize(
    "kind",
    [kind if kind.__name__ in ("data", "closure") else slow(kind) for kind in inputs.KINDS],
    ids=lambda kind: kind.__name__,
)
def test_after_any_other_input_the_draws_are_a_fresh_process_s(kind):
    fresh = in_a_fresh_process(inputs.draws, kind, 0)

    @settings(max_examples=2, phases=[Phase.generate])
    @given(st.integers(0, 10**6))
    def check(half):
        other = inputs.draws(kind, 2 * half + 1)
        assert not any(np.array_equal(other[name], fresh[name]) for name in fresh)
        np.testing.assert_equal(inputs.draws(kind, 0), fresh)

    check()


@each_kind
def test_a_checkpoint_knows_its_input(kind, tmp_path):
    first = inputs.draws(kind, 0, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="is of another run"):
        inputs.draws(kind, 1, checkpoint=tmp_path / "run")
    np.testing.assert_equal(inputs.draws(kind, 0, checkpoint=tmp_path / "run"), first)


def test_data_changed_in_place_is_seen():
    X, y = inputs.X[:30].copy(), inputs.Y[:30].copy()
    function = cusps.Potential(lambda x: jnp.sum((X @ x - y) ** 2) / 2)
    for target in terms.Quadratic(X, offset=y), function:
        for _ in range(2):
            X[:, 0] *= 3
            y += 1
            covariance = np.linalg.inv(X.T @ X)
            x = draws_of(cusps.sample(target, init=np.zeros(2), seed=0))
            assert_moments(x, covariance @ X.T @ y, np.diag(covariance))


def test_the_users_jitted_function_works_before_and_after():
    y = inputs.values(5)
    potential = jax.jit(lambda x: jnp.sum((x - y) ** 2) / 2 / y.size)
    before = potential(0.5)
    assert_moments(
        draws_of(cusps.sample(cusps.Potential(potential), init=0.0, seed=0)), y.mean(), 1
    )
    for after in potential(0.5), potential(jnp.full(1, 0.5)), jax.vmap(potential)(jnp.ones(1) / 2):
        assert after.dtype == np.float32
        np.testing.assert_allclose(after, before, rtol=1e-6)
