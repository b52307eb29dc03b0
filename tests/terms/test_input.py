import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cusps
from cusps import LogDensity, Potential, operators, terms

X = np.arange(6.0).reshape(3, 2)
BAD = {
    r"offset of L1 must be finite, but has NaN at index \[1\]": lambda: terms.L1(
        offset=[0, np.nan]
    ),
    "operator of L1 must be finite": lambda: terms.L1(X + np.inf),
    "stored entries": lambda: terms.L1(sparse.csr_array(X * np.nan)),
    "must not be negative": lambda: terms.L1(weight=-1),
    r"offset of L1 has shape \(2,\)": lambda: terms.L1(X, offset=[1, 2]),
    r"offset of L1 has shape \(1, 3\)": lambda: terms.L1(X, offset=np.ones((1, 3))),
    r"weight of Norms has shape \(3,\)": lambda: terms.Norms(X, weight=np.ones(3)),
    r"offset of Norms has shape \(3, 2\)": lambda: terms.Norms(operators.Repeat(4), offset=X),
    "groups of Norms list 2 labels": lambda: terms.Norms(X, groups=[0, 1]),
    "disagree on the shape": lambda: terms.L1(X) + terms.Quadratic(offset=np.ones(3)),
    "must be a matrix": lambda: terms.L1(np.ones(3)),
    "real numbers": lambda: terms.L1(offset=["a"]),
    "complex": lambda: terms.L1(offset=1j),
    "masked": lambda: terms.L1(offset=np.ma.masked_less([1.0, -9], 0)),
    "is empty": lambda: terms.L1(np.ones((0, 2))),
    "tau must be positive and less than 1": lambda: terms.Check(tau=90),
    "delta must be positive": lambda: terms.Huber(delta=0),
    "ambiguous in sign": lambda: terms.L1() + jnp.sum,
    "cusps.LogDensity": lambda: cusps.sample(jnp.sum, init=0.0),
    "needs a function": Potential,
    "one number": lambda: cusps.sample(Potential(jnp.abs), init=np.ones(2)),
    r"grad returned shape \(\)": lambda: Potential(grad=jnp.sum).subgradient(np.ones(2)),
    "cannot trace.*numpy=True": lambda: Potential(lambda x: np.abs(x).sum()).value(np.ones(2)),
    "cannot be differentiated": lambda: Potential(np.sum, numpy=True),
    r"grad returned shape \(1,\)": lambda: cusps.sample(
        Potential(grad=lambda x: x[:1], numpy=True), init=np.ones(2)
    ),
    "eta must be positive": lambda: cusps.Proximal(eta=0),
    "bound=50 would never finish": lambda: cusps.restricted_gaussian(jnp.sign, 0, eta=1, bound=50),
    "draws at bound=13 would never finish": lambda: cusps.restricted_gaussian(
        jnp.sign, 0, eta=1, bound=13, size=10**6
    ),
    "x_plus has shape": lambda: cusps.restricted_gaussian(jnp.sign, 0, eta=1, x_plus=[0, 0]),
    "not both": lambda: cusps.ULA(0.1, tolerance=0.1),
    "tolerance must be positive and less than 1": lambda: cusps.ULA(tolerance=2),
    "p must be at least 1": lambda: cusps.convergence_study(terms.L1(), p=0.5),
    "two different positive steps": lambda: cusps.convergence_study(terms.L1(), [0.1, 0.1]),
    "over the limit": lambda: cusps.convergence_study(terms.L1(), [1e-9, 1e-8], time=10),
    "has no value": lambda: Potential(grad=jnp.sign).value(1.0),
    "HMC needs the potential's value": lambda: cusps.sample(
        Potential(grad=jnp.sign), cusps.HMC(), init=0.0
    ),
    "what shape x has": lambda: cusps.sample(Potential(jnp.sum)),
    r"init has shape \(3,\)": lambda: cusps.sample(terms.L1(X), init=np.ones(3)),
    "init must be finite": lambda: cusps.sample(terms.L1(), init=np.nan),
    "step_size must be positive": lambda: cusps.ULA(step_size=-0.1),
    "draws must be a whole number": lambda: cusps.sample(terms.L1(), draws=0),
    "chains must be a whole number": lambda: cusps.sample(terms.L1(), chains=2.5),
    "inverse_temperature must be": lambda: cusps.sample(terms.L1(), inverse_temperature=0),
    "sampler must be one of": lambda: cusps.sample(terms.L1(), cusps.HMC),
    "GB is free": lambda: cusps.sample(terms.L1(X), draws=10**12),
    "not finite anywhere": lambda: cusps.sample(Potential(lambda x: x * jnp.nan), init=0.0),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        BAD[message]()


def test_a_column_offset_is_a_vector():
    y, x = np.array([1.0, -2.0, 7.0]), np.array([0.3, 0.4])
    expected = np.abs(X @ x - y).sum()
    assert terms.L1(X, offset=y[:, None]).value(x) == pytest.approx(expected)
    assert terms.L1(pd.DataFrame(X), offset=pd.DataFrame(y)).value(x) == pytest.approx(expected)


def test_functions_add_to_terms_with_their_signs():
    target = sum([terms.L1(), Potential(jnp.sum), LogDensity(lambda x: -(x**2).sum())])
    assert target.value([1.0, -2.0]) == pytest.approx(3 - 1 + 5)
    np.testing.assert_allclose(target.subgradient([1.0, -2.0]), [1 + 1 + 2, -1 + 1 - 4])


def test_an_automatic_gradient_is_finite_on_the_kink_of_a_norm():
    target = Potential(lambda x: jnp.linalg.norm(x) + 5 * x[0])
    assert np.linalg.norm(target.subgradient(np.zeros(2)) - [5, 0]) <= 1 + 1e-12
