import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from samplers.test_shared import SAMPLERS
from support import assert_moments, draws_of, kink, slow

import cusps
from cusps import terms
from cusps.chains import archive, chains, journal
from cusps.run import plan

pytestmark = pytest.mark.filterwarnings("ignore::cusps.CuspsWarning")

STORED = Path(__file__).parent / "stored"
Y = np.array([0.5, -1.0, 2.0])


def lasso(y=Y):
    return terms.Quadratic(offset=y) + terms.L1()


def opaque():
    return cusps.Potential(lambda x: jnp.sum((x - Y) ** 2 / 2 + jnp.abs(x)))


@pytest.fixture
def eager(monkeypatch):
    """Save after every chunk, however cheap it was."""
    monkeypatch.setattr(archive.Archive, "due", True)
    monkeypatch.setattr(journal, "_LEAST_SECONDS", -1)
    monkeypatch.setattr(chains, "_CHUNK_SECONDS", 0.003)


@pytest.mark.parametrize("name", SAMPLERS)
def test_400_and_600_more_are_1000(name, tmp_path):
    def run(draws, **options):
        return cusps.sample(lasso(), SAMPLERS[name][0], draws=draws, **options)

    first = run(400, checkpoint=tmp_path / "run")
    whole = run(1000, seed=first.attrs["seed"])
    for _ in range(2):
        again = run(1000, checkpoint=tmp_path / "run")
        xarray.testing.assert_equal(again, whole)
    xarray.testing.assert_equal(run(400, checkpoint=tmp_path / "run"), first)


class Stop(Exception):
    pass


def stopped_often(call, monkeypatch, every):
    """Break `call` off at every so many writes, until it ends. Return its result and the stops."""
    put, writes = archive.Archive._put, [0]

    def failing(*arguments, **options):
        writes[0] += 1
        if not writes[0] % every:
            raise Stop
        put(*arguments, **options)

    monkeypatch.setattr(archive.Archive, "_put", failing)
    for stops in range(200):
        try:
            return call(), stops
        except Stop:
            pass
    raise AssertionError("no progress")


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("options", [{}, {"keep": 8}], ids=["thinned", "streamed"])
def test_a_run_of_open_length(options, tmp_path, monkeypatch):
    chunk = chains.Chains.run_chunk  # Chunks are cut by count, so that a busy machine gets as far.
    monkeypatch.setattr(chains, "_CHUNK_SECONDS", 1e6)
    monkeypatch.setattr(
        chains.Chains, "run_chunk", lambda c, most, *a, **o: chunk(c, min(most, 700), *a, **o)
    )

    def run(**more):
        sampler = cusps.ULA(0.01, bias=False)
        return cusps.sample(kink(), sampler, warmup=500, seed=1, **options, **more)

    resumed, stops = stopped_often(lambda: run(checkpoint=tmp_path / "run"), monkeypatch, 9)
    assert stops
    assert resumed.attrs["thin"] > 1
    xarray.testing.assert_identical(resumed, run())


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("model", [slow("quantile"), "image"])
def test_models(model, tmp_path, monkeypatch):
    y = np.random.default_rng(0).normal(size=(12, 12))

    def run(**options):
        if model == "image":
            return cusps.restore(y, draws=100, seed=0, **options).trace
        table = {"x": y[:6].ravel(), "y": y[6:].ravel()}
        options |= {"ess": 100, "seed": 0}
        return cusps.quantile_regression("y ~ x", table, [0.3, 0.6], **options).trace

    resumed, stops = stopped_often(lambda: run(checkpoint=tmp_path / "run"), monkeypatch, 40)
    assert stops
    xarray.testing.assert_equal(resumed, run())


