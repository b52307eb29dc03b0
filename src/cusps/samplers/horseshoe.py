"""Gibbs sampling under a horseshoe prior, with the coefficients integrated out where it counts.

Given its latents the likelihood is exp(-|B x - t|^2 / 2). With prior variances D, t is then
N(0, M) for M = I + B D B'. To form M is most of a sweep's work, so it serves many moves:

1. Coefficients too small for the data to feel are drawn anew from their prior, all at once. Then
   each local variance moves given its coefficient.
2. The unknown weights walk on the law of t. Local scales that the data pin stay as they are, and
   the others keep their ratio to the global one, so that M needs only to be added up anew.
3. Each local variance in a focus of likely columns jumps on the law of t, at the cost of a rank-one
   update. This is what switches a doubtful effect on and off. Steps 2 and 3 are repeated.
4. x is drawn as by Bhattacharya, Chakraborty and Mallick.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from cusps.backend import accelerated
from cusps.geometry.energy import Energy
from cusps.samplers.base import Kernel, Stats, named_noise
from cusps.samplers.hmc import chosen
from cusps.terms.capabilities import Mixture
from cusps.terms.horseshoe import Horseshoe
from cusps.terms.hyperparameters import Hyperparameters
from cusps.terms.term import Term
from cusps.types import Array, Tree

_ROUNDS, _MOST_IN_FOCUS, _MOST_PINNED = 8, 48, 48
_TRIES, _WIDEST_SPAN = 6, 12.0  # for each jump, and over how much of the logarithm they spread


class State(NamedTuple):
    position: jax.Array
    local: jax.Array  # the prior variances of the shrunk coefficients


class _Rows(NamedTuple):
    """B' in a block for each prior, and t, at the likelihood's weight `scale`."""

    blocks: list[jax.Array]
    t: jax.Array
    scale: jax.Array
    grams: list[jax.Array]  # B D B' of the quadratic priors, at weights of 1


class _Collapsed(NamedTuple):
    theta: jax.Array
    local: jax.Array
    gram: jax.Array  # B D B' of the shrunk columns


class HorseshoeSweep(Kernel[State, Tree]):
    """`priors` are quadratic terms, each on its own coefficients; `hyper` has them in this order.

    Tuning may give any values to these without changing the law: each shrunk column's `interest` to
    the focus, and the chances, `pinning`, with which the columns `pinned` are so.
    """

    def __init__(
        self, likelihood: Mixture, horseshoe: Horseshoe, priors: list[Term], hyper: Hyperparameters
    ) -> None:
        self.likelihood, self.hyper, self.stride = likelihood, hyper, np.eye(len(hyper))
        self.columns = [np.flatnonzero(term.weight) for term in (horseshoe, *priors)]
        self.rate, self.prior = horseshoe.weight.max(), horseshoe
        self.variances = [1 / term.weight[term.weight > 0] for term in priors]
        matrix = likelihood.operator.matrix(horseshoe.weight.size)
        self.transposed = [matrix.T[own] for own in self.columns]
        self.shrunk = np.ascontiguousarray(self.transposed[0].T)
        self.interest = np.full(count := len(self.columns[0]), 1 / count)
        self.pinned = np.arange(min(count, _MOST_PINNED))
        self.pinning = np.zeros(self.pinned.size)

    @property
    def _order(self) -> int:
        """Of M, once a tall B has been reduced to a triangle."""
        return min(self.likelihood.offset.size, sum(map(len, self.columns)) + 1)

    def operations(self) -> float:
        whole = self.likelihood.offset.size * sum(map(len, self.columns))
        return 2.0 * self._order * (whole + _ROUNDS * self._order**2)

    def start(self, position: jax.Array, *reading: jax.Array) -> State:
        return State(position, position[np.asarray(self.columns[0])] ** 2 + 1e-30)

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> Tree:
        own, other = jax.random.split(key)
        latents, count, moves = self.likelihood.latents, len(self.interest), len(self.hyper) + 1
        moves = 1 if self.prior.saturates else moves  # Each must then form M anew.
        rounds = {"walk": 2 * moves, "pin": 1, "focus": count}
        rounds["jump"] = min(count, _MOST_IN_FOCUS) * (_TRIES + 1)
        normals = {"latent": latents, "tiny": count, "stride": _ROUNDS * moves}
        normals |= {"rows": self._order, "prior": size - len(self.hyper)}
        uniforms = {"latent": latents, "tiny": 2 * count + 1, "slice": 3 * count}
        uniforms |= {name: _ROUNDS * length for name, length in rounds.items()}
        normal, uniform = named_noise(own, steps, normals, uniforms, chains)
        latent = self.likelihood.latent_noise(other, normal.pop("latent"), uniform.pop("latent"))
        return latent, normal, uniform

    def step(self, energy: Energy, state: State, noise: Tree) -> tuple[State, Stats]:
        x, theta = jnp.split(state.position, [len(state.position) - len(self.hyper)])
        scale = self.hyper.scales(theta)[0]
        latent = self.likelihood.draw_latent(x, scale, noise[0])
        rows = jnp.broadcast_arrays(*self.likelihood.as_gaussian(scale, latent))
        given = jax.tree.map(jnp.transpose, (x, theta, state.local, *rows, *noise[1:]))
        batch = x.shape[1] if accelerated() else None
        found = jax.lax.map(lambda a: self._one_chain(*a), given, batch_size=batch)
        return jax.tree.map(jnp.transpose, found)

    def _one_chain(
        self, x: Tree, theta: Tree, local: Tree, s: Tree, t: Tree, normal: Tree, uniform: Tree
    ) -> tuple[State, Stats]:
        rows = self._rows(s, t, self.hyper.scales(theta)[0])
        shrunk, local = self._redraw_tiny(rows, x, local, theta, normal["tiny"], uniform["tiny"])
        local = self._given_coefficients(local, shrunk, theta, uniform["slice"])

        def one_round(now: _Collapsed, noise: Tree) -> Tree:
            now, stats = self._walk(rows, now, noise["stride"], noise["walk"], noise["pin"])
            return self._jump(rows, now, noise["focus"], noise["jump"]), stats

        noise = {k: uniform[k] for k in ("walk", "pin", "focus", "jump")} | {
            "stride": normal["stride"]
        }
        noise = {name: numbers.reshape(_ROUNDS, -1) for name, numbers in noise.items()}
        # With B at hand as well as B', the one large product is twice as fast.
        shrunk = rows.blocks[0].T if self._order < len(s) else self.shrunk * s[:, None]
        now = _Collapsed(theta, local, shrunk @ (rows.blocks[0] * local[:, None]))
        now, stats = jax.lax.scan(one_round, now, noise)

        stretch, root = self._factor(rows, now.theta, now.gram)
        others = zip(self.variances, self.hyper.scales(now.theta)[2:], strict=True)
        variances = [now.local, *(variance / scale for variance, scale in others)]
        parts = list(zip(self.columns, rows.blocks, variances, strict=True))
        priors = [jnp.sqrt(v) * normal["prior"][own] for own, _, v in parts]
        missed = rows.t - sum(a @ b for a, b in zip(priors, rows.blocks, strict=True))
        pull = stretch * cho_solve((root, True), stretch * missed - normal["rows"])
        for prior, (own, block, v) in zip(priors, parts, strict=True):
            x = x.at[own].set(prior + v * (block @ pull))
        if self.prior.shown.size:
            x = x.at[self.prior.shown].set(jnp.log(now.local) / 2)
        return State(jnp.append(x, now.theta), now.local), {k: a[-1, -1] for k, a in stats.items()}

    def _rate(self, theta: jax.Array) -> jax.Array:
        """One over the global scale."""
        return self.rate * self.hyper.scales(theta)[1]

    def _tilt(self, variance: jax.Array, theta: jax.Array) -> jax.Array:
        """Moves are proposed as under a half-Cauchy, and then allow for this."""
        return self.prior.tilt(variance, self._rate(theta), self.prior.slab_at(theta))

    def _passes(self, new: Tree, old: Tree, theta: Tree, uniform: Tree) -> jax.Array:
        return uniform < jnp.exp(self._tilt(new, theta) - self._tilt(old, theta))

    def _rows(self, s: jax.Array, t: jax.Array, scale: jax.Array) -> _Rows:
        blocks, t = [own * s for own in self.transposed], s * t
        if self._order < len(s):
            triangle = jnp.linalg.qr(jnp.vstack([*blocks, t]).T, "r").T
            *blocks, (t,) = jnp.split(triangle, np.cumsum([len(block) for block in blocks]))
        return _Rows(blocks, t, scale, list(map(_gram, blocks[1:], self.variances, strict=True)))

    def _factor(self, rows: _Rows, theta: jax.Array, gram: jax.Array) -> tuple[jax.Array, ...]:
        """What multiplies B and t at these weights, and the root of M."""
        scales = self.hyper.scales(theta)
        stretch = (scales[0] / rows.scale) ** (1 / (self.likelihood.degree or 1))
        gram += sum(own / scale for own, scale in zip(rows.grams, scales[2:], strict=True))
        matrix = jnp.eye(len(gram)) + stretch**2 * gram
        return stretch, jax.lax.linalg.cholesky(matrix, symmetrize_input=False)

    def _redraw_tiny(
        self, rows: _Rows, x: Tree, local: Tree, theta: Tree, normal: Tree, uniform: Tree
    ) -> tuple[jax.Array, jax.Array]:
        """The limit is such that the change in B x is about as large as the test will pass."""
        rate, (place, test) = self._rate(theta), uniform[1:].reshape(2, -1)
        limit = jnp.minimum(rate / (2 * (rows.blocks[0] ** 2).sum()), self.prior.slab_at(theta))
        sd = jnp.tan(place * jnp.arctan(rate * limit)) / rate
        tiny = (local < limit**2) & self._passes(sd**2, local, theta, test)
        shrunk = x[self.columns[0]]
        change = jnp.where(tiny, sd * normal - shrunk, 0)
        fitted = sum(x[own] @ block for own, block in zip(self.columns, rows.blocks, strict=True))
        moved = change @ rows.blocks[0]
        tiny &= jnp.log(uniform[0]) < moved @ (rows.t - fitted - moved / 2)
        return shrunk + tiny * change, jnp.where(tiny, sd**2, local)

    def _given_coefficients(self, local: Tree, x: Tree, theta: Tree, uniform: Tree) -> jax.Array:
        """A slice step: e = 1 / (rate^2 variance) has density exp(-(rate x)^2 e / 2) / (1 + e)."""
        rate, (level, place, test) = self._rate(theta), uniform.reshape(3, -1)
        decay, low = (rate * x) ** 2 / 2 + 1e-30, (rate * self.prior.slab_at(theta)) ** -2
        width = (1 + jnp.maximum(1 / (rate**2 * local), low)) / level - 1 - low
        new = 1 / (rate**2 * (low - jnp.log1p(place * jnp.expm1(-decay * width)) / decay))
        return jnp.where(self._passes(new, local, theta, test), new, local)

    def _walk(
        self, rows: _Rows, now: _Collapsed, normal: Tree, uniform: Tree, pin: Tree
    ) -> tuple[_Collapsed, Stats]:
        pinned = jnp.zeros(len(now.local), bool).at[self.pinned].set(pin < self.pinning)
        held = _gram(rows.blocks[0][self.pinned], (now.local * pinned)[self.pinned])
        counts = np.array([len(own) for own in self.variances])

        def cost(at: _Collapsed) -> jax.Array:
            stretch, root = self._factor(rows, at.theta, at.gram)
            half = stretch * solve_triangular(root, rows.t, lower=True)
            found = jnp.log(jnp.diag(root)).sum() + half @ half / 2 + self.hyper.prior(at.theta)
            cauchy = jnp.log1p(self._rate(at.theta) ** 2 * at.local)
            found += (cauchy - self._tilt(at.local, at.theta)).sum()
            # The quadratic priors' constants are in M, and must not count twice.
            return found + counts @ jnp.log(self.hyper.scales(at.theta)[2:]) / 2

        def moved(theta: jax.Array) -> tuple[_Collapsed, jax.Array]:
            growth = (self._rate(now.theta) / self._rate(theta)) ** 2
            factor = jnp.where(pinned, 1, growth)
            local, volume = self.prior.rescaled(now.local, factor, now.theta, theta)
            gram = held + growth * (now.gram - held)
            at = _Collapsed(
                theta, local, _gram(rows.blocks[0], local) if self.prior.saturates else gram
            )
            return at, cost(at) - volume - (~pinned).sum() * jnp.log(growth) / 2

        def move(carry: Tree, noise: Tree) -> Tree:
            direction = (noise[1][0] * len(now.theta)).astype(int)
            proposal = moved(carry[0].theta + self.stride[:, direction] * noise[0])
            chance = jnp.exp(jnp.minimum(carry[1] - proposal[1], 0))  # NaN if the solve failed
            stats = {"acceptance_rate": chance, "direction": direction}
            return chosen(noise[1][1] < chance, proposal, carry), stats

        (now, _), stats = jax.lax.scan(move, (now, cost(now)), (normal, uniform.reshape(-1, 2)))
        return now, stats

    def _jump(self, rows: _Rows, now: _Collapsed, race: Tree, uniform: Tree) -> _Collapsed:
        """Columns race for the focus, and a large variance is fast. So a jump must allow for the
        chance that each option would have been there before the first that was left out."""
        (stretch, root), rate = self._factor(rows, now.theta, now.gram), self._rate(now.theta)
        stiffness = stretch**2 * (rows.blocks[0] ** 2).sum() / len(race)

        def speed(interest: Array, variance: jax.Array) -> jax.Array:
            return jnp.minimum(stiffness * variance / 4, 1) + interest

        uniform = uniform.reshape(-1, _TRIES + 1)
        focus, deadline = jnp.arange(len(uniform)), jnp.array(jnp.inf)
        if len(focus) < len(race):
            times = -jnp.log(race) / speed(self.interest, now.local)
            # Without the barrier XLA sorts them all.
            best = jax.lax.top_k(-times.astype(jnp.float32), len(focus) + 1)
            first = jax.lax.optimization_barrier(best)[1]
            focus, deadline = (
                jnp.sort(first[:-1]),
                times[first[-1]],
            )  # in an order free of the state

        # Half of the tries come from the prior, and half evenly from the logarithms above it.
        slab = self.prior.slab_at(now.theta)
        angle, low = jnp.arctan(rate * slab), jnp.minimum(1 / rate, slab / math.e)
        u, span = 2 * uniform[:, 1:], jnp.minimum(jnp.log(slab / low), _WIDEST_SPAN)
        tries = jnp.where(u < 1, jnp.tan(angle * u) / rate, low * jnp.exp(span * (u - 1)))
        sd = jnp.column_stack([jnp.sqrt(now.local[focus]), tries])
        prior = rate / (angle * (1 + (rate * sd) ** 2))
        weights = prior / (prior + ((sd > low) & (sd < low * jnp.exp(span))) / (span * sd))
        weights *= jnp.exp(self._tilt(sd**2, now.theta))
        weights *= -jnp.expm1(-deadline * speed(self.interest[focus, None], sd**2))

        near = rows.blocks[0][focus]
        half = stretch * solve_triangular(root, jnp.vstack([near, rows.t]).T, lower=True)
        each = jnp.arange(len(focus)), sd**2, weights, uniform[:, 0]
        jumped = jax.lax.scan(_choose_variance, half.T @ half, each)[1]
        gram = now.gram + _gram(near, jumped - now.local[focus])
        return _Collapsed(now.theta, now.local.at[focus].set(jumped), gram)

    def explain_divergence(self) -> str:
        return "The horseshoe met a singular system: the response may have next to no noise."


def _gram(block: jax.Array, variances: Tree) -> jax.Array:
    return block.T @ (block * variances[:, None])


def _choose_variance(inner: jax.Array, given: Tree) -> tuple[jax.Array, jax.Array]:
    """`inner` is [B t]' M^-1 [B t] for the focus, and the first option is the present one."""
    j, options, weights, uniform = given
    row, change = inner[j], options - options[0]
    widened = 1 + change * row[j]
    logs = jnp.where(widened > 0, change * row[-1] ** 2 / widened / 2, -jnp.inf)
    summed = jnp.cumsum(
        weights * jnp.exp(logs - logs.max()) / jnp.sqrt(jnp.maximum(widened, 1e-30))
    )
    pick = (summed[:-1] < uniform * summed[-1]).sum()
    return inner - (change / widened)[pick] * jnp.outer(row, row), options[pick]
