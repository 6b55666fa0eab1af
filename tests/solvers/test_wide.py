"""Models too wide for a square matrix, and those of many classes."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.preprocessing import OneHotEncoder

import glr_dask as glr
from glr_dask.fitting.dataset import Dataset
from tests.helpers import coefficients

FACTORS = {"few": 5, "some": 40, "many": 900}


def clicks(n=8_000, seed=0):
    """Three text columns whose levels are mostly rare, a number, and three targets."""
    rng = np.random.default_rng(seed)
    codes = {name: (count ** rng.random(n)).astype(int) for name, count in FACTORS.items()}
    x = rng.normal(size=n)
    eta = 0.4 * x + sum(rng.normal(0, 0.4, FACTORS[name])[codes[name]] for name in codes)
    frame = pd.DataFrame({name: [f"v{code:04}" for code in own] for name, own in codes.items()})
    return frame.assign(
        x=50 + x,
        y=eta + rng.normal(size=n),
        count=rng.poisson(np.exp(eta)),
        label=np.digitize(eta + rng.logistic(size=n), [0.0]),
        kind=np.digitize(eta + rng.logistic(size=n), [-1.0, 1.0]),
    )


FEATURES = ["x", *FACTORS]


def test_a_ridge_over_levels_equals_scikit_learns_in_few_passes():
    frame = clicks()
    model = glr.LogisticRegression(C=0.5, features=FEATURES, solver="gradient").fit(frame, "label")
    x = sp.hstack([frame[["x"]] - 50, OneHotEncoder().fit_transform(frame[list(FACTORS)])])
    expected = linear_model.LogisticRegression(C=0.5, solver="newton-cg", tol=1e-12)
    assert_allclose(model.coef_, expected.fit(x.tocsr(), frame.label).coef_, atol=3e-6)
    assert model.report_.n_passes <= 30


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 1e-3, "l1_ratio": 1},
        {"alpha": 1e-5, "l1_ratio": 1},
        {"alpha": 1e-3, "l1_ratio": 0.5, "standardize": True},
        {"alpha": 1e-3, "bounds": {"many": (-0.1, 0.2), "x": (None, 0.1)}},
        {"alpha": 1e-3, "fit_intercept": False, "penalty_weights": {"few": 0}},
    ],
    ids=["lasso", "weak-lasso", "net", "bounds", "no-intercept"],
)
@pytest.mark.parametrize(("family", "target"), [("gaussian", "y"), ("poisson", "count")])
def test_conjugate_gradients_equal_the_square_matrix(family, target, options):
    frame = clicks(4_000)
    wide, square = (
        glr.GLM(family, features=FEATURES, solver=solver, **options).fit(frame, target)
        for solver in ("gradient", "auto")
    )
    assert wide.converged_ and wide.report_.n_passes <= 400
    assert_allclose(wide.predict(frame), square.predict(frame), rtol=3e-5, atol=3e-5)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_several_classes_over_levels(l1_ratio):
    frame = clicks(1_000)
    wide, square = (
        glr.LogisticRegression(C=1, l1_ratio=l1_ratio, features=FEATURES, solver=solver)
        for solver in ("gradient", "newton")
    )
    wide.fit(frame, "kind"), square.fit(frame, "kind")
    assert wide.report_.n_passes <= 150
    assert_allclose(wide.predict_proba(frame), square.predict_proba(frame), atol=1e-5)


def test_a_ridge_over_many_levels_factorises_no_square_matrix(monkeypatch):
    monkeypatch.setattr("glr_dask.fitting.starting._MANY_LEVELS", 500)
    monkeypatch.delattr("glr_dask.solvers.problem.Problem.ridge_curvature")
    frame = clicks()
    model = glr.GLM("poisson", alpha=1e-3, features=FEATURES).fit(frame, "count")
    pulls = (frame["count"] - model.predict(frame)).groupby(frame.many).sum() / len(frame)
    assert_allclose(pulls, 1e-3 * model.coef_[-len(pulls) :], atol=1e-7)


def test_no_level_name_travels_after_the_first_pass(monkeypatch):
    sent, answer = [], Dataset.answer

    def spy(dataset, questions):
        sent.append(pickle.dumps(questions))
        return answer(dataset, questions)

    monkeypatch.setattr(Dataset, "answer", spy)
    frame = clicks().assign(many=lambda f: "shop" + f.many)
    glr.LogisticRegression(C=1, features=FEATURES, solver="gradient").fit(frame, "label")
    assert len(sent) > 5 and not any(b"shopv" in questions for questions in sent)


def test_terms_that_levels_explain_are_aliased():
    frame = clicks().assign(
        treated=lambda f: f.many.str[1:].astype(int) % 2, twice=lambda f: 2 * f.x - f.y
    )
    frame["region"] = "r" + (frame.many.str[1:].astype(int) % 7).astype(str)
    features = ["x", "y", "many", "treated", "twice", "region", "few"]
    with pytest.warns(glr.CollinearityWarning):
        wide, square = (
            glr.LinearRegression(features=features, solver=solver).fit(frame, "count")
            for solver in ("gradient", "normal")
        )
    assert wide.report_.aliased == square.report_.aliased and len(wide.report_.aliased) == 8
    assert_allclose(coefficients(wide), coefficients(square), atol=1e-4)


def test_sparse_copies_and_sums_are_aliased():
    rng = np.random.default_rng(0)
    x = sp.random_array((2_000, 300), density=0.03, format="csc", rng=rng)
    x = sp.hstack([x, -3 * x[:, :250], x[:, [5]] + x[:, [9]]], format="csr")
    y = rng.normal(size=2_000)
    with pytest.warns(glr.CollinearityWarning):
        model = glr.LinearRegression(solver="gradient").fit(x, y)
    assert model.report_.aliased == [f"x{j}" for j in range(300, 551)]
    expected = linear_model.LinearRegression().fit(x[:, :300].toarray(), y)
    assert_allclose(model.coef_[:300], expected.coef_, atol=1e-4)


def test_every_level_with_no_event_is_named_and_harms_nothing():
    frame = clicks()
    totals = frame.groupby("many")["count"].sum()
    with pytest.warns(glr.SeparationWarning):
        model = glr.GLM("poisson", features=FEATURES, solver="gradient").fit(frame, "count")
    assert model.report_.separated == [f"many[{level}]" for level in totals.index[totals == 0]]
    assert model.converged_ and model.report_.n_passes <= 150
    rest = frame[frame.many.map(totals) > 0]
    expected = glr.GLM("poisson", features=FEATURES).fit(rest, "count")
    assert_allclose(model.predict(rest), expected.predict(rest), rtol=1e-5)


def test_levels_that_lack_a_class_are_named():
    frame = clicks(1_000)
    with pytest.warns(glr.SeparationWarning):
        wide, square = (
            glr.LogisticRegression(features=FEATURES, solver=solver).fit(frame, "kind")
            for solver in ("gradient", "newton")
        )
    assert wide.report_.separated == square.report_.separated
    assert wide.converged_ and wide.report_.n_passes <= 400
    assert_allclose(wide.predict_proba(frame), square.predict_proba(frame), atol=1e-5)


def test_sparse_columns_that_separate_are_named():
    rng = np.random.default_rng(0)
    x = sp.random_array((20_000, 600), density=0.005, format="csc", rng=rng)
    y = rng.random(20_000) < 0.4
    y[x[:, [7]].nonzero()[0]] = True
    with pytest.warns(glr.SeparationWarning):
        model = glr.LogisticRegression(solver="gradient").fit(x, y)
    assert model.report_.separated == ["x7"] and model.converged_


def test_a_default_path_stops_once_it_has_turned():
    frame = clicks(3_000)
    options = {"features": FEATURES, "solver": "gradient", "cv": 3}
    model = glr.GLMCV("binomial", alphas=30, **options).fit(frame, "label")
    grid = model.alphas_[0] * np.geomspace(1, 1e-3, 30)
    assert len(model.alphas_) == len(model.coef_path_) == len(model.cv_deviance_) < 30
    assert_allclose(model.alphas_, grid[: len(model.alphas_)])
    given = glr.GLMCV("binomial", alphas=grid[8:26], **options).fit(frame, "label")
    assert len(given.alphas_) == 18
    assert_allclose(given.alpha_, model.alpha_)


@pytest.mark.parametrize("strength", [np.inf, 1.0])
def test_many_classes_reach_the_optimum(strength):
    rng = np.random.default_rng(0)
    x = 3 + rng.normal(size=(4_000, 15)) @ (np.eye(15) + 0.3)
    y = ((x - 3) @ rng.normal(0, 0.15, (15, 40)) + rng.gumbel(size=(4_000, 40))).argmax(axis=1)
    model = glr.LogisticRegression(C=strength).fit(x, y)
    design, chances = np.c_[np.ones(len(x)), x], model.predict_proba(x)
    pull = (np.eye(40)[y] - chances).T @ design
    assert_allclose(pull, np.c_[np.zeros(40), model.coef_ / strength], atol=1e-3)
    if strength == np.inf:
        chances = chances[:, 1:]
        spread = (chances[:, :, None] * design[:, None]).reshape(len(x), -1)
        information = sp.block_diag([design.T * p @ design for p in chances.T]) - spread.T @ spread
        errors = np.sqrt(np.diagonal(np.linalg.inv(information)))
        assert_allclose(model.model_.std_errors()[1:].ravel(), errors, rtol=1e-5)


def test_memory_does_not_grow_with_rows_times_classes():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30_000, 1)), np.arange(30_000) % 1_000
    tracemalloc.start()
    try:
        glr.LogisticRegression(C=1e-3, tol=1e-2).fit(x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30_000 * 1_000 * 8 / 2
