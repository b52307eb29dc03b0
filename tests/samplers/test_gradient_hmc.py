from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from clipping import midpoints
from scipy import stats
from support import assert_mean, assert_moments, draws_of, slow

import cusps
from cusps import Potential, precision, terms
from cusps.chains.chains import Chains
from cusps.chains.context import Context
from cusps.geometry.frame import Frame
from cusps.posterior import bind
from cusps.samplers.gradient_hmc import GradientHamiltonian


def kinked(x, xp=jnp):
    return xp.sign(x) + x - 1


def smooth(x, xp=jnp):
    return xp.tanh(4 * x) + x - 1  # Its slope is at most 5.


def leapfrog_chance(force, x, p, step, steps, bound):
    """The end of a path in one dimension, and its chance by quadrature over the first s."""
    s, w, kinetic, work = midpoints(400), 0, p**2 / 2, 0
    for _ in range(steps):
        p = p - step / 2 * force(x, np)
        start, x = x, x + step * p
        g0, g1, dx = force(start, np), force(x, np), x - start
        p, work = p - step / 2 * g1, work + (g0 + g1) * dx / 2
        g0, g1, dx, start = (np.asarray(a)[..., None] for a in (g0, g1, dx, start))
        w = w + (force(start + s * dx, np) - (1 - s) * g0 - s * g1) * dx
        s = (s + (5**0.5 - 1) / 2) % 1
    error = work + p**2 / 2 - kinetic
    return x, np.exp(-np.maximum(error, 0) - np.clip(w, 0, bound).mean(-1))


def leapfrog(bound, step_size, steps, **more):
    kernel = GradientHamiltonian(bound)
    return kernel.replace(rough=False, frequency=0.0, step_size=step_size, steps=steps, **more)


@pytest.mark.parametrize(
    ("force", "bound", "lipschitz"), [(kinked, 8.0, None), (kinked, 0.3, None), (smooth, 0.3, 5)]
)
def test_the_acceptance_probability(force, bound, lipschitz):
    x, p, trials = np.array([0.1, -0.3, 1.5, 0.3]), np.array([-2.0, 2.2, -1.0, -1.7]), 15_000
    kernel = leapfrog(bound, 0.8, 3, unclipped=bool(lipschitz))
    with precision.chosen(True), jax.enable_x64():
        posterior = bind(Potential(grad=force, lipschitz=lipschitz), 0.0)
        energy = posterior.energy(Frame.shifted(np.zeros(1)))
        state = kernel.start(x[None], *kernel.read(energy, x[None]))

        def trial(noise):
            moved = kernel.step(energy, state, (p[None], jnp.ones(4), *noise[2:]))[0]
            return moved.position[0] != x

        moved = jax.jit(lambda key: jax.lax.map(trial, kernel.noise(key, trials, 1, 4)))
        found = np.array(moved(jax.random.key(0)))
    chance = leapfrog_chance(force, x, p, 0.8, 3, np.inf if lipschitz else bound)[1]
    error = np.sqrt(chance * (1 - chance) / trials)
    assert (abs(found.mean(0) - chance) < support.ERRORS * error + 1e-3).all()
    other = leapfrog_chance(force, x, p, 0.8, 3, bound if lipschitz else np.inf)[1]
    assert (abs(other - chance) > 10 * error).any() == (bound < 1)  # Clipping would show.


