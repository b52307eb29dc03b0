import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from blackjax.util import run_inference_algorithm
from samplers.test_shared import SAMPLERS
from support import assert_moments, kink

import cusps
from cusps import terms


def run(algorithm, start, steps):
    def chain(key):
        _, (states, _) = run_inference_algorithm(key, algorithm, steps, initial_position=start)
        return states.position

    positions = jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), 16))
    return jax.tree.map(lambda x: np.asarray(x, float)[:, steps // 5 :], positions)


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_kernel_through_blackjax(name):
    sampler, share = SAMPLERS[name]
    with jax.enable_x64():
        x = run(cusps.kernel(kink(), sampler, seed=0), 0.0, 20_000 if share else 2000)
    assert_moments(x, support.KINK_MEAN, support.KINK_VARIANCE, share)


def test_single_precision_names_and_constraints():
    target = cusps.Potential(lambda p: p["scale"]) + terms.Constraint(lower=0)
    target += terms.Constraint(np.ones((1, 3)) @ cusps.operators.Select("shares"), lower=1, upper=1)
    start = {"scale": 1.0, "shares": jnp.ones(3) / 3}
    x = run(cusps.kernel(target, init=start, seed=0), start, 1000)
    assert_moments(x["scale"], 1.0, 1.0)
    assert_moments(x["shares"], 1 / 3, 1 / 18)
