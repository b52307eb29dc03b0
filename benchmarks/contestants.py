"""One function a library. Each prepares a problem and returns `run(draws, seed)`.

`run` gives draws of shape (chain, draw, coordinate). Everyone works in double precision and uses
every core: cusps with its default chains, the peers with one chain a core. On a GPU, NumPyro and
BlackJAX run as many chains in lockstep as cusps does at most.
"""

import os
from functools import partial

import numpy as np
from pymc_models import Model

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
WARMUP = 500  # for NumPyro and BlackJAX; nutpie keeps its own default
GPU_CHAINS = 256
STEP_SIZE = 0.01  # of the Langevin steps


def as_pymc(problem):
    import pymc as pm
    import pytensor.tensor as pt

    if isinstance(problem, Model):
        return problem.model()
    with pm.Model() as model:
        pm.Potential("log_density", -problem.potential(pm.Flat("x", shape=problem.size), pt))
    return model


def as_jax(problem, jax):
    """The size of a flat x, its potential, and the map from draws to the model's variables."""
    if not isinstance(problem, Model):
        return problem.size, partial(problem.potential, xp=jax.numpy), np.asarray
    from jax.flatten_util import ravel_pytree
    from pymc.sampling.jax import get_jaxified_graph, get_jaxified_logp

    model = problem.model()
    start, split = ravel_pytree(list(model.initial_point().values()))
    logp = get_jaxified_logp(model)
    free = get_jaxified_graph(model.value_vars, model.replace_rvs_by_values(model.free_RVs))
    constrain = jax.jit(jax.vmap(jax.vmap(lambda x: ravel_pytree(free(*split(x)))[0])))
    return start.size, lambda x: -logp(split(x)), lambda x: np.asarray(constrain(np.asarray(x)))


def columns(trace, names):
    arrays = [np.atleast_3d(trace.posterior[name].values) for name in names]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=2)


def cusps_default(problem):
    import cusps

    if isinstance(problem, Model):
        model = problem.model()
        target, init, names = cusps.from_pymc(model), None, [v.name for v in model.free_RVs]
    else:
        target, init, names = problem.target(), np.zeros(problem.size), ["x"]
    return lambda draws, seed: columns(
        cusps.sample(target, init=init, draws=draws, seed=seed), names
    )


def nutpie_nuts(problem, adaptation):
    import nutpie

    model = as_pymc(problem)
    compiled = nutpie.compile_pymc_model(model)

    def run(draws, seed):
        trace = nutpie.sample(
            compiled,
            draws=draws,
            chains=CORES,
            seed=seed,
            adaptation=adaptation,
            progress_bar=False,
            save_warmup=False,
        )
        return columns(trace, [variable.name for variable in model.free_RVs])

    return run


def jax_on_all_cores():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", CORES)
    return jax


def on_gpu(jax):
    return jax.default_backend() != "cpu"


def starts(size, chains, seed):
    return np.random.default_rng(seed).uniform(-2, 2, (chains, size))


def numpyro_nuts(problem, dense):
    jax = jax_on_all_cores()
    from numpyro.infer import MCMC, NUTS

    size, potential, constrain = as_jax(problem, jax)
    chains, method = (GPU_CHAINS, "vectorized") if on_gpu(jax) else (CORES, "parallel")

    def run(draws, seed):
        kernel = NUTS(potential_fn=potential, dense_mass=dense)
        lengths = {"num_warmup": WARMUP, "num_samples": draws, "num_chains": chains}
        mcmc = MCMC(kernel, **lengths, chain_method=method, progress_bar=False)
        mcmc.run(jax.random.key(seed), init_params=starts(size, chains, seed))
        return constrain(mcmc.get_samples(group_by_chain=True))

    return run


def tuned_nuts(blackjax, log_density, key, start, dense):
    adapt = blackjax.window_adaptation(
        blackjax.nuts, log_density, is_mass_matrix_diagonal=not dense
    )
    (state, parameters), _ = adapt.run(key, start, num_steps=WARMUP)
    return state, blackjax.nuts(log_density, **parameters).step


