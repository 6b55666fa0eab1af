"""The classifiers are the binomial GLMs, on labels of any kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, TimeSeriesSplit

import glr_dask.estimators as glr
from glr_dask import DataError
from tests.helpers import coefficients, sample_frame, write_files

FEATURES = ["a", "b", "c"]


def test_cross_validation_on_text_labels_equals_the_binomial_glm(tmp_path):
    frame = sample_frame()
    frame["word"] = np.where(frame["label"], "yes", "no")
    path, settings = write_files(frame, tmp_path / "rows"), {"features": FEATURES, "alphas": 5}
    expected = glr.GLMCV("binomial", l1_ratio=[0.5, 1], **settings).fit(path, "label")
    model = glr.LogisticRegressionCV([0.5, 1], **settings).fit(path, "word")
    assert_allclose(model.cv_deviance_, expected.cv_deviance_, rtol=1e-6)
    assert_allclose(coefficients(model), coefficients(expected), atol=1e-6)

    model.save(tmp_path / "model.json")
    loaded, chances = glr.load(tmp_path / "model.json"), expected.predict(frame)
    assert_allclose(loaded.predict_proba(frame)[:, 1], chances, atol=1e-6)
    assert loaded.predict(frame).tolist() == np.where(chances > 0.5, "yes", "no").tolist()
    assert loaded.evaluate(path)["auc"] == pytest.approx(expected.evaluate(path)["auc"])
    assert loaded.alpha_ == pytest.approx(expected.alpha_)


def test_balanced_classes_are_weights():
    frame = sample_frame()
    weight = len(frame) / 2 / frame.groupby("label")["label"].transform("size")
    model = glr.LogisticRegressionCV(alphas=3, features=FEATURES)
    expected = coefficients(model.fit(frame, "label", weight.to_numpy()))
    model.set_params(class_weight="balanced")
    assert_allclose(coefficients(model.fit(frame, "label")), expected, atol=1e-6)


def test_cross_validation_refuses_three_classes():
    with pytest.raises(DataError, match="Only binary classification"):
        glr.LogisticRegressionCV(features=["a"]).fit(sample_frame(), "c")


def test_alpha_is_the_glms_and_excludes_c():
    frame = sample_frame()
    model = glr.LogisticRegression(alpha=0.05, features=FEATURES).fit(frame, "label")
    expected = glr.GLM("binomial", alpha=0.05, features=FEATURES).fit(frame, "label")
    assert_allclose(coefficients(model), coefficients(expected), atol=1e-6)
    with pytest.raises(ValueError, match="C or alpha, not both"):
        glr.LogisticRegression(C=1, alpha=0.05).fit(frame, "label")


def test_a_list_of_splits_gives_the_folds():
    frame, model = sample_frame(), glr.LogisticRegressionCV(alphas=3, features=FEATURES)
    expected = model.fit(frame, "label", folds=np.arange(600) // 200).cv_deviance_
    model.set_params(cv=list(KFold(3).split(frame)))
    assert_allclose(model.fit(frame, "label").cv_deviance_, expected)
    with pytest.raises(ValueError, match="must test each row once"):
        model.set_params(cv=list(TimeSeriesSplit(3).split(frame))).fit(frame, "label")
