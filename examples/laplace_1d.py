"""Example 5.1 of "Convergence of the Unadjusted Langevin Algorithm for Discontinuous Gradients".

Laplace observations of scale b and a Gaussian prior. The weight is 1 / b, as in the paper's
posterior (equation 123); the potential printed under it has 2 / b.
"""

import numpy as np

import cusps
from cusps import terms

y, b = np.array([-0.8, 0.1, 0.4, 1.3, 2.9, 3.0, 4.2]), 2.0
target = terms.L1(np.ones((len(y), 1)), offset=y, weight=1 / b) + terms.Quadratic()

if __name__ == "__main__":
    for sampler in cusps.ULA(step_size=0.02), cusps.HMC():
        x = cusps.sample(target, sampler, ess=10_000, seed=0).posterior["x"]
        print(f"{type(sampler).__name__}: mean {x.mean():.3f}, sd {x.std():.3f}")
