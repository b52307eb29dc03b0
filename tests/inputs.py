"""Targets that each depend on one kind of input, for tests of caches and checkpoints.

Every builder takes a seed, from which it makes the input. The arrays are too large for JAX to
print, and two seeds give the same code with other numbers.
"""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import cusps
from cusps import operators, terms

SIZE = 400
Y = np.random.default_rng(99).normal(size=SIZE)
X = np.random.default_rng(98).normal(size=(SIZE, 2))
START = np.zeros(2)


def values(seed):
    return np.random.default_rng(seed).uniform(0.5, 1.5, SIZE)


def data(seed):
    return terms.Quadratic(X, offset=values(seed)), START


def weights(seed):
    return terms.Quadratic(X, offset=Y, weight=values(seed)), START


def count(seed):
    rate = cusps.unknown("rate").counting(values(seed).sum())
    return terms.Quadratic(X, offset=Y, weight=2 * rate), START


def closure(seed):
    y = values(seed)
    return cusps.Potential(lambda x: jnp.square(X @ x - y).sum()), START


def jitted_closure(seed):
    y = values(seed)
    return cusps.Potential(jax.jit(lambda x: jnp.square(X @ x - y).sum())), START


def loop_closure(seed):
    y = jnp.asarray(values(seed), "float32")

    @jax.jit
    def potential(x):
        return jax.lax.fori_loop(0, 2, lambda _, sum_: sum_ + jnp.square(X @ x - y).sum() / 2, 0.0)

    return cusps.Potential(potential), START


def operator(seed):
    A = X * values(seed)[:, None]
    return terms.Quadratic(operators.Linear(jax.jit(lambda x: A @ x), 2), offset=Y), START


def _pull(centre, x):
    return (np.asarray(x) - centre).astype("float32")


def callback(seed):
    pull, layout = partial(_pull, values(seed)[:2]), jax.ShapeDtypeStruct((2,), "float32")

    def gradient(x):
        return jax.pure_callback(pull, layout, x.astype("float32"), vmap_method="broadcast_all")

    return cusps.Potential(grad=gradient), START


def _value(p):
    return (p["a"] - 3) ** 2 / 2 + p["b"] ** 2 / 2


def _gradient(p):
    return {"a": p["a"] - 3, "b": p["b"]}


def key_order(seed):
    names = "ab" if seed % 2 else "ba"
    return cusps.Potential(_value, grad=_gradient, numpy=True), dict.fromkeys(names, 0.0)


KINDS = data, weights, count, closure, jitted_closure, loop_closure, operator, callback, key_order


def draws(kind, seed, **options):
    """A short run of ULA, whose every draw depends on the gradient."""
    target, init = kind(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cusps.ConvergenceWarning)
        sampler = cusps.ULA(1e-4, bias=False)
        trace = cusps.sample(
            target, sampler, init=init, draws=8, warmup=0, chains=2, seed=0, **options
        )
    return {name: array.values for name, array in trace.posterior.data_vars.items()}
