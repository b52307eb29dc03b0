"""MYULA and SK-ROCK: Langevin steps on the target with its kinks smoothed.

The terms with kinks, g, give way to their Moreau envelope, whose gradient is
(x - prox(x)) / smoothing. The other terms, f, stay as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev

from cusps import checks
from cusps.samplers.base import Kernel, Sampler, Stats
from cusps.samplers.noise import standard_normal
from cusps.samplers.ula import State
from cusps.targets.energy import Energy
from cusps.targets.term import Term

DAMPING = 0.05


@dataclass(frozen=True)
class MYULA(Sampler):
    """x' = x - step_size * grad(f + envelope of g) + sqrt(2 step_size) z.

    With L the Lipschitz constant of grad f, the defaults are Durmus, Moulines and Pereyra's:
    smoothing = 1 / L and step_size = 1 / (L + 1 / smoothing). A proximal map with no closed form
    takes `prox_iterations` steps on its dual. The bias is not measured.
    """

    step_size: float | None = None
    smoothing: float | None = None
    prox_iterations: int = 20

    accuracy = "approximate"

    def __post_init__(self) -> None:
        checks.count("prox_iterations", self.prox_iterations)
        for name in "step_size", "smoothing":
            if getattr(self, name) is not None:
                checks.number(name, getattr(self, name))


@dataclass(frozen=True)
class SKROCK(MYULA):
    """The stabilised scheme of Pereyra, Vargas-Mieles and Zygalakis: `stages` gradients a step.

    By default the step is ((s - 1/2)^2 (2 - 4 eta / 3) - 3/2) / (L + 1 / smoothing), the longest
    that is stable with s stages and the damping eta = 0.05.
    """

    stages: int = 15

    patience = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("stages", self.stages, least=2)


class Smoothed(Kernel):
    """MYULA. The energy is f. `norm` bounds the squared norm of the kinked terms' operators."""

    static = ("iterations",)

    def __init__(
        self, kinked: Sequence[Term], norm: float, iterations: int, smoothing: float, step: float
    ) -> None:
        self.kinked, self.norm, self.iterations = list(kinked), norm, iterations
        self.smoothing, self.step_size = smoothing, step

    def start(self, position: Any, value: Any, gradient: Any) -> State:
        return State(position)

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> jax.Array:
        return standard_normal(key, (steps, size, chains))

    def gradients(self, noise: Any = None) -> float:
        return self.iterations

    def gradient(self, energy: Energy, z: jax.Array) -> jax.Array:
        """The envelope's gradient is A'u, where u solves the dual of the proximal problem."""
        x, rate = energy.frame.centre[:, None] + z, 1 / (self.smoothing * self.norm)

        def ascend(_: int, carry: Any) -> Any:
            prox = x - self.smoothing * carry[1]
            pairs = zip(self.kinked, carry[0], strict=True)
            duals = [term.dual_prox(u + rate * term.residual(prox), rate) for term, u in pairs]
            pulls = (term.operator.adjoint(u) for term, u in zip(self.kinked, duals, strict=True))
            return duals, sum(pulls, jnp.zeros_like(x))

        start = [jnp.zeros((term.offset.size, z.shape[1])) for term in self.kinked], 0 * x
        return energy(z)[1] + jax.lax.fori_loop(0, self.iterations, ascend, start)[1]

    def step(self, energy: Energy, state: State, noise: jax.Array) -> tuple[State, Stats]:
        drift = self.step_size * self.gradient(energy, state.position)
        return State(state.position - drift + jnp.sqrt(2 * self.step_size) * noise), {}

    def explain_divergence(self) -> str:
        return f"step_size={self.step_size:g} is unstable on this target; use a smaller one."


class Stabilised(Smoothed):
    """SK-ROCK: K_j = nu_j K_(j-1) + (1 - nu_j) K_(j-2) - mu_j step_size grad(K_(j-1))."""

    def __init__(self, stages: int, *settings: Any) -> None:
        super().__init__(*settings)
        w0 = 1 + DAMPING / stages**2
        values = np.array([Chebyshev.basis(j)(w0) for j in range(stages + 1)])
        w1 = values[-1] / Chebyshev.basis(stages).deriv()(w0)
        ratios = values[1:-1] / values[2:]
        self.first = np.array([w1 / w0, stages * w1 / 2, stages * w1 / w0])
        self.later = np.column_stack([2 * w1 * ratios, 2 * w0 * ratios])

    def gradients(self, noise: Any = None) -> float:
        return self.iterations * (len(self.later) + 1)

    def step(self, energy: Energy, state: State, noise: jax.Array) -> tuple[State, Stats]:
        def stage(carry: Any, weights: Any) -> Any:
            (before, last), (mu, nu) = carry, weights
            drift = mu * self.step_size * self.gradient(energy, last)
            return (last, nu * last + (1 - nu) * before - drift), None

        z, kick, (mu, nu, kappa) = state.position, jnp.sqrt(2 * self.step_size) * noise, self.first
        first = z - mu * self.step_size * self.gradient(energy, z + nu * kick) + kappa * kick
        return State(jax.lax.scan(stage, (z, first), self.later)[0][1]), {}
