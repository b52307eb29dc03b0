"""The benchmark's posteriors, each written the way a user of each library would write it.

Nothing heavy is imported here, so that a cold run pays only for the library being timed.
"""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pymc_models import POSTERIORDB, Model, laplace_regression, posteriordb, simulated


@dataclass
class Lasso:
    """U = |X x - y|^2 / 2 + weight * |x|_1."""

    X: np.ndarray
    y: np.ndarray
    weight: float = 5.0

    @property
    def size(self):
        return self.X.shape[1]

    def potential(self, x, xp):
        return xp.sum((self.X @ x - self.y) ** 2) / 2 + self.weight * xp.sum(xp.abs(x))

    def target(self):
        from cusps import terms

        return terms.Quadratic(self.X, offset=self.y) + terms.L1(weight=self.weight)


class OpaqueLasso(Lasso):
    """The same, with its structure hidden from cusps."""

    def target(self):
        import jax.numpy as jnp

        import cusps

        return cusps.Potential(lambda x: self.potential(x, jnp))


@dataclass
class Quantile:
    """The check loss at `tau`, with a N(0, 10^2) prior on each coefficient."""

    X: np.ndarray
    y: np.ndarray
    tau: float = 0.9

    @property
    def size(self):
        return self.X.shape[1]

    def potential(self, x, xp):
        e = self.y - self.X @ x
        return xp.sum(xp.maximum(self.tau * e, (self.tau - 1) * e)) + xp.sum(x**2) / 200

    def target(self):
        from cusps import terms

        return terms.Check(self.X, offset=self.y, tau=self.tau) + terms.Quadratic(weight=0.01)


@dataclass
class Location:
    """U = sum_i |x - Y_i| + |root x|^2 / 2: the ULA paper's examples 5.1 (d = 1) and 5.2."""

    Y: np.ndarray
    root: np.ndarray

    @property
    def size(self):
        return self.Y.shape[1]

    def potential(self, x, xp):
        r = x - self.Y
        distances = xp.abs(r) if self.size == 1 else xp.sqrt(xp.sum(r**2, axis=1))
        return xp.sum(distances) + xp.sum((self.root @ x) ** 2) / 2

    def target(self):
        from cusps import operators, terms

        count = len(self.Y)
        if self.size == 1:
            likelihood = terms.L1(np.ones((count, 1)), offset=self.Y[:, 0])
        else:
            likelihood = terms.Norms(operators.Repeat(count), offset=self.Y)
        return likelihood + terms.Quadratic(self.root)


@dataclass
class Classifier:
    """The hinge or logistic loss of the margins M x, plus |x|_1."""

    M: np.ndarray
    hinge: bool

    @property
    def size(self):
        return self.M.shape[1]

    def potential(self, x, xp):
        r = self.M @ x
        losses = xp.maximum(1 - r, 0) if self.hinge else xp.logaddexp(0, -r)
        return xp.sum(losses) + xp.sum(xp.abs(x))

    def target(self):
        from cusps import terms

        return (terms.Hinge if self.hinge else terms.Logistic)(self.M) + terms.L1()


class GroupLasso(Lasso):
    """The penalty is on the norms of consecutive groups of five."""

    def potential(self, x, xp):
        norms = xp.sqrt(xp.sum(x.reshape((-1, 5)) ** 2, axis=1))
        return xp.sum((self.X @ x - self.y) ** 2) / 2 + self.weight * xp.sum(norms)

    def target(self):
        from cusps import terms

        penalty = terms.Norms(groups=np.arange(self.size) // 5, weight=self.weight)
        return terms.Quadratic(self.X, offset=self.y) + penalty


@dataclass
class Scaled:
    """Independent Gaussians with sds from 0.01 to 100, as a plain function."""

    size: int

    def potential(self, x, xp):
        return xp.sum((x / np.geomspace(0.01, 100, self.size)) ** 2) / 2

    target = OpaqueLasso.target


def standardised(X):
    return (X - X.mean(0)) / X.std(0)


def diabetes(interactions=False):
    """Standardised columns, and y in units of the noise sd, 54."""
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True)
    X = standardised(X)
    if interactions:  # Sex takes two values, so its square is left out.
        pairs = [(i, j) for i in range(10) for j in range(i, 10) if (i, j) != (1, 1)]
        X = standardised(np.column_stack([X] + [X[:, i] * X[:, j] for i, j in pairs]))
    return X, (y - y.mean()) / 54


