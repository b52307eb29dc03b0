import gc
import os
import subprocess
import sys

import matplotlib
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from cusps import backend

matplotlib.use("agg")
# Half of the suite's time would go on compiling programs that then run for a moment.
QUICK_TO_COMPILE = "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=1"
threadpool_limits(1, "blas")  # Its idle threads spin, and take the cores from the other tests.
gc.set_threshold(100_000)  # Each collection walks all the imported modules.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Commands keep compiled code and checkpoints here, and not in the user's home."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def pytest_addoption(parser):
    parser.addoption("--plain-jit", action="store_true", help="take JAX's private interfaces away")


def pytest_configure(config):
    if "XLA_FLAGS" not in os.environ:  # An XLA that does not know a flag ends the process.
        trial = [sys.executable, "-c", "import jax; jax.devices()"]
        flagged = os.environ | {"XLA_FLAGS": QUICK_TO_COMPILE}
        known = not subprocess.run(trial, env=flagged, capture_output=True).returncode
        os.environ["XLA_FLAGS"] = QUICK_TO_COMPILE if known else ""
    if config.getoption("--plain-jit"):
        import jax
        from jaxlib import xla_client

        jax.devices()  # JAX itself needs the first of these, but only once.
        del xla_client.make_cpu_client, jax.core.eval_jaxpr
        sys.modules["jax.experimental.serialize_executable"] = None
        backend._CPU_OPTIONS["xla_no_such_option"] = 1
