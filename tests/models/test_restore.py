import numpy as np
import pytest
import support
from scipy import ndimage, signal
from skimage import data, transform
from support import slow

import cusps
from cusps import operators as op

KERNEL = np.array([[1.0, 2, 0], [2, 5, 1], [0, 1, 0]]) / 12


def picture(size):
    return transform.resize(data.camera()[60:316, 130:386] * 1.0, (size, size))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def problem(kind, size):
    """y, the operator, its matrix on a larger x where the blur needs one, and the part returned."""
    random, side = np.random.default_rng(0), size + 2 * (kind == "blur")
    mask = random.random((size, size)) < 0.6
    operator, plain = {
        "noise": (None, lambda x: x),
        "blur": (op.Convolution(KERNEL), lambda x: signal.convolve2d(x, KERNEL, "valid")),
        "gaps": (op.Mask(mask), lambda x: x * mask),
    }[kind]
    matrix = np.column_stack([plain(e.reshape(side, side)).ravel() for e in np.eye(side**2)])
    y = plain(picture(side)) + 5 * random.normal(size=(size, size))
    return y, operator, matrix, np.s_[1:-1, 1:-1] if kind == "blur" else np.s_[:, :]


def differences(side):
    step = np.eye(side, k=1) - np.diag(np.arange(side) < side - 1)
    return np.kron(step, np.eye(side)), np.kron(np.eye(side), step)


def gibbs_maps(y, matrix, noise, weight, isotropic, sweeps):
    """The mean and sd by a scale-mixture Gibbs sampler in plain NumPy."""
    random, side = np.random.default_rng(1), int(matrix.shape[1] ** 0.5)
    D, x, draws = np.vstack(differences(side)), random.normal(size=side**2), []
    gram, pull = matrix.T @ matrix / noise**2, y.ravel() @ matrix / noise**2
    for _ in range(sweeps):
        r = (D @ x).reshape(2, -1)
        sizes = np.hypot(*r) if isotropic else np.abs(r).ravel()
        w = np.resize(random.wald(weight / np.maximum(sizes, 1e-6), weight**2), len(D))
        precision = gram + (D.T * w) @ D
        x = np.linalg.solve(
            precision, pull + np.linalg.cholesky(precision) @ random.normal(size=x.size)
        )
        draws.append(x.reshape(side, side))
    return np.mean(draws[100:], 0), np.std(draws[100:], 0)


@pytest.mark.parametrize(
    ("kind", "isotropic"),
    [
        slow("blur", True),
        ("gaps", False),
        slow("noise", True),
        slow("blur", False),
        slow("gaps", True),
        slow("noise", False),
    ],
)
def test_8_by_8_agrees_with_an_independent_sampler(kind, isotropic):
    y, operator, matrix, inside = problem(kind, 8)
    fit = cusps.restore(y, operator, noise=5, weight=0.1, isotropic=isotropic, ess=3000, seed=0)
    mean, sd = (a[inside] for a in gibbs_maps(y, matrix, 5, 0.1, isotropic, 6000))
    assert fit.trace.attrs["accuracy"] == "exact"
    # Both runs have an ESS of 2,000 or more at a typical pixel, for errors of 3% and 2% together.
    assert rms((fit.mean - mean) / sd) < 0.045
    assert rms(fit.sd / sd - 1) < 0.035


@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["blur", slow("noise"), slow("gaps"), slow("positive")])
def test_32_by_32_without_the_test_is_within_its_reported_bias(kind):
    y, operator, _, _ = problem("noise" if kind == "positive" else kind, 32)
    y = y - 20 * (kind == "positive")

    def run(exact, seed):
        options = {"sampler": cusps.SpectralHMC(exact), "chains": 2, "draws": 800, "seed": seed}
        return cusps.restore(
            y, operator, noise=5, weight=0.1, positive=kind == "positive", **options
        )

    fast, again, exact, other = run(False, 0), run(False, 1), run(True, 2), run(True, 3)
    bias = fast.trace.attrs["bias"]
    assert (fast.trace.attrs["accuracy"], bias <= 0.02) == ("approximate", True)
    for name in "mean", "sd":
        # Monte Carlo error drops out of the product of two independent differences.
        pairs = (fast, exact), (again, other)
        products = np.prod([(getattr(a, name) - getattr(b, name)) / b.sd for a, b in pairs], 0)
        assert products.mean() < bias**2 + support.ERRORS * products.std() / 32
    assert kind != "positive" or min(fast.draws.min(), fast.lower.min(), fast.mode.min()) >= 0


