"""A model's density site by site, each with the losses that it claims to be made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from cusps.backend import Program, Step, perform
from cusps.bridges.reliance import Reliance
from cusps.terms.check import Check
from cusps.terms.l1 import L1
from cusps.terms.logistic import Logistic
from cusps.terms.quadratic import Quadratic
from cusps.terms.student import Student
from cusps.terms.term import Elementwise
from cusps.types import Tree


@partial(
    jax.tree_util.register_dataclass, meta_fields=["kind"], data_fields=["r", "weight", "form"]
)
@dataclass
class Loss:
    """A term of r. `form` is the tau of `Check`, or the degrees of freedom of `Student`."""

    kind: type[Elementwise]
    r: Tree
    weight: Tree
    form: Tree = 0.5

    def total(self) -> jax.Array:
        r, weight, form = map(jnp.ravel, jnp.broadcast_arrays(self.r, self.weight, self.form))
        term = self.shaped(self.kind(), form[:, None]).replace(weight=weight)
        return term.weighted(r[:, None])[0].sum()

    def shaped(self, term: Elementwise, form: Tree) -> Elementwise:
        name = {Check: "tau", Student: "freedom"}.get(self.kind)
        return term.replace(**{name: form}) if name else term


@jax.tree_util.register_dataclass
@dataclass
class Site:
    """If it has `losses`, its log density should be the `leftover` less their totals."""

    log_density: Tree
    losses: list[Loss] = field(default_factory=list)
    leftover: Tree = 0.0
    observed: bool = field(default=False, metadata={"static": True})
    rows: int = field(default=1, metadata={"static": True})


Law = tuple[Loss, Tree]  # and each row's log normalising factor


def normal(gap: Tree, sd: Tree) -> Law:
    return Loss(Quadratic, gap, 1 / jnp.square(sd)), -jnp.log(sd) - Quadratic.log_mass


def laplace(gap: Tree, scale: Tree) -> Law:
    return Loss(L1, gap, 1 / scale), -jnp.log(scale) - math.log(2)


def asymmetric_laplace(gap: Tree, below: Tree, above: Tree) -> Law:
    """The density falls at these two rates. `gap` is the value less the location."""
    return Loss(Check, -gap, below + above, above / (below + above)), -jnp.log(
        1 / below + 1 / above
    )


def student(gap: Tree, scale: Tree, freedom: Tree) -> Law:
    log = gammaln((freedom + 1) / 2) - gammaln(freedom / 2) - jnp.log(freedom * math.pi) / 2
    return Loss(Student, gap, 1 / jnp.square(scale), freedom), log - jnp.log(scale)


def bernoulli(value: Tree, logit: Tree) -> Law:
    return Loss(Logistic, (2 * value - 1) * logit, 1.0), 0.0


def site_of(log_density: Tree, laws: list[Law], observed: bool, value: Tree) -> Site:
    leftover = sum((jnp.mean(log) * jnp.size(loss.r * log) for loss, log in laws), jnp.zeros(()))
    return Site(
        jnp.sum(log_density), [loss for loss, _ in laws], leftover, observed, jnp.size(value)
    )


def potential_site(log_density: Callable[[Tree], jax.Array], point: Tree) -> Site:
    """Its losses are the absolute values and squares that it takes of what may be linear."""
    program, taken = Program(log_density, point), dict[int, tuple[type[Elementwise], Tree]]()

    def look(step: Step, given: list[Reliance]) -> list[Reliance]:
        name = step.primitive.name
        square = name == "square" or (name == "integer_pow" and step.params["y"] == 2)
        if (square or name == "abs") and given[0].linear:
            taken[id(step)] = Quadratic if square else L1, step.outvars[0].aval.shape
        return Reliance.after(step, given)

    program.run(Reliance.of_inputs(point), look, lambda _: Reliance())

    def without(results: dict[int, jax.Array]) -> tuple[jax.Array, dict[int, jax.Array]]:
        residuals = {}

        def do(step: Step, given: list[Tree]) -> list[Tree]:
            if id(step) not in taken:
                return perform(step, given)
            residuals[id(step)] = given[0]
            return [results[id(step)]]

        return program.run(point, do), residuals

    zeros = {key: jnp.zeros(shape) for key, (_, shape) in taken.items()}
    (leftover, residuals), slopes = jax.value_and_grad(without, has_aux=True)(zeros)
    losses = [
        Loss(kind, residuals[key], -slopes[key] * (kind.degree or 1))
        for key, (kind, _) in taken.items()
    ]
    return Site(program.run(point), losses, leftover, True, sum(r.size for r in residuals.values()))
