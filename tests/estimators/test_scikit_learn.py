"""The estimators behave as scikit-learn expects."""

import pickle

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import glr_dask.estimators as glr
from tests.helpers import sample_frame

ESTIMATORS = [
    glr.LinearRegression(),
    glr.Ridge(),
    glr.Lasso(),
    glr.ElasticNet(),
    glr.LogisticRegression(C=1),
    glr.GLM(),
    glr.GLM("poisson", alpha=0.1),
    glr.QuantileRegression(),
    glr.HuberRegression(),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert len(results) > 40


def test_grid_search_in_a_pipeline_scores_as_scikit_learn_does():
    frame = sample_frame()

    def search(model):
        pipeline = make_pipeline(StandardScaler(), model)
        grid = GridSearchCV(pipeline, {"ridge__alpha": [0.1, 30, 1000]}, cv=3)
        return grid.fit(frame[["a", "b"]], frame["y"]).cv_results_["mean_test_score"]

    np.testing.assert_allclose(search(glr.Ridge()), search(linear_model.Ridge()), rtol=1e-10)


def test_a_pickle_predicts_and_a_clone_is_unfitted():
    frame = sample_frame()
    model = glr.GLM("poisson", features=["a", "c"], reference={"c": "west"}).fit(frame, "count")
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(frame), model.predict(frame))
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "coef_")
