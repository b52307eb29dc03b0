"""The warnings and errors that are particular to cusps."""


class CuspsWarning(UserWarning):
    """Base class of every warning, so that one filter catches them all."""


class ConvergenceWarning(CuspsWarning):
    """The draws should not be trusted yet."""


class BiasWarning(CuspsWarning):
    """An approximate sampler's own error is large, however long it runs."""


class DataWarning(CuspsWarning):
    """Some of the data was left out."""


class DivergenceError(ArithmeticError):
    """A chain blew up or left the region where the potential is finite."""


class OtherRunError(ValueError):
    """A checkpoint holds a run of other data or settings."""