def tuned_microcanonical(blackjax, log_density, key, start):
    """Its tuning takes three tenths of `num_steps`, in iterations far shorter than NUTS's."""
    import jax
    from blackjax.mcmc import adjusted_mclmc_dynamic as method

    own, key = jax.random.split(key)
    lengths = method.make_random_trajectory_length_fn(True)
    kernel, state = method.build_kernel(lengths), method.init(start, log_density, own)
    state, found, *_ = blackjax.adjusted_mclmc_find_L_and_step_size(
        kernel, log_density, 20 * WARMUP, state, key, target=0.9, frac_tune3=0.1
    )
    settings = {"inverse_mass_matrix": found.inverse_mass_matrix}
    settings["integration_steps_params"] = (found.L / found.step_size,)
    return state, partial(kernel, logdensity_fn=log_density, step_size=found.step_size, **settings)


def blackjax_chains(problem, tuned):
    jax = jax_on_all_cores()
    import blackjax

    size, potential, constrain = as_jax(problem, jax)

    def chain(key, start, draws):
        warm_key, key = jax.random.split(key)
        state, step = tuned(blackjax, lambda x: -potential(x), warm_key, start)

        def keep(state, key):
            state, _ = step(key, state)
            return state, state.position

        return jax.lax.scan(keep, state, jax.random.split(key, draws))[1]

    def run(draws, seed):
        one = partial(chain, draws=draws)
        chains, every = (
            (GPU_CHAINS, jax.jit(jax.vmap(one))) if on_gpu(jax) else (CORES, jax.pmap(one))
        )
        keys = jax.random.split(jax.random.key(seed), chains)
        return constrain(every(keys, starts(size, chains, seed)))

    return run


def cusps_langevin(problem, chains, keep):
    """Unless `keep`, only the last step's draws are stored and returned."""
    import cusps

    target, sampler = problem.target(), cusps.ULA(STEP_SIZE, bias=False)

    def run(steps, seed):
        init, draws = starts(problem.size, chains, seed), steps if keep else 1
        trace = cusps.sample(
            target, sampler, init=init, draws=draws, warmup=steps - draws, seed=seed
        )
        return trace.posterior["x"].values

    return run


def blackjax_langevin(problem, chains, keep):
    jax = jax_on_all_cores()
    from blackjax.sgmcmc.diffusions import overdamped_langevin

    gradient = jax.grad(lambda x: -problem.potential(x, jax.numpy))
    langevin = overdamped_langevin()

    def step(carry, _):
        key, step_key = jax.random.split(carry[0])
        x = langevin(step_key, carry[1], gradient(carry[1]), STEP_SIZE)
        return (key, x), x if keep else None

    def chain(key, start, steps):
        (_, last), draws = jax.lax.scan(step, (key, start), length=steps)
        return draws if keep else last

    def run(steps, seed):
        layout = (min(jax.local_device_count(), chains), -1)
        keys = jax.random.split(jax.random.key(seed), chains).reshape(layout)
        init = starts(problem.size, chains, seed).reshape(*layout, problem.size)
        x = jax.pmap(jax.vmap(partial(chain, steps=steps)))(keys, init)
        return np.asarray(x).reshape(chains, -1, problem.size)

    return run


PEERS = {
    "nutpie, diagonal": partial(nutpie_nuts, adaptation="diag"),
    "nutpie, low rank": partial(nutpie_nuts, adaptation="low_rank"),
    "NumPyro, diagonal": partial(numpyro_nuts, dense=False),
    "NumPyro, dense": partial(numpyro_nuts, dense=True),
    "BlackJAX, diagonal": partial(blackjax_chains, tuned=partial(tuned_nuts, dense=False)),
    "BlackJAX, dense": partial(blackjax_chains, tuned=partial(tuned_nuts, dense=True)),
    "BlackJAX, microcanonical": partial(blackjax_chains, tuned=tuned_microcanonical),
}
CONTESTANTS = PEERS | {
    "cusps": cusps_default,
    "cusps ULA": cusps_langevin,
    "BlackJAX ULA": blackjax_langevin,
}
