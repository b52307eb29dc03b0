import subprocess
import sys
from pathlib import Path


def test_samplers_are_right_without_jax_s_private_interfaces():
    """`pytest --plain-jit tests/samplers` runs all of their tests so."""
    tests = f"{Path(__file__).with_name('samplers')}/test_shared.py::test_one_kink_started_on_it"
    cases = [f"{tests}[Gibbs-target0]", f"{tests}[HMC-target1]"]
    command = [sys.executable, "-m", "pytest", "--plain-jit", "-p", "no:cacheprovider", *cases]
    assert "2 passed" in subprocess.run(command, capture_output=True, text=True).stdout
