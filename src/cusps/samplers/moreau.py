"""MYULA and SK-ROCK: Langevin steps on the target with its kinks smoothed.

The terms with kinks, g, give way to their Moreau envelope, whose gradient is
(x - prox(x)) / smoothing. The other terms, f, stay as they are.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev

from cusps.geometry.energy import Energy
from cusps.samplers.base import Kernel, Position, Stats
from cusps.terms.capabilities import Kinked
from cusps.types import Tree

DAMPING = 0.05  # the paper's


class MoreauLangevin(Kernel[Position, jax.Array]):
    """MYULA. The energy is f. `norm` bounds the squared norm of the kinked terms' operators."""

    static = ("iterations",)

    def __init__(
        self, kinked: Sequence[Kinked], norm: float, iterations: int, smoothing: float, step: float
    ) -> None:
        self.kinked, self.norm, self.iterations = list(kinked), norm, iterations
        self.smoothing, self.step_size = smoothing, step

    def gradients(self, noise: jax.Array | None = None) -> float:
        return self.iterations

    def gradient(self, energy: Energy, z: jax.Array) -> jax.Array:
        """The envelope's gradient is A'u, where u solves the dual of the proximal problem."""
        x, rate = energy.frame.centre[:, None] + z, 1 / (self.smoothing * self.norm)

        def ascend(_: int, carry: Tree) -> Tree:
            prox = x - self.smoothing * carry[1]
            pairs = zip(self.kinked, carry[0], strict=True)
            duals = [term.dual_prox(u + rate * term.residual(prox), rate) for term, u in pairs]
            pulls = (term.operator.adjoint(u) for term, u in zip(self.kinked, duals, strict=True))
            return duals, sum(pulls, jnp.zeros_like(x))

        start = [jnp.zeros((term.offset.size, z.shape[1])) for term in self.kinked], 0 * x
        return energy(z)[1] + jax.lax.fori_loop(0, self.iterations, ascend, start)[1]

    def step(self, energy: Energy, state: Position, noise: jax.Array) -> tuple[Position, Stats]:
        drift = self.step_size * self.gradient(energy, state.position)
        return Position(state.position - drift + jnp.sqrt(2 * self.step_size) * noise), {}

    def explain_divergence(self) -> str:
        return f"step_size={self.step_size:g} is unstable on this target; use a smaller one."


class ChebyshevLangevin(MoreauLangevin):
    """SK-ROCK: K_j = nu_j K_(j-1) + (1 - nu_j) K_(j-2) - mu_j step_size grad(K_(j-1))."""

    def __init__(self, stages: int, plain: MoreauLangevin) -> None:
        vars(self).update(vars(plain))
        w0 = 1 + DAMPING / stages**2
        values = np.array([Chebyshev.basis(j)(w0) for j in range(stages + 1)])
        w1 = values[-1] / Chebyshev.basis(stages).deriv()(w0)
        ratios = values[1:-1] / values[2:]
        self.first = np.array([w1 / w0, stages * w1 / 2, stages * w1 / w0])
        self.later = np.column_stack([2 * w1 * ratios, 2 * w0 * ratios])

    def gradients(self, noise: jax.Array | None = None) -> float:
        return self.iterations * (len(self.later) + 1)

    def step(self, energy: Energy, state: Position, noise: jax.Array) -> tuple[Position, Stats]:
        def stage(carry: Tree, weights: Tree) -> Tree:
            (before, last), (mu, nu) = carry, weights
            drift = mu * self.step_size * self.gradient(energy, last)
            return (last, nu * last + (1 - nu) * before - drift), None

        z, kick, (mu, nu, kappa) = state.position, jnp.sqrt(2 * self.step_size) * noise, self.first
        first = z - mu * self.step_size * self.gradient(energy, z + nu * kick) + kappa * kick
        return Position(jax.lax.scan(stage, (z, first), self.later)[0][1]), {}
