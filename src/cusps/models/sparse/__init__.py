"""Regressions that shrink their coefficients: the lasso and the horseshoe."""
