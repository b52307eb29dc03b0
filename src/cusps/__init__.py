"""Bayesian sampling when the potential has kinks or only its gradient is known."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, because importing JAX takes about a second.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
