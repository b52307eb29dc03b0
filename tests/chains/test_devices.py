import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_moments, draws_of, example_5_2

import cusps

# JAX's virtual CPU devices, taken for accelerators.
SCRIPT = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 3)
jax.default_backend = lambda: "gpu"
import cusps, support
from cusps.chains import group
from cusps.chains.group import Group

group._GPU_BLOCK_NUMBERS = 2**17
used, step = set(), Group._step
def watched(self, *arguments):
    piece = step(self, *arguments)
    used.update(self.state.position.devices())
    return piece
Group._step = watched

target, mean, variance = support.example_5_2()
trace = cusps.sample(target, seed=0)
assert used == set(jax.devices()), used
assert (trace.attrs["devices"], trace.posterior.sizes["chain"]) == (3, 768)
assert trace.attrs["converged"]
support.assert_moments(support.draws_of(trace), mean, variance)
"""


@pytest.mark.slow
def test_several_devices():
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    subprocess.run(
        [sys.executable, "-c", SCRIPT], check=True, env=os.environ | {"PYTHONPATH": paths}
    )


@pytest.mark.parametrize("sampler", [cusps.HMC(), cusps.Gibbs(), cusps.Proximal()], ids=str)
def test_single_precision(sampler):
    target, mean, variance = example_5_2()
    trace = cusps.sample(target, sampler, precision="single", ess=4000, seed=0)
    assert (trace.attrs["precision"], trace.attrs["accuracy"]) == ("single", "approximate")
    assert trace.attrs["device"]
    assert_moments(draws_of(trace), mean, variance, 0.01)


def test_a_function_sees_the_precision_asked_for():
    seen = []
    target = cusps.Potential(lambda x: seen.append(x.dtype) or jnp.abs(x - 3))
    for precision in "single", "double":
        assert_moments(draws_of(cusps.sample(target, init=0.0, precision=precision, seed=0)), 3, 2)
    assert seen == [np.float32, np.float64]
