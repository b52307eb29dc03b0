"""Kinks on two circles that intersect: the compact kinks for which ULA has order 1/2.

The layout follows Figure 1 of "Convergence of the Unadjusted Langevin Algorithm for Discontinuous
Gradients".
"""

import cusps
from cusps import terms

target = (
    terms.BallDistance(offset=[-0.5, 0]) + terms.BallDistance(offset=[0.5, 0]) + terms.Quadratic()
)

if __name__ == "__main__":
    print(cusps.guarantee(target))
    trace = cusps.sample(target, cusps.ULA(tolerance=0.02), seed=0)
    print("mean", trace.posterior["x"].values.mean((0, 1)).round(2))
    print("step {step_size:.4f}, bias at most {bias:.4f}".format(**trace.attrs))
