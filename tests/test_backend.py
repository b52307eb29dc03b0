import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from cusps.backend import device_count
from cusps.chains.compiler import compiled


def test_code_that_has_sorted_on_one_core_can_still_go_to_another():
    x = np.arange(50, dtype=np.float32)
    for device in range(min(device_count(), 2)):
        np.testing.assert_array_equal(compiled(jnp.sort, (), x, device=device)(x[::-1].copy()), x)


def test_samplers_are_right_without_jax_s_private_interfaces():
    """`pytest --plain-jit tests/samplers` runs all of their tests so."""
    tests = f"{Path(__file__).with_name('samplers')}/test_shared.py::test_one_kink_started_on_it"
    cases = [f"{tests}[Gibbs-target0]", f"{tests}[HMC-target1]"]
    command = [sys.executable, "-m", "pytest", "--plain-jit", "-p", "no:cacheprovider", *cases]
    assert "2 passed" in subprocess.run(command, capture_output=True, text=True).stdout