@pytest.mark.parametrize("bound", [4.0, 0.3])
def test_the_stationary_law(bound):
    grid, moves = (np.arange(-80, 100) + 0.5) / 20, 0
    for step in 0.8 + 0.4 * midpoints(5):
        p = (grid[:, None] - grid) / step + step / 2 * kinked(grid, np)
        chance = leapfrog_chance(kinked, grid + 0 * p, p, step, 1, bound)[1]
        moves += stats.norm.pdf(p) / step / 20 * chance / 5
    law = support.stationary(moves + np.diag(1 - moves.sum(0)))
    mean, variance = law @ grid, law @ (grid - law @ grid) ** 2
    assert (abs(variance / support.KINK_VARIANCE - 1) > 0.05) == (bound < 1)
    with precision.chosen(True):
        energy = bind(Potential(grad=kinked), 0.0).energy(Frame.shifted(np.zeros(1)))
        chains = Chains(Context(np.random.default_rng(0)), leapfrog(bound, 1.0, 1), energy, 16)
        chains.restart(np.zeros((16, 1)))
        assert_moments(chains.advance(30_000)["position"][:, 100:, 0], mean, variance)


ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0] * [1, 3, 10, 100]
# Each gradient, with the matrix that takes x to independent coordinates, and their law.
TARGETS = {
    "kinked": (jnp.sign, np.eye(1), stats.laplace()),
    "smooth": (lambda u: jnp.exp(u) - 2, np.eye(2), stats.loggamma(2)),
    "correlated": (jnp.sign, ROTATION.T, stats.laplace()),
    "badly scaled": (lambda u: jnp.tanh(u / 2), np.diag([1e-5, 1, 1e5]), stats.logistic()),
    "Student": (lambda u: 6 * u / (5 + u**2), np.eye(1), stats.t(5)),
}


@pytest.mark.parametrize("ess", [50_000, slow(1_000_000)])
@pytest.mark.parametrize("name", TARGETS)
def test_defaults_are_within_half_a_percent(name, ess):
    gradient, matrix, law = TARGETS[name]
    target = Potential(grad=lambda x: gradient(matrix @ x) @ matrix)
    trace = cusps.sample(target, init=np.zeros(len(matrix)), ess=ess, seed=0)
    u = draws_of(trace) @ matrix.T
    assert_moments(u, law.mean(), law.var(), share=0.005)
    assert_mean(np.stack([u < law.ppf(0.01), u > law.ppf(0.99)], -1), 0.01, 0.0005)
    assert (trace.attrs["sampler"], trace.attrs["accuracy"]) == ("GradientHMC", "approximate")
    assert trace.attrs["excess"] <= trace.attrs["bias"] < 0.009


def test_the_stated_bias_is_about_the_true_one_or_more():
    sampler = cusps.GradientHMC(bound=0.3, tolerance=0.5)
    trace = cusps.sample(Potential(grad=kinked), sampler, init=0.0, ess=100_000, seed=0)
    true = draws_of(trace).std() / support.KINK_VARIANCE**0.5 - 1
    assert 0.01 < true < trace.attrs["bias"] < 20 * true
    with pytest.warns(cusps.BiasWarning, match="clipped"):
        cusps.sample(Potential(grad=kinked), cusps.GradientHMC(0.3), init=0.0, warmup=60, seed=0)


def test_known_terms_are_not_estimated():
    target = terms.L1() + Potential(grad=lambda x: x - 1)
    trace = cusps.sample(target, init=0.0, ess=20_000, seed=0)
    assert_moments(draws_of(trace), support.KINK_MEAN, support.KINK_VARIANCE)
    assert trace.attrs["clipped"] == 0


def test_a_lipschitz_constant_makes_it_exact_where_that_is_affordable():
    def run(lipschitz, **options):
        sampler, target = cusps.GradientHMC(0.5, 0.5), Potential(grad=smooth, lipschitz=lipschitz)
        return cusps.sample(target, sampler, init=0.0, inverse_temperature=0.5, seed=0, **options)

    trace = run(5, ess=100_000)
    assert (trace.attrs["accuracy"], trace.attrs["clipped"], trace.attrs["bias"]) == ("exact", 0, 0)
    moments = support.grid_moments(
        lambda x: (np.logaddexp(4 * x, -4 * x) / 4 + (x - 1) ** 2 / 2)[:, 0] / 2,
        np.linspace(-9, 9, 2001),
    )
    assert_moments(draws_of(trace)[..., None], *moments)
    assert run(5000).attrs["accuracy"] == "approximate"
    with pytest.raises(ValueError, match="faster than its `lipschitz`"):
        run(1.5)


def test_names_and_constraints():
    """A Dirichlet law: its bounds are walls, and its sum leaves a plane."""
    target = Potential(grad=lambda p: {"share": -np.array([0, 2, 3]) / p["share"]})
    total = np.ones((1, 3)) @ cusps.operators.Select("share")
    target += terms.Constraint("share", lower=0) + terms.Constraint(total, lower=1, upper=1)
    trace = cusps.sample(target, init={"share": np.full(3, 1 / 3)}, ess=5000, seed=0)
    law = stats.dirichlet([1, 3, 4])
    assert_moments(trace.posterior["share"].values, law.mean(), law.var(), 0.005)


