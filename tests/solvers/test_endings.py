"""Solvers end for the right reason, and their numbers are right, on awkward data too."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import glr_dask as glr
from glr_dask.losses.poisson import Poisson
from glr_dask.solvers.newton import Newton
from tests.helpers import coefficients, sample_frame

FEATURES = ["a", "b", "c"]


@pytest.mark.parametrize("size", [1e4, 1e7, 1e11])
@pytest.mark.parametrize(
    ("options", "target"),
    [
        ({"family": "binomial"}, "label"),
        ({"family": "binomial", "link": "probit"}, "label"),
        ({"family": "binomial", "link": "cloglog"}, "label"),
        ({"family": "poisson"}, "count"),
        ({"family": "tweedie", "power": 1.5}, "count"),
    ],
)
def test_an_outlier_that_the_model_explains_changes_nothing(options, target, size):
    frame = sample_frame(3_000)
    frame.loc[0, ["a", target]] = [-size, 0]
    model, expected = (
        glr.GLM(features=FEATURES, **options).fit(rows, target) for rows in (frame, frame[1:])
    )
    assert model.report_.n_passes <= 20
    assert_allclose(coefficients(model), coefficients(expected), atol=1e-6)


@pytest.mark.parametrize("scale", [1e-14, 1.0, 1e14])
@pytest.mark.parametrize(
    "options", [{"family": "poisson"}, {"family": "gamma"}, {"family": "tweedie", "power": 1.5}]
)
def test_amounts_that_differ_a_millionfold_are_not_separated(options, scale):
    rng, level = np.random.default_rng(0), np.arange(2_000) % 7
    frame = pd.DataFrame({"level": level, "x": rng.normal(size=2_000)})
    frame["y"] = scale * 10.0**-level * rng.gamma(3, np.exp(frame.x / 3))
    model = glr.GLM(categorical=["level"], **options).fit(frame, "y")
    assert model.report_.n_passes <= 20
    mean = model.predict(frame)
    power = {"poisson": 1, "gamma": 2, "tweedie": 1.5}[options["family"]]
    scores, sizes = (frame.y - mean) * mean ** (1 - power), mean ** (2 - power)
    assert_allclose(np.bincount(level, scores) / np.bincount(level, sizes), 0, atol=1e-6)


def test_tiny_exposures_hide_no_separation_and_feign_none():
    rng, level = np.random.default_rng(0), np.arange(3_000) % 6
    years = rng.random(3_000) * np.array([1, 1, 1e-12, 1e-12, 1, 1e-6])[level]
    claims = rng.poisson(years) * (level != 4)
    claims[3] = 1
    frame = pd.DataFrame({"level": level, "claims": claims, "log_years": np.log(years)})
    frame["x"] = np.where(level == 1, rng.normal(size=3_000), 0.0)
    with pytest.warns(glr.SeparationWarning):
        model = glr.GLM("poisson", categorical=["level"]).fit(frame, "claims", offset="log_years")
    assert model.report_.separated == ["level[2]", "level[4]", "level[5]"]
    rates = np.bincount(level, claims) / np.bincount(level, years)
    found = model.coef_table()["coef"][["Intercept", "level[3]"]]
    assert_allclose(found, np.log([rates[0], rates[3] / rates[0]]), atol=1e-6)


def test_a_combination_that_separates_is_named():
    frame = sample_frame(2_000)
    frame["twin"] = frame.b + (frame.index < 30)
    frame.loc[:29, "count"] = 0
    with pytest.warns(glr.SeparationWarning):
        model = glr.GLM("poisson", features=["a", "b", "twin"]).fit(frame, "count")
    assert model.report_.separated == ["b", "twin"]
    expected = glr.GLM("poisson", features=["a", "b"]).fit(frame[30:], "count")
    assert_allclose([model.coef_[0], model.coef_[1:].sum()], expected.coef_, atol=1e-6)


def test_a_bound_stops_a_level_that_would_separate():
    frame = sample_frame(2_000)
    frame.loc[frame.c == "west", "count"] = 0
    model = glr.GLM("poisson", features=FEATURES, bounds={"c": (-12, None)}).fit(frame, "count")
    assert model.coef_[-1] == -12


@pytest.mark.parametrize("seed", range(4))
def test_a_weak_lasso_ends_when_only_rounding_is_left(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"level": rng.integers(8, size=2_000), "x": rng.normal(size=2_000)})
    frame["y"] = 1e4 * rng.poisson(np.exp(frame.x / 4 + np.cos(frame.level)))
    model = glr.GLM("poisson", alpha=0.05, l1_ratio=1, categorical=["level"]).fit(frame, "y")
    assert model.report_.n_passes <= 12
    pulls = np.bincount(frame.level, frame.y - model.predict(frame)) / len(frame)
    assert np.abs(pulls).max() == pytest.approx(0.05, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_steps_by_an_inexact_curvature_do_not_crawl(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 6))
    y = rng.wald(np.exp(x[:, 0] / 2), 2)
    model = glr.GLM("inverse_gaussian", "log").fit(x, y)
    assert model.report_.n_passes <= 25
    mean = model.predict(x)
    assert_allclose((y - mean) / mean**2 @ sm.add_constant(x), 0, atol=1e-4)


def test_a_null_model_that_does_not_converge_is_not_believed(monkeypatch):
    solve = Newton.solve

    def impatient_with_null(newton, problem, point, sums):
        return solve(Newton(1e-6, 1) if len(point) == 1 else newton, problem, point, sums)

    monkeypatch.setattr(Newton, "solve", impatient_with_null)
    with pytest.warns(ConvergenceWarning):
        model = glr.GLM("binomial", features=["a"]).fit(sample_frame(), "label", offset="b")
    assert np.isnan(model.null_deviance_)


def test_the_null_deviance_under_wild_offsets():
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(500, 1)), rng.normal(scale=8, size=500)
    y = rng.gamma(2, np.exp(offset + x[:, 0]))
    ratio = y * np.exp(-offset) / np.mean(y * np.exp(-offset))
    model = glr.GLM("gamma").fit(x, y, offset=offset)
    assert_allclose(model.null_deviance_, 2 * (ratio - 1 - np.log(ratio)).sum(), rtol=1e-9)
    assert model.report_.n_passes <= 25


@pytest.mark.parametrize("size", [1e5, 1e7, 1e9])
def test_errors_are_right_however_near_to_perfect_the_fit_is(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5_000, 2)) * [size, 1]
    y = x[:, 0] + rng.normal(size=5_000)
    expected = sm.OLS(y - x[:, 0], sm.add_constant(x)).fit().bse
    assert_allclose(glr.LinearRegression().fit(x, y).coef_table().std_error, expected, rtol=1e-6)
    with pytest.warns(glr.PrecisionWarning, match="standard errors"):
        glr.LinearRegression().partial_fit(x, y)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_with_levels_for_an_intercept_an_unseen_one_adds_nothing(family, tmp_path):
    frame = sample_frame().assign(b=lambda f: f.b + 10)
    model = glr.GLM(family, formula="count ~ 0 + b + c", unseen="zero").fit(frame)
    model.save(tmp_path / "model.json")
    model = glr.load(tmp_path / "model.json")
    eta = model.coef_[0] * frame.b[:3]
    found = model.predict(frame[:3].assign(c="new"))
    assert_allclose(found, eta if family == "gaussian" else np.exp(eta))


def test_an_infinite_held_out_loss_stays_infinite():
    frame = sample_frame(2_000).assign(fold=np.arange(2_000) % 4)
    frame.loc[1, "a"] = 1e5
    model = glr.GLMCV("poisson", alphas=[5, 0.01], features=FEATURES)
    model.fit(frame, "count", folds="fold")
    assert model.cv_deviance_[1, 1] == np.inf and (model.cv_deviance_ > 0).all()
    assert model.alpha_ == 5


@pytest.mark.parametrize("solver", ["normal", "newton"])
def test_the_grid_ignores_a_slope_that_a_bound_holds(solver):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2)) * [300, 1]
    y = x @ [-0.01, 1] + rng.normal(size=500)
    model = glr.GLMCV(alphas=3, bounds={"x0": (0, None), "x1": (0, None)}, solver=solver).fit(x, y)
    assert_allclose(model.alphas_[0], linear_model.LassoCV(positive=True).fit(x, y).alphas_[0])


def test_a_fold_that_cannot_be_fitted_is_named():
    frame = sample_frame().assign(fold=lambda f: np.where(f.label == 1, "spring", f.c))
    with pytest.raises(glr.DataError, match="outside fold 'spring'"):
        glr.GLMCV("binomial", features=["a"]).fit(frame, "label", folds="fold")


def test_work_grows_with_the_folds_not_their_square(monkeypatch):
    calls, row_loss = [], Poisson.row_loss
    monkeypatch.setattr(Poisson, "row_loss", lambda *given: calls.append(1) or row_loss(*given))

    def work(n_folds):
        calls.clear()
        model = glr.GLMCV("poisson", alphas=[0.01], features=["a", "b"])
        model.fit(sample_frame(), "count", folds=np.arange(600) % n_folds)
        return len(calls)

    assert work(100) < 12 * work(10)


@pytest.mark.parametrize(("alphas", "passes"), [([1e-4, 1e-5], 6), ([1e-2], 10)])
def test_with_many_rows_a_folds_fit_takes_one_step_if_that_is_enough(alphas, passes):
    rng, n = np.random.default_rng(0), 150_000
    x, folds = rng.normal(size=(n, 3)), np.arange(n) % 3
    y = rng.random(n) < expit(x @ [1, -0.5, 0])
    model = glr.GLMCV("binomial", l1_ratio=0, alphas=alphas).fit(x, y, folds=folds)
    assert model.report_.n_passes <= passes
    for alpha, scores in zip(model.alphas_, model.cv_deviance_, strict=True):
        fit = linear_model.LogisticRegression(C=1.5 / (alpha * n), solver="newton-cg", tol=1e-10)
        eta = fit.fit(x[folds > 0], y[folds > 0]).decision_function(x[folds == 0])
        assert_allclose(scores[0], 2 * np.mean(np.logaddexp(0, eta) - y[folds == 0] * eta), 1e-6)
