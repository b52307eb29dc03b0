"""A simulator in plain NumPy whose adjoint gives a gradient, checked against quadrature.

Logistic growth is fitted to Carlson's yeast culture (Biochemische Zeitschrift 57, 1913), with
Laplace errors in the logarithms. x is the log of the first size, of the rate and of the capacity.
"""

import numpy as np

import cusps
from cusps import terms

HOURLY = [9.6, 18.3, 29.0, 47.2, 71.1, 119.1, 174.6, 257.3, 350.7, 441.0, 513.3, 559.7, 594.8]
HOURLY += [629.4, 640.8, 651.1, 655.9, 659.6, 661.8]
SEEN, ERROR = np.log(HOURLY)[:, None], 0.03
GUESS = np.log([10, 0.5, 700])


def simulate(x):
    """The size at each hour, for a batch of rows x."""
    size, rate, capacity = np.exp(x.T)
    growth, sizes = np.exp(rate), [size]
    for _ in HOURLY[1:]:
        sizes.append(growth * sizes[-1] / (1 + (growth - 1) * sizes[-1] / capacity))
    return np.array(sizes)


def misfit_gradient(x):
    """Run the simulation forwards, and its adjoint backwards."""
    sizes, (_, rate, capacity) = simulate(x), np.exp(x.T)
    crowding = -np.expm1(-rate) * sizes[1:] / capacity
    adjoint = np.sign(np.log(sizes) - SEEN) / ERROR
    for hour in reversed(range(len(crowding))):
        adjoint[hour] += (1 - crowding[hour]) * adjoint[hour + 1]
    by_rate = rate * (adjoint[1:] * (1 - sizes[1:] / capacity)).sum(0)
    return np.column_stack([adjoint[0], by_rate, (adjoint[1:] * crowding).sum(0)])


likelihood = cusps.Potential(grad=misfit_gradient, numpy=True, batched=True)
trace = cusps.sample(likelihood + terms.Quadratic(offset=GUESS, weight=4), seed=0)
draws = trace.posterior["x"].values.reshape(-1, 3)

# With three parameters the misfit itself can be summed over a grid, which needs no adjoint.
grid = GUESS + np.mgrid[-0.15:0.25:80j, -0.05:0.15:80j, -0.15:0.05:80j].reshape(3, -1).T
energy = np.abs(np.log(simulate(grid)) - SEEN).sum(0) / ERROR + 2 * ((grid - GUESS) ** 2).sum(1)
weights = np.exp(energy.min() - energy) / np.exp(energy.min() - energy).sum()
mean, sd = weights @ grid, np.sqrt(np.diag(np.cov(grid.T, aweights=weights, ddof=0)))

print("means", draws.mean(0), "against", mean)
print("sds", draws.std(0), "against", sd)
print({name: trace.attrs[name] for name in ("sampler", "converged", "bias", "gradient_calls")})
assert np.allclose(draws.mean(0), mean, atol=0.15 * sd)  # 4.5 standard errors at an ESS of 1,000
assert np.allclose(draws.std(0), sd, rtol=0.12)
