"""What released versions stored opens whole, and goes on."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from stored import calls

import cusps

pytestmark = pytest.mark.filterwarnings("ignore::cusps.CuspsWarning")

RELEASE = Path(__file__).with_name("e0bab17")


def unpacked(name, path):
    path.write_bytes(gzip.decompress((RELEASE / f"{name}.gz").read_bytes()))
    return path


def expected(prefix):
    with np.load(RELEASE / "expected.npz") as stored:
        found = {k.split("/")[1]: stored[k] for k in stored if k.startswith(f"{prefix}/")}
    assert found
    return found


@pytest.mark.parametrize("name", calls.FITS)
def test_a_saved_fit_gives_the_same_answers(name, tmp_path):
    fit = cusps.load(unpacked(f"{name}.nc", tmp_path / "fit.nc"))
    fit.save(tmp_path / "again.nc")
    for opened in fit, cusps.load(tmp_path / "again.nc"):
        found = calls.answers(opened)
        for key, array in expected(f"{name}.nc").items():
            np.testing.assert_allclose(found[key], array, rtol=1e-9, atol=1e-12, err_msg=key)
        assert opened.title in repr(opened)


@pytest.mark.parametrize("name", calls.CHECKPOINTS)
def test_a_finished_checkpoint_opens_whole_and_extends(name, tmp_path):
    path = unpacked(f"{name}-finished.sqlite", tmp_path / "run")
    for draws in 24, 40:
        posterior = calls.CHECKPOINTS[name](chains=2, draws=draws, checkpoint=path).posterior
        if name != "restoration" or draws == 24:  # which keeps only some of its draws
            for key, array in expected(f"{name}-finished").items():
                if name != "quantiles" or key != "coefficients":  # Calibration is made anew.
                    np.testing.assert_allclose(posterior[key][:, :24], array, rtol=1e-9)
        assert posterior.sizes["draw"] == draws


def test_a_checkpoint_keeps_the_default_sampler_that_began_it(tmp_path):
    path = unpacked("gradient-finished.sqlite", tmp_path / "run")
    for draws in 24, 40, 60:
        assert calls.gradient(chains=2, draws=draws, checkpoint=path).attrs["sampler"] == "Proximal"


@pytest.mark.parametrize(("name", "key"), [("weighted", "x"), ("quantiles", "uncorrected")])
def test_an_unfinished_checkpoint_keeps_its_draws_and_converges(name, key, tmp_path):
    path = unpacked(f"{name}-unfinished.sqlite", tmp_path / "run")
    trace = calls.CHECKPOINTS[name](chains=2, checkpoint=path)
    assert trace.attrs["converged"]
    before = expected(f"{name}-unfinished")[key]
    again = calls.CHECKPOINTS[name](chains=2, draws=200, checkpoint=path).posterior[key]
    assert np.isclose(before.ravel()[:, None], again.values.ravel(), rtol=1e-12).any(1).all()
    fresh = calls.CHECKPOINTS[name](seed=0).posterior[key].mean(["chain", "draw"])
    draws = trace.posterior[key]
    assert (abs(draws.mean(["chain", "draw"]) - fresh) < 0.3 * draws.std(["chain", "draw"])).all()
