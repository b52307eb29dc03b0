import sys

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("agg")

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

        from cusps import backend

        jax.devices()  # JAX itself needs the first of these, but only once.
        del xla_client.make_cpu_client, jax.core.eval_jaxpr
        sys.modules["jax.experimental.serialize_executable"] = None
        backend._CPU_OPTIONS["xla_no_such_option"] = 1
