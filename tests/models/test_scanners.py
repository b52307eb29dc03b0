"""Counts, saturation, sinograms, k-space, volumes and other priors."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import ndimage, sparse
from skimage import data, draw, restoration, transform
from support import ERRORS, slow

import cusps
from cusps import operators as op
from cusps.models.image.noise import of_flat_blocks, saturation

RANDOM = np.random.default_rng(0)
TINY = np.kron([[0.0, 3], [6, 1]], np.ones((3, 3)))
NOISE = RANDOM.normal(size=(3, 6, 6))
BLUR = op.Convolution(np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 8, "wrap")
MASK = (RANDOM.random((6, 6)) < 0.6) | np.eye(6, dtype=bool)
OPEN = -np.inf, np.inf


def rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2))


def variation(x, spacing=(1, 1)):
    steps = [
        jnp.diff(x, axis=a, append=jnp.take(x, jnp.array([-1]), a)) / s
        for a, s in enumerate(spacing)
    ]
    return jnp.sqrt(sum(step.real**2 + step.imag**2 for step in steps) + 1e-20).sum()


def counts():
    y = np.random.default_rng(1).poisson(BLUR(TINY) / 2 + 0.1)

    def potential(u):
        x = jnp.exp(u)
        mean = (4 * x + sum(jnp.roll(x, s, a) for s in (1, -1) for a in (0, 1))) / 16 + 0.1
        return (mean - y * jnp.log(mean) - u).sum() + 0.7 * variation(x)

    given = {"noise": "poisson", "gain": 2, "background": 0.2}
    return (2 * y, BLUR), given, potential, (6, 6), np.exp


def sinogram():
    angles = [0, 50, 100, 140]
    each = [transform.radon(e.reshape(6, 6), angles).ravel() for e in np.eye(36)]
    y = TINY.ravel() @ each + NOISE[0, :, :4].ravel()

    def potential(x):
        return ((x.ravel() @ np.array(each) - y) ** 2).sum() / 2 + 0.7 * variation(x)

    return (y.reshape(6, 4), op.Radon(angles, 6)), {"noise": 1}, potential, (6, 6), np.asarray


def k_space():
    y = (np.fft.fft2(TINY * 1j**0.4, norm="ortho") + NOISE[0] + 1j * NOISE[1]) * MASK

    def potential(u):
        gaps = jnp.fft.fft2(x := u[0] + 1j * u[1], norm="ortho") * MASK - y
        return (gaps.real**2 + gaps.imag**2).sum() / 2 + 0.7 * variation(x)

    return (
        (y, op.Fourier(MASK)),
        {"noise": 1},
        potential,
        (2, 6, 6),
        lambda u: u[:, 0] + 1j * u[:, 1],
    )


def volume():
    y = TINY + NOISE

    def potential(x):
        return ((x - y) ** 2).sum() / 2 + 0.7 * variation(x, (3, 1, 0.5))

    return (y,), {"noise": 1, "spacing": (3, 1, 0.5)}, potential, y.shape, np.asarray


def saturated():
    y = np.minimum(
        np.kron(TINY, np.ones((2, 2)))[2:10, 2:10] + np.random.default_rng(0).normal(size=(8, 8)),
        5.5,
    )
    y[7, 7] = 5.4

    def potential(x):
        rows = jnp.where(y < 5.5, (x - y) ** 2 / 2, -jax.scipy.stats.norm.logcdf(x - 5.5))
        return rows.sum() + 0.7 * variation(x)

    return (y,), {"noise": 1}, potential, y.shape, np.asarray


@pytest.mark.filterwarnings("ignore:Radon transform")
@pytest.mark.parametrize(
    "case", [counts, slow(k_space), slow(sinogram), slow(volume), slow(saturated)]
)
def test_a_tiny_image_agrees_with_nuts(case):
    arguments, given, potential, shape, to_x = case()
    fit = cusps.restore(*arguments, weight=0.7, ess=3000, seed=0, **given)
    with jax.enable_x64():
        nuts = MCMC(
            NUTS(potential_fn=potential), num_warmup=500, num_samples=12_000, progress_bar=False
        )
        nuts.run(jax.random.key(0), init_params=np.random.default_rng(0).normal(size=shape))
        x = to_x(np.asarray(nuts.get_samples()))
    sd = (np.abs(x) if np.iscomplexobj(x) else x).std(0)
    # Both runs have an ESS of 2,000 or more at a typical pixel, for errors of 3% and 2% together.
    assert rms((fit.mean - x.mean(0)) / x.std(0)) < 0.045
    assert rms(fit.sd / sd - 1) < 0.035


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["counts", "sinogram"])
def test_intervals_cover_images_drawn_from_the_model(kind):
    prior = cusps.terms.Norms(op.Difference(), weight=1.0) + cusps.terms.Quadratic(
        offset=20, weight=1e-4
    )
    images = cusps.sample(prior, init=np.full((16, 16), 20.0), ess=50, seed=0).posterior["x"].values
    random, radon, covered = np.random.default_rng(0), op.Radon(np.arange(0, 180, 20), 16), []
    for seed, x in enumerate(images[:8, -1] - images[:8, -1].mean((1, 2), keepdims=True) + 20):
        if kind == "counts":
            fit = cusps.restore(random.poisson(x), noise="poisson", weight=1, seed=seed)
        else:
            fit = cusps.restore(
                radon(x) + random.normal(size=(16, 9)), radon, noise=1, weight=1, seed=seed
            )
        blocks, means = fit.blocks(2), x.reshape(8, 2, 8, 2).mean((1, 3))
        covered.append(
            [
                ((fit.lower < x) & (x < fit.upper)).mean(),
                ((blocks.lower < means) & (means < blocks.upper)).mean(),
            ]
        )
    np.testing.assert_allclose(np.mean(covered, 0), 0.95, atol=0.035)


@pytest.mark.slow
def test_a_tenth_of_a_photon_a_pixel_keeps_its_level():
    x = transform.resize(data.camera()[60:316, 130:386] / 1200, (64, 64))
    y = np.random.default_rng(0).poisson(x)
    fit = cusps.restore(y, noise="poisson", ess=50, seed=0)
    assert fit.mean.sum() == pytest.approx(y.sum(), abs=2 * y.sum() ** 0.5)
    assert rms(fit.mean - x) < 0.85 * x.std()


@pytest.mark.parametrize("name", ["camera", "coins", "brick", "astronaut"])
@pytest.mark.parametrize("noise", [2, 8, 25])
def test_edges_and_texture_are_not_taken_for_noise(name, noise):
    x = getattr(data, name)()
    y = x + noise * np.random.default_rng(0).normal(size=x.shape)
    assert of_flat_blocks(y, 2, OPEN) == pytest.approx(noise, rel=0.1)
    assert saturation(y) == OPEN


@pytest.mark.parametrize("where", [np.s_[20:44, 20:44], draw.disk((32, 32), 15)])
def test_a_clean_drawing_has_no_noise_to_estimate(where):
    x = np.zeros((64, 64), np.uint8)
    x[where] = 255
    with pytest.raises(ValueError, match="shows no noise"):
        cusps.restore(x)


def test_saturation_hides_no_noise_and_a_black_border_is_none():
    y = 1.3 * data.camera() + 8 * np.random.default_rng(0).normal(size=(512, 512))
    y = y.clip(0, 255).round()
    assert 0.2 < (y == 255).mean() < 0.3
    assert of_flat_blocks(y, 2, saturation(y)) == pytest.approx(8, rel=0.05)
    assert saturation(np.pad(y.clip(60), 9)) == (-np.inf, 255)


@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
def test_the_best_image_is_within_a_decibel_of_the_best_tuned_one():
    x = transform.resize(data.shepp_logan_phantom(), (48, 48), 0, anti_aliasing=False)
    y = x + 0.1 * np.random.default_rng(0).normal(size=x.shape)
    fit = cusps.restore(y, noise=0.1, weight=60, draws=16, chains=2, seed=0)
    tuned = min(
        rms(restoration.denoise_tv_chambolle(y, w, 1e-6) - x) for w in np.geomspace(0.02, 0.3, 12)
    )
    assert rms(fit.best - x) < 10**0.05 * tuned < rms(fit.mode - x)
    assert "the mode at weight" in repr(fit)


def test_a_matrix_and_a_score_give_the_gaussian_answer(tmp_path):
    """With blocks and regions, which come from all the draws."""
    matrix = sparse.random_array((100, 144), density=0.1, rng=0)
    y, smooth = np.random.default_rng(0).normal(size=100), np.diff(np.eye(144), axis=0)
    precision = 4 * smooth.T @ smooth + np.eye(144)
    prior = cusps.Potential(grad=lambda x: (precision @ x.ravel()).reshape(12, 12))
    regions = {"top": np.s_[:3], "corner": np.s_[2:6, :4]}
    fit = cusps.restore(
        y, matrix, shape=(12, 12), noise=1, prior=prior, regions=regions, ess=2000, seed=0
    )
    fit.save(tmp_path / "fit.nc")
    fit, pixels = cusps.load(tmp_path / "fit.nc"), np.eye(144).reshape(144, 12, 12)
    covariance = np.linalg.inv(precision + (matrix.T @ matrix).toarray())
    mean, share = covariance @ matrix.T @ y, ERRORS / 2000**0.5 + fit.trace.attrs["bias"]
    top, corner = (pixels[:, *np.index_exp[own]].mean((1, 2)) for own in regions.values())
    for row, found in [
        (top, fit.region("top").iloc[0]),
        (corner - top, fit.contrast("corner", "top").iloc[0]),
        (pixels[:, 8:, :8].mean((1, 2)), fit.blocks(8).isel(row=1, column=0)),
        (pixels[:, 5, 5], {"mean": fit.mean[5, 5], "lower": fit.lower[5, 5], "sd": fit.sd[5, 5]}),
    ]:
        sd = np.sqrt(row @ covariance @ row)
        assert float(found["mean"]) == pytest.approx(row @ mean, abs=share * sd)
        assert float(found["sd"]) == pytest.approx(sd, rel=share)
        assert float(found["lower"]) == pytest.approx(row @ mean - 1.96 * sd, abs=2.7 * share * sd)
    np.testing.assert_allclose(fit.mode.ravel(), mean, atol=0.02)
    assert len(fit.figures()) == 2
    plt.close("all")


@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
def test_k_space_with_a_phase_beats_zero_filling():
    x = transform.resize(data.shepp_logan_phantom(), (32, 32), 0, anti_aliasing=False)
    x = x * np.exp(1j * np.add.outer(np.linspace(0, 2, 32), np.linspace(0, 1, 32) ** 2))
    mask = ndimage.binary_dilation(np.eye(32) * np.eye(32)[0] > 0) | (
        np.random.default_rng(1).random(x.shape) < 0.6
    )
    y = (
        np.fft.fft2(x, norm="ortho")
        + 0.01 * np.random.default_rng(0).normal(size=(32, 32, 2)) @ [1, 1j]
    ) * mask
    fit = cusps.restore(y, op.Fourier(mask), noise=0.01, chains=2, draws=100, seed=0)
    plain = rms(np.fft.ifft2(y, norm="ortho") - x)
    assert max(2 * rms(fit.best - x), rms(fit.mean - x)) < plain
    assert rms((fit.phase - np.angle(x))[abs(x) > 0.9]) < 0.1


@pytest.mark.parametrize(
    ("image", "given", "message"),
    [
        (TINY - 1, {"noise": "poisson"}, "whole number from 0, not -1"),
        (TINY / 2, {"noise": "poisson"}, "not 1.5"),
        (TINY, {"gain": 2}, 'for noise="poisson"'),
        (TINY, {"operator": np.ones((36, 20)), "shape": (5, 5)}, r"\(36, 25\) is needed"),
        (TINY, {"operator": op.Radon([0, 90], 6), "noise": 1}, "gives shape"),
        (TINY[:, :2], {"operator": op.Radon([0, 90], 6)}, "pass noise="),
        (TINY + NOISE, {"spacing": (1, 1)}, "3 numbers"),
        (TINY, {"prior": cusps.terms.L1(), "weight": 1}, "not for prior="),
    ],
)
def test_bad_input(image, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cusps.restore(image, **given)