@pytest.mark.parametrize("sampler", [None, slow(cusps.Proximal())], ids=str)
@pytest.mark.parametrize(("count", "start"), [(1e4, 0.0), (1e6, 0.0), (1e4, 50.0)])
def test_a_steep_start_recovers(sampler, count, start):
    count = np.array(count)
    trace = cusps.sample(Potential(grad=lambda x: jnp.exp(x) - count), sampler, init=start, seed=0)
    assert_moments(draws_of(trace), *stats.loggamma(count).stats())


@pytest.mark.parametrize(
    ("field", "sampler", "kind"),
    [
        (lambda x: jnp.array([x[0] - x[1], x[0] + x[1]]), None, cusps.ConvergenceWarning),
        (lambda x: x.at[0].add(jnp.sign(x[1])), cusps.Proximal(0.02), cusps.ConvergenceWarning),
        (lambda x: x.at[0].add(x[1] / 2), cusps.ULA(0.02, bias=False), cusps.BiasWarning),
    ],
)
def test_a_field_that_is_not_a_gradient_is_named(field, sampler, kind):
    with pytest.warns(kind, match="not a gradient"):
        cusps.sample(Potential(grad=field), sampler, init=np.zeros(2), seed=0)


@pytest.mark.filterwarnings("ignore::cusps.BiasWarning")
def test_a_gradient_that_fails_somewhere_is_not_taken_for_a_wall():
    target = Potential(grad=lambda x: jnp.where(x < 1, x, jnp.nan))
    with pytest.warns(cusps.ConvergenceWarning, match="gradient is NaN"):
        cusps.sample(target, init=0.0, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("size", [300, (1000), (10_000)])
def test_many_coordinates(size):
    trace = cusps.sample(Potential(grad=smooth), init=np.zeros(size), seed=0)
    moments = support.grid_moments(
        lambda x: (np.logaddexp(4 * x, -4 * x) / 4 + (x - 1) ** 2 / 2)[:, 0],
        np.linspace(-9, 9, 2001),
    )
    assert_mean(draws_of(trace).mean(2), moments[0])
    assert_mean(((draws_of(trace) - moments[0]) ** 2).mean(2), moments[1])


@pytest.mark.filterwarnings("ignore::cusps.CuspsWarning")
def test_a_batch_or_a_pool_gets_all_chains_and_every_call_is_counted():
    batches = []

    def gradient(x):
        batches.append(len(x))
        return np.sinh(x)

    def run(draws, **options):
        target = Potential(numpy=True, **options)
        return cusps.sample(target, init=np.zeros(2), draws=draws, warmup=30, seed=0)

    short = run(5, grad=gradient, batched=True)
    first, batches = batches, []
    long = run(25, grad=gradient, batched=True)
    assert set(batches[1:]) == {16}
    assert sum(batches) - sum(first) == long.attrs["gradient_calls"] - short.attrs["gradient_calls"]
    with ProcessPoolExecutor(2) as pool:
        np.testing.assert_allclose(draws_of(run(5, grad=np.sinh, pool=pool)), draws_of(short))
    with pytest.raises(ValueError, match="one result for each"):
        run(5, grad=lambda x: x.sum(), batched=True)


def test_a_checkpoint_goes_on_exactly_and_the_kernel_runs_alone(tmp_path):
    def run(draws, **options):
        return cusps.sample(Potential(grad=kinked), init=0.0, draws=draws, seed=0, **options)

    run(500, checkpoint=tmp_path / "run")
    whole, resumed = run(800), run(800, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(draws_of(resumed), draws_of(whole))
    assert resumed.attrs == whole.attrs
    with jax.enable_x64():
        init, step = cusps.kernel(Potential(grad=kinked), init=0.0, seed=0)

        def one(state, key):
            return step(key, state)[0], state.position

        x = jax.lax.scan(one, init(0.5), jax.random.split(jax.random.key(0), 20_000))[1]
    assert_moments(np.array(x)[None], support.KINK_MEAN, support.KINK_VARIANCE, 0.005)
