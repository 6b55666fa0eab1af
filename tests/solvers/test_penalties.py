"""Penalised, bounded and constrained fits: three solvers, one objective, the same answer."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear, minimize
from sklearn import linear_model

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files

SOLVERS = ["normal", "newton", "gradient"]
TIGHT = {"tol": 1e-14, "max_iter": 1_000_000}


def correlated(n=400, width=12, seed=0, correlation=0.9):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, width))
    for j in range(1, width):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    y = x @ (rng.normal(size=width) * (rng.random(width) < 0.5)) + rng.normal(size=n)
    return (x + 2) * np.geomspace(0.1, 30, width), y


@pytest.mark.parametrize("solver", ["auto", "gradient"])
@pytest.mark.parametrize("case", range(3))
def test_glmnet(shared_data, tmp_path, case, solver):
    facts = json.loads((shared_data / "r/glmnet.json").read_text())[case]
    folder = write_files(pd.read_csv(shared_data / "r" / facts["data"]), tmp_path)
    shared = {name: facts[name] for name in ("family", "features", "standardize")}
    for fit in facts["fits"]:
        model = glr.GLM(alpha=fit["alpha"], l1_ratio=fit["l1_ratio"], solver=solver, **shared)
        found, expected = coefficients(model.fit(folder, facts["target"])), [*fit["coef"].values()]
        assert_allclose(found, expected, rtol=1e-5)  # No atol, so the zeros must be exact.


@pytest.mark.parametrize("case", range(11))
def test_r_glm_coefficients(shared_data, tmp_path, case, recwarn):
    facts = json.loads((shared_data / "r/glm.json").read_text())[case]
    folder = write_files(pd.read_csv(shared_data / "r" / facts["data"]), tmp_path)
    model = glr.GLM(**{k: facts.get(k) for k in ("family", "link", "features", "power", "theta")})
    model.fit(folder, facts["target"], facts["weights"], offset=facts["offset"])
    assert ["Intercept", *model.terms_] == list(facts["coef"])
    assert_allclose(coefficients(model), [v or 0 for v in facts["coef"].values()], rtol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.5, 1), (0.01, 1), (0.1, 0.3)])
def test_elastic_net_equals_scikit_learn(alpha, l1_ratio, intercept, solver):
    x, y = correlated()
    weights, settings = (
        1 + np.arange(len(y)) % 3,
        {"l1_ratio": l1_ratio, "fit_intercept": intercept},
    )
    expected = linear_model.ElasticNet(alpha, **settings, **TIGHT).fit(x, y, weights)
    model = glr.ElasticNet(alpha, solver=solver, **settings).fit(x, y, weights)
    assert_allclose(model.coef_ * x.std(axis=0), expected.coef_ * x.std(axis=0), atol=1e-6)
    assert ((model.coef_ == 0) == (expected.coef_ == 0)).all()
    assert model.report_.n_passes <= {"normal": 1, "newton": 4, "gradient": 99}[solver]


@pytest.mark.parametrize("solver", SOLVERS)
def test_adding_to_y_moves_only_the_intercept(solver):
    x, y = correlated()
    before, after = (glr.Lasso(0.05, solver=solver).fit(x, y + shift) for shift in (0, 1000))
    assert_allclose(coefficients(after), coefficients(before) + np.eye(13)[0] * 1000, atol=1e-6)


@given(st.integers(0, 10_000), st.integers(3, 40), st.sampled_from([1e-4, 1e-2, 0.3]))
def test_lasso_is_optimal_with_duplicates_and_more_columns_than_rows(seed, n, alpha):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n, 25)), rng.normal(size=n)
    x[:, 1], x[:, 2], x[:, 3] = x[:, 0], 7, x[:, 4] - x[:, 5]
    model = glr.Lasso(alpha).fit(x, y)
    pull, moved = x.T @ (y - model.predict(x)) / n, model.coef_ != 0
    assert_allclose(pull[moved], alpha * np.sign(model.coef_[moved]), atol=1e-9)
    assert np.abs(pull).max() <= alpha + 1e-9


@pytest.mark.parametrize("solver", SOLVERS)
def test_levels_polynomials_and_penalty_weights(solver):
    frame = sample_frame()
    settings = {"features": ["a", "b", "c"], "degree": 2, "penalty_weights": {"a": 3, "c": 0.5}}
    model = glr.ElasticNet(0.02, 1.0, solver=solver, **settings).fit(frame, "y")
    a, b, factors = frame.a, frame.b, np.array([3, 1, 0.5, 0.5, 0.5, 1, 1, 1])
    x = np.c_[a, b, pd.get_dummies(frame.c), a * a, a * b, b * b]
    expected = linear_model.Lasso(0.02, **TIGHT).fit(x / factors, frame.y)
    assert_allclose(model.predict(frame), expected.predict(x / factors), atol=1e-5)
    assert_allclose(model.coef_, expected.coef_ / factors, atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_term_of_weight_zero_is_not_penalised(solver):
    frame = sample_frame()
    model = glr.Lasso(9, features=["a", "b", "c"], penalty_weights={"c": 0, "a": 0}, solver=solver)
    free = glr.LinearRegression(features=["a", "c"]).fit(frame, "y")
    assert_allclose(coefficients(model.fit(frame, "y")), np.insert(coefficients(free), 2, 0), 1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_bounds(solver):
    x, y = correlated()
    bounds = {f"x{j}": (0, None) for j in range(8)} | {"x8": (0.2, 0.3), "x9": (None, -0.01)}
    low, high = (
        [-np.inf, *[0] * 8, 0.2, *[-np.inf] * 3],
        [*[np.inf] * 9, 0.3, -0.01, np.inf, np.inf],
    )
    expected = lsq_linear(np.c_[np.ones(len(y)), x], y, (low, high), "bvls", tol=1e-14).x
    found = coefficients(glr.LinearRegression(bounds=bounds, solver=solver).fit(x, y))
    assert_allclose(found, expected, rtol=1e-5, atol=1e-7)
    assert (found >= low).all() and (found <= high).all()


@pytest.mark.parametrize("solver", ["newton", "gradient"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"k0": 3.0}])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_logistic_regression_equals_scikit_learn(l1_ratio, class_weight, classes, solver):
    x, y = correlated(300, 4)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    labels = np.char.add("k", np.digitize(y, [-0.5, 0.4, 1][: classes - 1]).astype(str))
    settings = {"C": 0.3, "l1_ratio": l1_ratio, "class_weight": class_weight}
    peer = "saga" if l1_ratio else "newton-cg"
    expected = linear_model.LogisticRegression(**settings, solver=peer, tol=1e-11, max_iter=99_999)
    if l1_ratio and getattr(expected, "penalty", None) == "l2":  # Before scikit-learn 1.8.
        expected.penalty = "elasticnet"
    expected.fit(x, labels)
    model = glr.LogisticRegression(**settings, solver=solver).fit(x, labels)
    assert model.classes_.tolist() == expected.classes_.tolist()
    assert_allclose(coefficients(model), coefficients(expected), atol=2e-6)
    assert_allclose(model.predict_proba(x), expected.predict_proba(x), atol=2e-6)


def test_a_lasso_on_300_000_sparse_columns():
    rng, n, width = np.random.default_rng(0), 20_000, 300_000
    entries = np.repeat(np.arange(n), 10), (width ** rng.random(n * 10)).astype("int32") - 1
    x = sp.csr_array((rng.random(n * 10), entries), shape=(n, width))
    x.indices, x.indptr = x.indices.astype("int32"), x.indptr.astype("int32")
    y = x @ rng.normal(size=width) + rng.normal(size=n)
    expected = linear_model.Lasso(3e-4, tol=1e-12).fit(x, y)
    blocks = da.from_array(sp.csr_matrix(x), (7_000, -1), asarray=False)
    for data in (x, blocks):
        model = glr.Lasso(3e-4).fit(data, y)
        assert model.report_.solver == "gradient"
        spread = np.r_[1, np.sqrt(x.power(2).mean(axis=0))]
        assert_allclose(coefficients(model) * spread, coefficients(expected) * spread, atol=1e-6)
        assert ((model.coef_ == 0) == (expected.coef_ == 0)).all()


def test_very_many_levels_take_gradient_steps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.integers(9_000, size=60_000), "a": rng.normal(size=60_000)})
    frame["y"] = frame.a + np.sin(frame.shop) + rng.normal(size=len(frame))
    model = glr.LinearRegression(features=["a", "shop"], categorical=["shop"], solver="gradient")
    model.fit(frame, "y")
    within = frame[["a", "y"]] - frame.groupby("shop").transform("mean")
    slope = within.a @ within.y / (within.a @ within.a)
    assert model.report_.solver == "gradient"
    assert_allclose(model.coef_[0], slope, atol=1e-6)
    assert_allclose(frame.y - model.predict(frame), within.y - slope * within.a, atol=1e-5)


@pytest.mark.parametrize(
    ("max_l1", "max_l2"), [(1.0, None), (None, 0.2), (1.0, 0.2), (1.0, 50), (99, 99), (0, None)]
)
def test_constrained_regression(max_l1, max_l2):
    x, y = correlated(width=6, seed=3)
    x = (x - x.mean(axis=0)) / x.std(axis=0) * np.linspace(1, 2, 6)
    model = glr.ConstrainedRegression(max_l1, max_l2).fit(x, y)
    l1, l2 = (1e3 if limit is None else limit for limit in (max_l1, max_l2))

    def room(parts):
        return [l1 - parts.sum(), l2 - ((parts[:6] - parts[6:]) ** 2).sum()]

    best = minimize(
        lambda parts: np.var(y - x @ (parts[:6] - parts[6:])),
        np.zeros(12),
        bounds=[(0, None)] * 12,
        constraints={"type": "ineq", "fun": room},
        tol=1e-14,
    ).x
    assert_allclose(model.coef_, best[:6] - best[6:], atol=1e-5)
    assert np.abs(model.coef_).sum() <= l1 + 1e-9 and model.coef_ @ model.coef_ <= l2 + 1e-9
    twin = glr.ElasticNet(model.alpha_, model.l1_ratio_).fit(x, y)
    assert_allclose(coefficients(twin), coefficients(model), atol=1e-10)
    assert model.report_.n_passes == 1


def test_the_documented_conversions():
    """Each row of the table in docs/mathematics.md. glmnet's is held by `test_glmnet`."""
    x, y = correlated(200, 4)
    x, n, alpha, r = x / x.std(axis=0), len(y), 0.05, 0.4
    ours = coefficients(glr.GLM(alpha=alpha, l1_ratio=r).fit(x, y))
    assert_allclose(
        ours, coefficients(linear_model.ElasticNet(alpha, l1_ratio=r, **TIGHT).fit(x, y))
    )

    residuals, (lam, mu) = y - ours[0] - x @ ours[1:], (2 * alpha * r, alpha * (1 - r))
    slope, moved = -2 * x.T @ residuals / n + 2 * mu * ours[1:], ours[1:] != 0
    assert_allclose(slope[moved], -lam * np.sign(ours[1:][moved]))

    ridge = linear_model.Ridge(alpha * n).fit(x, y)
    assert_allclose(coefficients(glr.GLM(alpha=alpha).fit(x, y)), coefficients(ridge))
    newton = {"solver": "newton-cholesky", "tol": 1e-12}
    logistic = linear_model.LogisticRegression(C=1 / (alpha * n), **newton).fit(x, y > 0)
    assert_allclose(
        coefficients(glr.GLM("binomial", alpha=alpha).fit(x, y > 0)), coefficients(logistic), 1e-6
    )
    poisson = linear_model.PoissonRegressor(alpha=alpha, **newton).fit(x, y**2)
    assert_allclose(
        coefficients(glr.GLM("poisson", alpha=alpha).fit(x, y**2)), coefficients(poisson), 1e-6
    )

    ones = np.c_[np.ones(n), x]
    homogeneous = np.linalg.solve(ones.T @ ones + 3 * np.eye(5), ones.T @ y)
    assert_allclose(glr.Ridge(3, fit_intercept=False).fit(ones, y).coef_, homogeneous)


def test_bounds_outside_the_norm_limit_are_refused():
    model = glr.ConstrainedRegression(max_l1=0.1, features=["a", "b"], bounds={"a": (1, 2)})
    with pytest.raises(ValueError, match="both the bounds and max_l1"):
        model.fit(sample_frame(), "y")
