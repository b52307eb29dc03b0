"""Normal random numbers, which are most of the cost of a cheap step."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri


def standard_normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Doubles from 32 random bits each: right to about seven digits, and out to 6.3 sd.

    This is twice as fast as JAX's double-precision normal. Its single-precision one ends at 5.4 sd.
    """
    return from_bits(jax.random.bits(key, shape, jnp.uint32))


def from_bits(bits: jax.Array) -> jax.Array:
    """One bit gives the sign and the rest the tail probability, which is finest where smallest."""
    tail = ((bits >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-32
    return (ndtri(tail) * jnp.where(bits & 1, 1, -1)).astype(float)