VICTIM = """
import sys, time, warnings
import jax.numpy as jnp, numpy as np, cusps
from cusps.chains import archive, chains, journal
archive.Archive.due, journal._LEAST_SECONDS, chains._CHUNK_SECONDS = True, -1, 0.002
warnings.simplefilter("ignore")
target = cusps.Potential(lambda x: jnp.sum((x - np.array([0.5, -1.0, 2.0])) ** 2 / 2 + jnp.abs(x)))
put = archive.Archive._put
def announced(self, records, drop=()):
    print(*records, flush=True)
    put(self, records, drop)
archive.Archive._put = announced
cusps.sample(target, init=np.zeros(3), draws=30_000, seed=0, checkpoint=sys.argv[1])
"""


@pytest.mark.slow
def test_sigkill_at_random_moments(tmp_path):
    """Each kill comes within moments of the start of a write. CUSPS_KILLS sets how many."""
    random, path, phases = np.random.default_rng(0), tmp_path / "run", set()
    kills = int(os.environ.get("CUSPS_KILLS", 2))
    for kill in range(kills):
        with subprocess.Popen(
            [sys.executable, "-c", VICTIM, path], stdout=subprocess.PIPE
        ) as child:
            while kill >= kills / 2 and (line := child.stdout.readline()) and b"state" not in line:
                pass  # The later kills wait for sampling.
            lines = [child.stdout.readline() for _ in range(random.integers(2, 3 + 120 // kills))]
            time.sleep(random.exponential(0.002))
            child.kill()
        phases.add("warm-up" if b"warm-up" in lines[-1] else "sampling" if lines[-1] else "over")
    assert {"warm-up", "sampling"} <= phases
    options = {"init": np.zeros(3), "draws": 30_000, "seed": 0}
    resumed = cusps.sample(opaque(), checkpoint=path, **options)
    xarray.testing.assert_identical(resumed, cusps.sample(opaque(), **options))


@pytest.mark.usefixtures("eager")
def test_a_resumed_warm_up_computes_only_what_was_left(tmp_path, monkeypatch):
    options = {"init": np.zeros(3), "seed": 0, "checkpoint": tmp_path / "run"}
    cusps.sample(opaque(), draws=10, **options)
    ran, chunk = [], chains.Chains.run_chunk

    def counted(self, *arguments, **more):
        before = self.iterations
        chunk(self, *arguments, **more)
        ran.append(self.iterations - before)

    monkeypatch.setattr(chains.Chains, "run_chunk", counted)
    cusps.sample(opaque(), draws=15, **options)
    assert sum(ran) == 5


@pytest.fixture
def saved(tmp_path):
    """A checkpoint, and a check that it still gives its draws."""
    path = tmp_path / "run"
    first = cusps.sample(lasso(), draws=300, seed=0, checkpoint=path)
    yield path
    xarray.testing.assert_identical(cusps.sample(lasso(), draws=300, checkpoint=path), first)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (lasso([*Y, 0, 0, 1e-06]), {}, "the data"),
        (lasso(Y[::-1]), {}, "the data"),
        (lasso() + terms.Constraint(lower=-9), {}, "the data"),
        (lasso(), {"seed": 1}, "seed was 0"),
        (lasso(), {"sampler": cusps.Gibbs()}, "sampler was None"),
        (lasso(), {"chains": 4}, "chains was None"),
    ],
)
def test_another_run_is_refused(saved, target, options, message):
    with pytest.raises(ValueError, match=f"{saved.name} is of another run: {message}"):
        cusps.sample(target, draws=400, checkpoint=saved, **options)


@pytest.mark.parametrize("damage", ["half", "last byte", "changed byte", "text", "database"])
def test_a_damaged_or_foreign_file_is_refused_and_left(saved, damage):
    path, data = saved.with_name("other"), bytearray(saved.read_bytes())
    if damage == "database":
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE mine (a)")
    else:
        x = draws_of(cusps.sample(lasso(), draws=300, checkpoint=saved))[0, 100:110, 0]
        data[max(data.find(number.tobytes()) for number in x)] ^= 1
        cut = {"half": data[: len(data) // 2], "last byte": data[:-1], "text": b"a,b\n1,2\n" * 99}
        path.write_bytes(cut.get(damage, data))
    before = path.read_bytes()
    with pytest.raises(ValueError, match="other is cut off, or is not a checkpoint"):
        cusps.sample(lasso(), draws=400, checkpoint=path)
    assert path.read_bytes() == before


def test_two_runs_on_one_path(saved):
    with closing(archive.Archive(saved)), pytest.raises(OSError, match="in use by another run"):
        cusps.sample(lasso(), draws=400, checkpoint=saved)


def test_a_full_disk(saved):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (saved.stat().st_size + 100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="disk may be full"):
            cusps.sample(lasso(), draws=5000, checkpoint=saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_read_only_folder(saved):
    with tempfile.TemporaryDirectory() as folder:
        path, user = Path(shutil.copy(saved, folder)), os.geteuid()
        path.chmod(0o666)
        os.chmod(folder, 0o555)
        os.seteuid(user or 65534)  # Nothing is read-only to root.
        try:
            for name in "run", "new":
                with pytest.raises(OSError, match="read-only"):
                    cusps.sample(lasso(), draws=400, checkpoint=path.with_name(name))
        finally:
            os.seteuid(user)
            os.chmod(folder, 0o755)
        assert path.read_bytes() == saved.read_bytes()


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        archive.Archive(tmp_path / "run").close()
    with pytest.raises(ValueError, match="later cusps"):
        cusps.sample(lasso(), checkpoint=tmp_path / "run")


@pytest.mark.parametrize("name", ["stored", "streamed"])
def test_format_1_opens_whole_and_extends(name, tmp_path):
    path = shutil.copy(STORED / f"{name}-1.sqlite", tmp_path)
    options = {"chains": 4, "checkpoint": path} | ({"keep": 8} if name == "streamed" else {})
    expected = np.loadtxt(STORED / f"{name}-1.txt")
    np.testing.assert_array_equal(draws_of(cusps.sample(kink(), draws=40, **options)), expected)
    longer = cusps.sample(kink(), draws=4000, **options)
    if name == "stored":
        np.testing.assert_array_equal(draws_of(longer)[:, :40], expected)
        assert_moments(draws_of(longer), 0.503223, 0.558957)
    else:
        np.testing.assert_allclose(longer["summary/x"][:2], [0.503223, 0.558957], atol=0.045)


def test_other_tuning_goes_on_from_the_same_points(tmp_path, monkeypatch):
    first = draws_of(cusps.sample(kink(), draws=50, seed=0, checkpoint=tmp_path / "run"))
    monkeypatch.setattr("cusps.tuning.trajectory.QUARTER_TURN", 1.2)
    x = draws_of(cusps.sample(kink(), draws=2000, checkpoint=tmp_path / "run"))
    np.testing.assert_array_equal(x[:, :50], first)
    assert_moments(x, 0.503223, 0.558957)


def test_draws_that_outgrow_memory_go_to_disk(tmp_path, monkeypatch):
    whole = cusps.sample(lasso(), draws=5000, seed=0)
    memory = plan.psutil.virtual_memory()._replace(available=10**6)
    monkeypatch.setattr(plan.psutil, "virtual_memory", lambda: memory)
    with pytest.raises(MemoryError, match="keep= or checkpoint="):
        cusps.sample(lasso(), draws=5000, seed=0)
    first = cusps.sample(lasso(), draws=3000, seed=0, checkpoint=tmp_path / "run")  # still open
    with first, cusps.sample(lasso(), draws=5000, checkpoint=tmp_path / "run") as trace:
        assert not trace.posterior["x"].variable._in_memory
        np.testing.assert_array_equal(draws_of(trace), draws_of(whole))
    with xarray.open_dataset(shutil.copy(tmp_path / "run.nc", tmp_path / "copy.nc")) as stored:
        np.testing.assert_array_equal(stored["x"][:, -1], draws_of(whole)[:, -1])
