import gc
import sys

import matplotlib
import pytest
from hypothesis import settings

from cusps import backend

matplotlib.use("agg")
# Most of the suite's time would go on compiling, and on looking for garbage among imported modules.
backend._CPU_OPTIONS |= {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Commands keep compiled code and checkpoints here, and not in the user's home."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def pytest_addoption(parser):
    parser.addoption("--plain-jit", action="store_true", help="take JAX's private interfaces away")


def pytest_configure(config):
    if config.getoption("--plain-jit"):
        import jax
        from jaxlib import xla_client

        jax.devices()  # JAX itself needs the first of these, but only once.
        del xla_client.make_cpu_client, jax.core.eval_jaxpr
        sys.modules["jax.experimental.serialize_executable"] = None
        backend._CPU_OPTIONS["xla_no_such_option"] = 1
