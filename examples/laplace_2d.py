"""Example 5.2 of "Convergence of the Unadjusted Langevin Algorithm for Discontinuous Gradients".

The likelihood is exp(-|y - x| / b) in the Euclidean norm, one observation a row of Y, and the prior
is N(0, A). The weight is 1 / b, as in equation 126; the potential printed under it has 2 / b.
"""

import numpy as np

import cusps
from cusps import operators, terms

Y, b = np.array([[0.0, 0.0], [1.0, 2.0], [-0.5, 1.5], [2.0, 0.3], [0.7, 0.8]]), 2.0
A = np.array([[0.75, 0.25], [0.25, 0.75]])
prior = terms.Quadratic(np.linalg.inv(np.linalg.cholesky(A)))
target = terms.Norms(operators.Repeat(len(Y)), offset=Y, weight=1 / b) + prior

if __name__ == "__main__":
    for sampler in cusps.ULA(step_size=0.02), cusps.HMC():
        x = cusps.sample(target, sampler, ess=10_000, seed=0).posterior["x"].values
        mean, sd = x.mean((0, 1)).round(3), x.std((0, 1)).round(3)
        print(f"{type(sampler).__name__}: mean {mean}, sd {sd}")
