"""scikit-learn estimators over `quantile_regression`, `lasso` and `horseshoe`."""

from typing import Self, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import cusps
from cusps import checks
from cusps.models.regression import Regression
from cusps.models.runs import ModelOptions

__all__ = ["HorseshoeClassifier", "HorseshoeRegressor", "LassoRegressor", "QuantileRegressor"]


def _means(fit: Regression) -> np.ndarray:
    if fit.trace.attrs["interrupted"]:
        raise KeyboardInterrupt  # or else a grid search would go on to its next fit
    return np.asarray(fit.trace["posterior/coefficients"]).mean((0, 1)).ravel()


def _for_numbers(loss: str) -> str:
    if loss not in ("gaussian", "laplace", "huber"):
        raise ValueError(f'loss must be "gaussian", "laplace" or "huber", not {loss!r}')
    return loss


class _Regressor(RegressorMixin, BaseEstimator):
    """After `fit`, `coef_` and `intercept_` are posterior means and `result_` is the whole fit.

    It is None where y is an exact linear function of X.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, y = map(
            np.asarray, validate_data(self, X, y, y_numeric=True, ensure_min_samples=3, dtype=float)
        )
        seed = check_random_state(self.random_state).randint(2**31)
        table = pd.DataFrame(X).add_prefix("x").assign(y=np.asarray(y, float))
        # A line through every point leaves no noise to sample, but is a fine prediction.
        design = np.column_stack([np.ones(len(X)), X])
        means, _, rank, _ = np.linalg.lstsq(design, table["y"])
        exact = np.abs(design @ means - table["y"]).max() <= 1e-9 * np.ptp(table["y"])
        if not np.ptp(table["y"]):
            means, self.result_ = np.append(table["y"][0], np.zeros(X.shape[1])), None
        elif exact and len(X) > rank + 1:
            self.result_ = None
        else:
            self.result_ = self._sample(table, ess=self.ess, seed=seed)
            means = _means(self.result_)
        self.intercept_, self.coef_ = float(means[0]), means[1:]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_

    def _sample(self, table: pd.DataFrame, **options: Unpack[ModelOptions]) -> Regression:
        raise NotImplementedError


class QuantileRegressor(_Regressor):
    """`cusps.quantile_regression` at one quantile. The slight default penalty admits wide data."""

    def __init__(
        self,
        tau: float = 0.5,
        penalty: float = 0.01,
        ess: float = 1000,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.tau, self.penalty, self.ess, self.random_state = tau, penalty, ess, random_state

    def _sample(self, table: pd.DataFrame, **options: Unpack[ModelOptions]) -> Regression:
        tau = checks.number("tau", self.tau, below=1)
        return cusps.quantile_regression("y ~ .", table, tau, penalty=self.penalty, **options)


class LassoRegressor(_Regressor):
    """`cusps.lasso` with the "gaussian", "laplace" or "huber" loss."""

    def __init__(
        self,
        penalty: float | None = None,
        loss: str = "gaussian",
        ridge: float = 0.0,
        ess: float = 1000,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.penalty, self.loss, self.ridge = penalty, loss, ridge
        self.ess, self.random_state = ess, random_state

    def _sample(self, table: pd.DataFrame, **options: Unpack[ModelOptions]) -> Regression:
        loss = _for_numbers(self.loss)
        return cusps.lasso("y ~ .", table, self.penalty, loss=loss, ridge=self.ridge, **options)


class HorseshoeRegressor(_Regressor):
    """`cusps.horseshoe` with the "gaussian", "laplace" or "huber" loss."""

    def __init__(
        self,
        loss: str = "gaussian",
        ess: float = 1000,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.loss, self.ess, self.random_state = loss, ess, random_state

    def _sample(self, table: pd.DataFrame, **options: Unpack[ModelOptions]) -> Regression:
        return cusps.horseshoe("y ~ .", table, loss=_for_numbers(self.loss), **options)


class HorseshoeClassifier(ClassifierMixin, BaseEstimator):
    """`cusps.horseshoe` with the logistic loss, for two classes. Probabilities are posterior means,
    as are `coef_` and `intercept_`; `result_` is the whole fit."""

    def __init__(
        self, ess: float = 1000, random_state: int | np.random.RandomState | None = None
    ) -> None:
        self.ess, self.random_state = ess, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, y = validate_data(self, X, y, ensure_min_samples=3, dtype=float)
        check_classification_targets(y)
        self.classes_, second = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(
                f"Only binary classification is supported, and y has {len(self.classes_)} class(es)"
            )
        seed = check_random_state(self.random_state).randint(2**31)
        table = pd.DataFrame(np.asarray(X)).add_prefix("x").assign(y=second)
        self.result_ = cusps.horseshoe("y ~ .", table, loss="logistic", ess=self.ess, seed=seed)
        self.intercept_, self.coef_ = (means := _means(self.result_))[:1], means[None, 1:]
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        table = pd.DataFrame(validate_data(self, X, reset=False, dtype=float)).add_prefix("x")
        second = self.result_.predict(table)["mean"].to_numpy()
        return np.column_stack([1 - second, second])

    def predict(self, X: ArrayLike) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]
