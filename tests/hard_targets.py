"""Targets of hard geometry, each with the mean and variance of its hardest coordinate, x[0]."""

import jax
import jax.numpy as jnp
import numpy as np

import cusps

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])  # Rubin's eight schools
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def funnel(x):
    return x[0] ** 2 / 18 + 4.5 * x[0] + (x[1:] ** 2).sum() * jnp.exp(-x[0]) / 2


def centred_schools(x):
    log_tau, mu, theta = x[0], x[1], x[2:]
    priors = jnp.log1p(jnp.exp(2 * log_tau) / 25) - log_tau + mu**2 / 50
    spread = ((theta - mu) ** 2).sum() * jnp.exp(-2 * log_tau) / 2 + 8 * log_tau
    return priors + spread + (((EFFECTS - theta) / ERRORS) ** 2).sum() / 2


def log_tau_moments():
    """By quadrature over log tau and mu, with the schools' effects integrated out."""
    log_tau, mu = np.linspace(-16, 6, 881), np.linspace(-25, 35, 121)[:, None]
    variance = np.exp(2 * log_tau)[:, None] + ERRORS**2
    energy = (np.log(variance) + (EFFECTS - mu[..., None]) ** 2 / variance).sum(-1) / 2
    energy += mu**2 / 50 + np.log1p(np.exp(2 * log_tau) / 25) - log_tau
    weights = np.exp(energy.min() - energy).sum(0)
    mean = np.average(log_tau, weights=weights)
    return mean, np.average((log_tau - mean) ** 2, weights=weights)


def two_modes(x):
    near, far = np.log(0.3) - ((x - 6) ** 2).sum() / 2, np.log(0.7) - ((x + 6) ** 2).sum() / 2
    return -jnp.logaddexp(near, far)


def normals(*laws):
    """Of an equal mixture, with a mean and an sd for each."""
    means, sds = np.transpose(laws)
    potential = lambda x: -jax.nn.logsumexp(-(((x - means) / sds) ** 2) / 2 - np.log(sds))  # noqa: E731
    return potential, 1, means.mean(), means.var() + (sds**2).mean()


HARD = {
    "Neal's funnel": (funnel, 10, 0.0, 9.0),
    "centred eight schools": (centred_schools, 10, *log_tau_moments()),
    "two modes": (two_modes, 2, -2.4, 37 - 2.4**2),
    "a narrow mode beside a wide one": normals((-2, 1), (2, 0.02)),
    "a spike inside a wide mode": normals((0, 0.001), (0, 1)),
}


def outcome(name, seed, **options):
    """`converged`, and the errors of the mean and the variance in standard errors at ESS 1,000."""
    potential, size, mean, variance = HARD[name]
    trace = cusps.sample(cusps.Potential(potential), init=np.zeros(size), seed=seed, **options)
    x = trace.posterior["x"].values[..., 0] - mean
    gaps = x.mean() / x.std(), ((x**2).mean() - variance) / (x**2).std()
    return trace.attrs["converged"], np.abs(gaps) * 1000**0.5
