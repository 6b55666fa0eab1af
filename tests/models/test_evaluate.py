"""`evaluate` and `score` against scikit-learn's metrics."""

import numpy as np
import pytest
from sklearn import metrics

import glr_dask as glr
from glr_dask.execution.summing import total
from glr_dask.summaries.sketch import Sketch
from tests.helpers import sample_frame, write_files

TRAIN, TEST = (sample_frame(900, seed).assign(w=np.arange(900) % 4) for seed in (0, 1))


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("estimator", "y", "power"),
    [
        (glr.LinearRegression(features=["a", "c"]), "y", 0),
        (glr.Ridge(features=["a", "c"]), ["y", "b"], None),
        (glr.GLM("poisson", features=["a", "c"]), "count", 1),
    ],
)
def test_regression(tmp_path, estimator, y, power, weight):
    model, data = estimator.fit(TRAIN, y, weight), write_files(TEST, tmp_path)
    pair, weights = (TEST[y], model.predict(TEST)), TEST.w if weight else np.ones(900)
    found = model.evaluate(data)
    deviance = found.pop("deviance")
    assert found == pytest.approx(
        {
            "n_rows": np.count_nonzero(weights),
            "rmse": metrics.root_mean_squared_error(*pair, sample_weight=weights),
            "mae": metrics.mean_absolute_error(*pair, sample_weight=weights),
            "r2": metrics.r2_score(*pair, sample_weight=weights),
        }
    )
    assert model.score(data) == found["r2"]
    if power is not None:
        mean = metrics.mean_tweedie_deviance(*pair, sample_weight=weights, power=power)
        assert deviance == pytest.approx(mean * weights.sum())


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("features", "y"), [(["a", "b"], "label"), (["c"], "label"), (["y"], "c")])
def test_classification(tmp_path, features, y, weight):
    model = glr.LogisticRegression(features=features).fit(TRAIN, y, weight)
    chances, weights = model.predict_proba(TEST), TEST.w if weight else np.ones(900)
    ranks = chances if y == "c" else chances[:, 1]
    loss = metrics.log_loss(TEST[y], chances, sample_weight=weights)
    assert model.evaluate(write_files(TEST.sort_values(y), tmp_path, 5)) == pytest.approx(
        {
            "n_rows": np.count_nonzero(weights),
            "deviance": 2 * loss * weights.sum(),
            "accuracy": metrics.accuracy_score(TEST[y], model.predict(TEST), sample_weight=weights),
            "log_loss": loss,
            "auc": metrics.roc_auc_score(TEST[y], ranks, sample_weight=weights, multi_class="ovr"),
        }
    )


def test_a_binomial_glm_has_the_classifiers_figures():
    ours = glr.GLM("binomial", features=["a"]).fit(TRAIN, "label").evaluate(TEST)
    expected = glr.LogisticRegression(features=["a"]).fit(TRAIN, "label").evaluate(TEST)
    assert {name: ours[name] for name in expected} == pytest.approx(expected)


def test_a_logit_model_is_scored_on_the_targets_scale():
    frame = TRAIN.assign(y=1 / (1 + np.exp(-TRAIN.y)))
    model = glr.LogitLinearRegression(features=["a"]).fit(frame, "y")
    assert model.score(frame) == pytest.approx(metrics.r2_score(frame.y, model.predict(frame)))


def test_r2_of_a_target_with_a_large_mean(tmp_path):
    frame = TRAIN.assign(y=TRAIN.y + 1e9)
    model = glr.LinearRegression(features=["a"]).fit(frame, "y")
    expected = metrics.r2_score(frame.y, model.predict(frame))
    assert model.score(write_files(frame, tmp_path)) == pytest.approx(expected)


@pytest.mark.parametrize("order", ["random", "sorted"])
def test_auc_of_more_rows_than_the_sketch_holds(order):
    rng = np.random.default_rng(0)
    y = rng.random(500_000) < 0.5
    ranks, weights = rng.normal(y) * 1e-6 + 30, rng.exponential(size=len(y))
    pieces = np.array_split(np.argsort(ranks) if order == "sorted" else np.arange(len(y)), 100)
    own, rest = (
        total(Sketch.of(ranks[rows[side[rows]]], weights[rows[side[rows]]]) for rows in pieces)
        for side in (y, ~y)
    )
    assert len(own.values) < 100_000
    expected = metrics.roc_auc_score(y, ranks, sample_weight=weights)
    assert own.chance_above(rest) == pytest.approx(expected, abs=1e-4)


def test_one_class_has_no_auc_and_no_rows_are_an_error():
    model = glr.LogisticRegression(features=["a"]).fit(TRAIN, "label")
    assert np.isnan(model.evaluate(TEST[TEST.label == 1])["auc"])
    with pytest.raises(glr.DataError, match="no rows"):
        model.evaluate(TEST[:0])


def test_a_target_with_none_of_the_classes_is_refused():
    model = glr.LogisticRegression(features=["a"]).fit(sample_frame(), "c")
    with pytest.raises(glr.DataError, match="classes"):
        model.evaluate(sample_frame(), "count")
