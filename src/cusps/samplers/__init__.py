"""Markov kernels as pure JAX functions, one a file."""