def test_two_pixels_have_the_law_of_one_kink():
    fit = cusps.restore([[0, 2**0.5]], noise=1, weight=2**-0.5, draws=500, seed=0)
    x = np.diff(fit.trace.posterior["x"].values)[..., 0, 0] / 2**0.5
    support.assert_moments(x, support.KINK_MEAN, support.KINK_VARIANCE)
    np.testing.assert_allclose(fit.mode, 2**-0.5, atol=0.02)


@pytest.mark.slow
def test_intervals_cover_images_drawn_from_the_prior():
    prior = cusps.terms.Norms(op.Difference(), weight=0.2) + cusps.terms.Quadratic(weight=1e-6)
    prior = cusps.sample(prior, init=np.zeros((18, 18)), ess=50, seed=0)
    random, pixels, regions = np.random.default_rng(0), [], []
    for seed, x in enumerate(support.draws_of(prior)[:12, -1]):
        y = signal.convolve2d(x, KERNEL, "valid") + 2 * random.normal(size=(16, 16))
        options = {"noise": 2, "weight": 0.2, "seed": seed}
        fit, x = cusps.restore(y, op.Convolution(KERNEL), **options), x[1:-1, 1:-1]
        pixels.append(np.mean((fit.lower < x) & (x < fit.upper)))
        for block in (np.s_[i : i + 4, j : j + 4] for i in (0, 4, 8, 12) for j in (0, 4, 8, 12)):
            interval = fit.region(block).iloc[0]
            regions.append(interval["lower"] < x[block].mean() < interval["upper"])
    assert np.mean(pixels) == pytest.approx(0.95, abs=0.02)
    assert np.mean(regions) == pytest.approx(0.95, abs=0.045)


@pytest.mark.slow
def test_the_weight_and_noise_of_a_prior_draw_are_found():
    prior = cusps.terms.Norms(op.Difference(), weight=0.2) + cusps.terms.Quadratic(weight=1e-6)
    x = support.draws_of(cusps.sample(prior, init=np.zeros((72, 72)), ess=50, seed=0))[0, -1]
    kernel = np.ones((5, 5)) / 25
    y = signal.convolve2d(x, kernel, "valid") + np.random.default_rng(0).normal(size=(68, 68))
    fit = cusps.restore(y, op.Convolution(kernel), ess=50, seed=0)
    assert (fit.noise, fit.weight) == pytest.approx((1, 0.2), rel=0.12)


