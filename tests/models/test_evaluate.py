"""`evaluate` and `score` against scikit-learn's metrics."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import glr_dask as glr
from glr_dask.execution.summing import total
from glr_dask.summaries.sketch import Sketch
from tests.helpers import sample_frame, write_files

TRAIN, TEST = (sample_frame(900, seed).assign(w=np.arange(900) % 4) for seed in (0, 1))


def normalised_gini(y, prediction, weight):
    """From the areas under the Lorenz curves of the prediction's order and of the best."""

    def gini(order):
        sums = (
            pd.DataFrame({"w": np.array(weight), "y": np.array(weight * y)})
            .groupby(np.array(order))
            .sum()
        )
        curve = (sums.cumsum() / sums.sum()).to_numpy()
        return 1 - 2 * metrics.auc(*np.r_[[[0, 0]], curve].T)

    return gini(prediction) / gini(y)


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
    deviance, gini = found.pop("deviance"), found.pop("gini")
    columns = zip(*(np.reshape(each, (900, -1)).T for each in pair), strict=True)
    assert gini == pytest.approx(np.mean([normalised_gini(*each, weights) for each in columns]))
    assert found == pytest.approx(
        {
            "n_rows": np.count_nonzero(weights),
            "n_skipped": 0,
            "mean_observed": np.average(pair[0], 0, weights).mean(),
            "mean_predicted": np.average(pair[1], 0, weights).mean(),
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
    found = model.evaluate(write_files(TEST.sort_values(y), tmp_path, 5))
    assert found.pop("gini") == pytest.approx(2 * found["auc"] - 1)
    if y == "label":
        assert found.pop("mean_observed") == pytest.approx(np.average(TEST[y], weights=weights))
        assert found.pop("mean_predicted") == pytest.approx(np.average(ranks, weights=weights))
    assert found == pytest.approx(
        {
            "n_skipped": 0,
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
    sketch = total(
        Sketch.of(np.zeros(len(rows), int), ranks[rows], weights[rows], (weights * y)[rows])
        for rows in pieces
    )
    assert len(sketch.values) < 100_000
    found = 0.5 + sketch.lean(1)[0] * weights.sum() / (weights[y].sum() * weights[~y].sum())
    assert found == pytest.approx(metrics.roc_auc_score(y, ranks, sample_weight=weights), abs=1e-6)


def test_one_class_has_no_auc_and_no_rows_are_an_error():
    model = glr.LogisticRegression(features=["a"]).fit(TRAIN, "label")
    assert np.isnan(model.evaluate(TEST[TEST.label == 1])["auc"])
    with pytest.raises(glr.DataError, match="no rows"):
        model.evaluate(TEST[:0])


def test_a_target_with_none_of_the_classes_is_refused():
    model = glr.LogisticRegression(features=["a"]).fit(sample_frame(), "c")
    with pytest.raises(glr.DataError, match="classes"):
        model.evaluate(sample_frame(), "count")


def with_gaps(frame):
    return frame.assign(a=frame.a.mask(frame.index % 7 == 0), shop=[1, 2, None] * 300)


@pytest.mark.parametrize("by", ["c", "shop", ["shop", "c"]])
@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (glr.GLM("poisson", features=["a"]), "count"),
        (glr.LogisticRegression(features=["a"]), "label"),
    ],
)
def test_each_segment_is_measured_as_if_alone(tmp_path, estimator, y, by):
    model, frame = estimator.set_params(missing="drop").fit(TRAIN, y, "w"), with_gaps(TEST)
    found = model.evaluate(write_files(frame.sort_values("c"), tmp_path, 4), by=by)
    expected = [model.evaluate(rows) for _, rows in frame.groupby(by, dropna=False)]
    pd.testing.assert_frame_equal(found.reset_index(drop=True), pd.DataFrame(expected))
    assert found.index.names == np.ravel(by).tolist()
    assert found.n_skipped.sum() == frame.a.isna().sum()


def test_a_segment_with_no_prediction_is_counted_and_has_no_figures():
    model = glr.LinearRegression(features=["c"], unseen="nan").fit(TRAIN[TRAIN.c != "west"], "y")
    west = model.evaluate(TEST, by="c").loc["west"]
    assert (west.n_rows, west.n_skipped) == (0, sum(TEST.c == "west"))
    assert west[["rmse", "r2", "gini", "mean_observed"]].isna().all()


def test_a_baseline_is_measured_on_the_same_rows(tmp_path):
    frame = with_gaps(TEST)
    new = glr.LinearRegression(features=["a", "b"], missing="drop").fit(TRAIN, "y", "w")
    old = glr.LinearRegression(features=["c"], unseen="nan").fit(TRAIN[TRAIN.c != "west"], "y")
    found = new.evaluate(write_files(frame, tmp_path), baseline=old)
    shared = frame[frame.a.notna() & (frame.c != "west")]
    assert found["n_rows"] == np.count_nonzero(shared.w)
    for name in ("rmse", "r2", "gini", "mean_predicted"):
        assert found[name] == pytest.approx(new.evaluate(shared)[name])
        assert found[f"baseline_{name}"] == pytest.approx(old.evaluate(shared, None, "w")[name])
    with pytest.raises(ValueError, match="Its target is 'count'"):
        new.evaluate(frame, baseline=glr.LinearRegression(features=["c"]).fit(TRAIN, "count"))


def test_the_gini_index_ranks_risk_and_not_exposure():
    frame = TEST.assign(t=np.random.default_rng(0).normal(size=900))
    model = glr.GLM("poisson", features=["a"]).fit(frame, "count", offset="t")
    years = np.exp(frame.t)
    expected = normalised_gini(frame["count"] / years, frame.a, years)
    assert model.evaluate(frame)["gini"] == pytest.approx(expected)


@pytest.mark.parametrize("target", [TEST["count"], 1])
def test_a_loss_that_overflows_stays_undefined(target):
    model = glr.GLM("poisson", features=["a"]).fit(TRAIN, "count")
    found = model.evaluate(TEST.assign(a=TEST.a.mask(TEST.index == 0, 1e6), count=target))
    assert not np.isfinite([found[name] for name in ("deviance", "rmse", "mae", "r2")]).any()


def test_the_gini_index_of_many_rows_in_many_segments(tmp_path):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(200_000) < 0.3, 0, rng.normal(size=200_000))
    frame = pd.DataFrame({"x": x, "y": 1e6 + np.exp(x + rng.normal(size=len(x)))})
    frame["shop"] = np.maximum(rng.integers(-9_000, 3_000, len(x)), 0)
    model = glr.LinearRegression(features=["x"]).fit(frame, "y")
    found = model.evaluate(write_files(frame.sort_values("y"), tmp_path, 8), by="shop").gini
    for shop in (0, 7):
        rows = frame[frame.shop == shop]
        expected = normalised_gini(rows.y - 1e6, rows.x, np.ones(len(rows)))
        assert found[shop] == pytest.approx(expected, abs=2e-3 if shop == 0 else 1e-8)
    assert model.evaluate(frame)["gini"] == pytest.approx(
        normalised_gini(frame.y - 1e6, frame.x, np.ones(len(frame))), abs=1e-4
    )


def test_an_exposure_is_taken_wherever_an_offset_is():
    rows, years = TRAIN, TRAIN.w.to_numpy() + 1
    whole = rows.assign(years=years)
    model = glr.GLM("poisson", features=["a"]).fit(whole, "count", exposure="years")
    assert model.score(rows, exposure=years) == pytest.approx(model.score(whole))
    for method in (model.predict_interval, model.marginal_effects):
        np.testing.assert_allclose(method(rows, exposure=years), method(whole))
    for plot in (model.plot_calibration, model.plot_residuals):
        ours = plot(rows, exposure=years, ax=Figure().subplots())
        fitted = plot(whole, ax=Figure().subplots())
        np.testing.assert_allclose(ours.dataLim.get_points(), fitted.dataLim.get_points())


def test_a_baseline_of_labels_is_told_from_one_of_numbers():
    rows = TRAIN.assign(high=TRAIN.y > TRAIN.y.median())
    labels = glr.LogisticRegression(features=["w"]).fit(rows, "high")
    with pytest.raises(ValueError, match="baseline is a LogisticRegression and the model a GLM"):
        glr.GLM("binomial", features=["w"]).fit(rows, "high").evaluate(rows, baseline=labels)