def quantile(rows=20_000, size=20):
    random = np.random.default_rng(1)
    X = random.normal(size=(rows, size)) + 0.5 * random.normal(size=(rows, 1))
    X[:, 0] = 1
    return Quantile(X, X @ random.normal(size=size) + random.normal(size=rows))


def location(size, count):
    """Observations drawn from the likelihood, and a prior whose variances run from 0.1 to 1."""
    random = np.random.default_rng(2)
    directions = random.normal(size=(count, size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    Y = 0.5 * random.normal(size=size) + directions * random.gamma(size, size=(count, 1))
    axes = np.linalg.qr(random.normal(size=(size, size)))[0]
    return Location(Y, (axes * np.geomspace(1, 10**0.5, size)).T)


def wide_lasso():
    random = np.random.default_rng(3)
    X = standardised(random.normal(size=(100, 500)))
    return Lasso(X, X[:, :5].sum(1) + random.normal(size=100))


def support_vectors():
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    return Classifier((2 * y[:, None] - 1) * np.column_stack([standardised(X), y * 0 + 1]), True)


def logistic():
    random = np.random.default_rng(4)
    X = random.normal(size=(2000, 40)) + random.normal(size=(2000, 1))
    y = np.sign(X[:, :6] @ [1, -1, 0.5, -0.5, 0.2, -0.2] + random.logistic(size=2000))
    return Classifier(y[:, None] * X, False)


def group_lasso():
    random = np.random.default_rng(5)
    X = standardised(random.normal(size=(150, 100)) + random.normal(size=(150, 20)).repeat(5, 1))
    return GroupLasso(X, X[:, :10] @ random.normal(size=10) + random.normal(size=150), 20.0)


def public(name):
    """A file from the folder that CUSPS_DATA names; docs/benchmark.md says where to get it."""
    import pandas as pd

    return pd.read_csv(Path(os.environ["CUSPS_DATA"], name))


def eyedata():
    """In units of a noise sd of 0.07, with an L1 weight of 10."""
    table = public("eyedata.csv")
    y = table.drop(columns=table.filter(like="probe_").columns).to_numpy()[:, 0]
    return Lasso(standardised(table.filter(like="probe_").to_numpy()), (y - y.mean()) / 0.07, 10.0)


def wages():
    """The median of log wages, in units of the fitted scale, 0.22."""
    table = public("cps1988.csv")
    X = standardised(np.column_stack([table.experience, table.experience**2, table.education]))
    y = np.log(table.wage.to_numpy())
    return Quantile(np.column_stack([np.ones(len(X)), X]), (y - y.mean()) / 0.22, tau=0.5)


PROBLEMS = {
    "lasso-10": lambda: Lasso(*diabetes()),
    "lasso-64": lambda: Lasso(*diabetes(interactions=True)),
    "quantile": quantile,
    "example-5.2": lambda: location(100, 1000),
    "opaque-lasso-64": lambda: OpaqueLasso(*diabetes(interactions=True)),
    "lasso-500": wide_lasso,
    "scaled-900": lambda: Scaled(900),
    "svm": support_vectors,
    "logistic": logistic,
    "group-lasso": group_lasso,
    "pymc-lasso": lambda: Model(laplace_regression, dict(zip("Xy", diabetes(), strict=True))),
}
PROBLEMS |= {name: partial(simulated().get, name) for name in simulated()}
if "CUSPS_DATA" in os.environ:
    PROBLEMS |= {"eyedata": eyedata, "cps1988": wages}
    PROBLEMS |= {name.split("-")[0]: partial(posteriordb, name) for name in POSTERIORDB}
