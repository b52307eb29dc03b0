"""Markov kernels as pure JAX functions, each beside the public settings of its sampler."""
