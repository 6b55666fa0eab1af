"""Huber regression, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import HuberRegressor

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files


def objective(residuals, scale, epsilon, weight):
    size = np.abs(residuals) / scale
    return weight @ (
        scale + scale * np.where(size < epsilon, size**2, (2 * size - epsilon) * epsilon)
    )


@pytest.mark.parametrize("n", [40, 10_000])
@pytest.mark.parametrize("epsilon", [1.1, 1.35, 3])
def test_it_equals_scikit_learn(n, epsilon, small_samples):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(n, 3)), rng.uniform(0.5, 2, n)
    y = x @ [1, -2, 0] + rng.standard_t(2, n) + 30 * (rng.random(n) < 0.05)
    ours = glr.HuberRegression(epsilon).fit(x, y, weight)
    theirs = HuberRegressor(epsilon=epsilon, alpha=0, tol=1e-10, max_iter=999).fit(x, y, weight)
    assert_allclose(
        [*coefficients(ours), ours.scale_], [*coefficients(theirs), theirs.scale_], atol=3e-4
    )
    reached = objective(y - ours.predict(x), ours.scale_, epsilon, weight)
    assert reached <= objective(y - theirs.predict(x), theirs.scale_, epsilon, weight) * (1 + 1e-13)
    assert_allclose(ours.deviance_, reached)
    assert ours.report_.n_passes <= 7 and np.isnan(ours.aic_)


def test_the_gradient_vanishes_with_rare_levels_and_huge_outliers(small_samples):
    frame = sample_frame(10_000)
    frame.loc[:4, "c"] = ["alone", "pair", "pair", "trio", "trio"]
    frame.loc[[0, 1, 2, 3, 4, 9], "y"] = [500, -80, 80, 7, 8, 1e14]
    frame["y"] += 1e4 * frame["a"]
    model = glr.HuberRegression(features=["a", "c"]).fit(frame, "y")
    slopes = ((frame.y - model.predict(frame)) / model.scale_).clip(-1.35, 1.35)
    assert_allclose(slopes @ pd.get_dummies(frame[["a", "c"]]).astype(float), 0, atol=1e-5)
    assert_allclose((slopes**2).mean(), 1)
    assert model.report_.n_passes <= 8


@pytest.mark.parametrize("n", [200, 10_000])
@pytest.mark.parametrize("share", [0.0, 0.3])
def test_with_most_rows_on_a_plane_it_is_the_median(n, share, small_samples):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 1))
    y = 1 + 2 * x[:, 0] + (rng.random(n) < share) * rng.normal(size=n)
    model = glr.HuberRegression().fit(x, y)
    assert_allclose([*coefficients(model), model.scale_], [1, 2, 0], atol=1e-10)
    assert_allclose(model.deviance_, 2 * 1.35 * np.abs(y - model.predict(x)).sum(), atol=1e-9)


def test_ties_that_are_not_enough_leave_a_scale(small_samples):
    y = np.arange(10_001) % 2.0
    model = glr.HuberRegression().fit(pd.DataFrame({"c": list("abc") * 3_333 + ["a"] * 2}), y)
    assert_allclose([model.intercept_, model.scale_], 0.5, atol=1e-3)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_standard_errors_match_the_spread_of_many_fits(cov_type):
    rng = np.random.default_rng(0)
    x = rng.random(30_000)
    rows = {"x": x, "y": x + (0.2 + x) * rng.standard_t(3, len(x)), "run": np.arange(len(x)) % 100}
    fits = glr.PerGroup(glr.HuberRegression(cov_type=cov_type), "run").fit(pd.DataFrame(rows), "y")
    assert_allclose(fits.std_errors_.mean(), fits.coefficients_.std(), rtol=0.2)


def test_files_a_store_and_saving(tmp_path):
    frame = sample_frame()
    path, features = write_files(frame, tmp_path / "rows"), ["a", "c"]
    model = glr.HuberRegression(features=features).fit(path, "y", store=tmp_path / "store")
    model.save(tmp_path / "model.json")
    loaded, expected = glr.load(tmp_path / "model.json"), model.fit(frame, "y")
    assert_allclose([*loaded.coef_, loaded.scale_], [*expected.coef_, expected.scale_])
    assert_allclose(loaded.evaluate(path)["deviance"], expected.deviance_)
    assert "AIC" not in str(loaded.summary())


@pytest.mark.parametrize("epsilon", [0.5, np.inf, "1.35"])
def test_a_bad_epsilon_is_refused(epsilon):
    with pytest.raises(ValueError, match="epsilon must be"):
        glr.HuberRegression(epsilon).fit([[1], [2], [3]], [1, 2, 4])


def test_each_group_is_evaluated_at_its_own_scale(tmp_path):
    rows, model = sample_frame(300), glr.HuberRegression(features=["a"], unseen="nan")
    glr.PerGroup(model, "c").fit(rows, "y").save(tmp_path / "model.json")
    expected = 0
    for _, own in rows.groupby("c"):
        residuals = own.y - model.fit(own, "y").predict(own)
        expected += objective(residuals, model.scale_, 1.35, np.ones(len(own)))
    groups, rows = glr.load(tmp_path / "model.json"), pd.concat([rows[:5].assign(c="new"), rows])
    assert_allclose(groups.evaluate(rows)["deviance"], expected)
