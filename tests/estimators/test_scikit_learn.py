"""The estimators behave as scikit-learn expects."""

import pickle
from inspect import signature

import numpy as np
import pytest
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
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
    glr.GLM("negative_binomial", alpha=0.1),
    glr.LogisticRegressionCV(alphas=3, cv=2),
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


SCORERS = {
    "roc_auc": metrics.roc_auc_score,
    "neg_log_loss": lambda y, p: -metrics.log_loss(y, p),
    "neg_brier_score": lambda y, p: -metrics.brier_score_loss(y, p),
    "r2": metrics.r2_score,
    "neg_mean_squared_error": lambda y, p: -metrics.mean_squared_error(y, p),
}


@pytest.mark.parametrize(
    "model",
    [
        glr.GLM("binomial", "cloglog"),
        glr.GLMCV("binomial", alphas=3, cv=2),
        glr.PerGroup(glr.GLM("binomial"), by="c"),
        glr.PerGroup(glr.LogisticRegression(), by="c"),
    ],
    ids=repr,
)
def test_scorers_score_the_predicted_chances(model):
    frame = sample_frame()
    x, y, split = frame[["a", "c"]], frame["label"], next(KFold(2).split(frame))
    fitted, test = clone(model).fit(x.iloc[split[0]], y[split[0]]), x.iloc[split[1]]
    classifies = model.__sklearn_tags__().estimator_type == "classifier"
    chances = fitted.predict_proba(test)[:, 1] if classifies else fitted.predict(test)
    names = list(SCORERS)[: 3 if classifies else None]
    scores = cross_validate(model, x, y, cv=[split], scoring=names, error_score="raise")
    for name in names:
        assert scores[f"test_{name}"][0] == pytest.approx(SCORERS[name](y[split[1]], chances))
    default = GridSearchCV(model, {}, cv=[split], error_score="raise").fit(x, y)
    assert default.best_score_ == pytest.approx(fitted.score(test, y[split[1]]))


def test_other_families_have_no_probabilities():
    for model in (glr.GLM("poisson"), glr.PerGroup(glr.Ridge(), by="c")):
        assert not hasattr(model, "predict_proba") and not hasattr(model, "decision_function")


@pytest.mark.parametrize("name", [n for n in glr.__all__ if hasattr(getattr(glr, n), "fit")])
def test_a_docstring_lists_the_parameters(name):
    kind = getattr(glr, name)
    listed = {word for line in kind.__doc__.splitlines() for word in line.strip().split(", ")}
    assert set(signature(kind).parameters) - set(getattr(kind, "_unused", ())) <= listed