@pytest.mark.slow
def test_bit_depth_changes_only_the_units():
    y = (picture(24) + 6 * np.random.default_rng(0).normal(size=(24, 24))).clip(0, 255)
    y = y.astype(np.uint8)
    first = cusps.restore(y, seed=0)
    for image, unit in (y * np.uint16(257), 257), (y / 255, 1 / 255):
        fit = cusps.restore(image, seed=0)
        assert (fit.noise / unit, fit.weight * unit) == pytest.approx(
            (first.noise, first.weight), 0.02
        )
        assert rms((fit.mean / unit - first.mean) / first.sd) < 0.05
        assert rms(fit.sd / unit / first.sd - 1) < 0.05


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
@pytest.mark.parametrize("length", [{"draws": 600}, ({})])
def test_a_photographs_border_does_not_ring(length):
    scene, kernel = picture(96), np.eye(7) / 7
    noise = np.random.default_rng(0).normal(size=(76, 76))
    y, x = ndimage.convolve(scene, kernel)[10:-10, 10:-10] + noise, scene[10:-10, 10:-10]
    fit = cusps.restore(y, op.Convolution(kernel), ess=50, seed=0, **length)
    assert fit.converged or length
    rim = np.ones(y.shape, bool)
    rim[6:-6, 6:-6] = False
    assert rms((fit.mean - x)[rim]) < min(1.5 * rms((fit.mean - x)[~rim]), 0.6 * rms((y - x)[rim]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
def test_a_kernel_that_is_too_wide_is_suspected():
    y = ndimage.gaussian_filter(picture(48), 1.0).round()
    wide = ndimage.gaussian_filter(np.pad([[1.0]], 5), 2.0, mode="constant")
    with pytest.warns(cusps.DataWarning, match="wider than the true blur"):
        cusps.restore(y, op.Convolution(wide / wide.sum()), draws=8, seed=0)


def test_the_mode_is_the_minimum():
    y, _operator, _, _ = problem("noise", 8)
    from skimage.restoration import denoise_tv_chambolle

    theirs = denoise_tv_chambolle(y, 0.4 * 25, eps=1e-12, max_num_iter=20_000)
    assert np.abs(cusps.restore(y, noise=5, weight=0.4, seed=0).mode - theirs).max() < 0.15


@pytest.mark.parametrize("kind", [slow("colour"), "fourier", slow("downsample")])
def test_other_kinds_improve_on_their_data_and_are_saved(kind, tmp_path):
    random, x = np.random.default_rng(0), picture(32)
    noise = random.normal(size=(2, 32, 32))
    if kind == "colour":
        x = transform.resize(data.astronaut()[:256, 100:356] * 1.0, (32, 32))
        y = np.where(random.random(x.shape) < 0.2, np.nan, x + 4 * random.normal(size=x.shape))
        operator, plain = None, np.where(np.isnan(y), np.nanmean(y), y)
    elif kind == "fourier":
        mask = np.abs(np.fft.fftfreq(32))[:, None] < 0.15 + 0.3 * (random.random((32, 32)) < 0.4)
        y = (np.fft.fft2(x, norm="ortho") + 2 * (noise[0] + 1j * noise[1])) * mask
        operator, plain = op.Fourier(mask), np.fft.ifft2(y, norm="ortho").real
    else:
        operator = op.Downsample(2) @ op.Convolution(KERNEL)
        y = operator(x) + noise[0, :16, :16]
        plain = y.repeat(2, 0).repeat(2, 1)
    if kind == "downsample":  # A quarter as many observations as pixels say nothing of the noise.
        with pytest.warns(cusps.ConvergenceWarning, match="not determine"):
            assert not cusps.restore(y, operator, chains=2, seed=0).converged
    noise = 1 if kind == "downsample" else None
    fit = cusps.restore(y, operator, noise=noise, real=True, chains=2, seed=0)
    assert rms(fit.mean - x) < 0.9 * rms(plain - x)
    fit.save(tmp_path / "fit.nc")
    loaded = cusps.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert loaded.region(x[..., 0] > 99 if kind == "colour" else x > 99).shape == (
        x.size // 1024,
        4,
    )
    assert len(loaded.plot().axes) == 5 - (kind == "fourier")


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ("photo.png", {}, "must be an array"),
        (np.ones(9), {}, r"\(rows, columns\)"),
        (np.ones((3, 9, 9, 9)), {}, "up to four channels"),
        (np.ones((9, 9)), {}, "flat.*pass noise="),
        (np.full((9, 9), np.nan), {}, "every pixel"),
        (np.full((9, 9), np.inf), {}, "infinite"),
        (np.eye(9), {"noise": 0}, "noise must be positive"),
        (np.eye(9), {"operator": KERNEL}, r"Convolution\(kernel\)"),
        (np.eye(9) * 1j, {"operator": op.Fourier(1 - np.eye(9))}, "zero frequency"),
        (np.eye(9), {"sampler": cusps.SKROCK()}, "only the default sampler"),
        (np.broadcast_to(0.0, (5000, 5000)), {}, "past the limit"),
    ],
)
def test_bad_input(image, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cusps.restore(image, **options)


@pytest.mark.filterwarnings("ignore::cusps.ConvergenceWarning")
def test_a_weight_is_estimated_however_short_the_warm_up():
    y = picture(32) + 5 * np.random.default_rng(0).normal(size=(32, 32))
    whole, short = (cusps.restore(y, draws=16, warmup=n, seed=0).weight for n in (None, 0))
    assert short == whole
