import pickle

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from cusps.estimators import (
    HorseshoeClassifier,
    HorseshoeRegressor,
    LassoRegressor,
    QuantileRegressor,
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind",
    [LassoRegressor, QuantileRegressor, HorseshoeRegressor, HorseshoeClassifier],
)
def test_scikit_learns_own_checks(kind):
    check_estimator(kind(ess=50))


def test_in_a_pipeline_and_a_grid_search():
    X, y = load_diabetes(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), LassoRegressor(random_state=0))
    search = GridSearchCV(pipeline, {"lassoregressor__penalty": [0.2, 1000]}, cv=2).fit(X, y)
    assert search.best_params_ == {"lassoregressor__penalty": 0.2}
    assert search.best_score_ > 0.4
    upper = QuantileRegressor(0.9, random_state=0).fit(X, y)
    assert np.mean(y < upper.predict(X)) == pytest.approx(0.9, abs=0.03)


def test_the_classifier_on_a_real_table():
    X, y = load_breast_cancer(return_X_y=True)
    y = np.array(["malignant", "benign"])[y]
    fitted = HorseshoeClassifier(ess=100, random_state=0).fit(X[::5, :8], y[::5])
    assert pickle.loads(pickle.dumps(fitted)).score(X[:, :8], y) > 0.9
