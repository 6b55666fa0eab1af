"""Cross-validation against scikit-learn, and against fits of each fold on its own."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.model_selection import PredefinedSplit

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files

FEATURES = ["a", "b", "c", "noise"]
TARGETS = {"gaussian": "y", "binomial": "label", "poisson": "count", "gamma": "size"}


@pytest.fixture(scope="module")
def frame():
    frame, rng = sample_frame(450), np.random.default_rng(3)
    frame = frame.assign(
        noise=30 * rng.normal(size=450),
        size=rng.gamma(4, np.exp(0.3 * frame["a"])),
        fold=rng.integers(3, size=450),
        w=rng.uniform(0.5, 2, 450),
        shift=rng.uniform(0, 0.5, 450),
        firm=rng.integers(60, size=450),
    )
    frame.loc[frame.index[frame["fold"] == 1][:25], "c"] = "only in one fold"
    return frame


@pytest.fixture(scope="module")
def files(frame, tmp_path_factory):
    return write_files(frame, tmp_path_factory.mktemp("validation"))


def arrays(n=300, width=8):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(n, width)) @ (np.eye(width) + 0.3) + 2
    y = X[:, :3] @ [1.0, -0.5, 0.2] + rng.normal(size=n)
    return X, y, rng.integers(4, size=n), rng.uniform(0.2, 3, n)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["LassoCV", "ElasticNetCV"])
def test_equals_scikit_learn(name, weighted, intercept):
    X, y, folds, weights = arrays()
    weights, options = weights if weighted else None, {"alphas": 20, "fit_intercept": intercept}
    options |= {"l1_ratio": [0.2, 0.9]} if name == "ElasticNetCV" else {}
    model = getattr(glr, name)(**options).fit(X, y, weights, folds=folds)
    expected = getattr(linear_model, name)(
        cv=PredefinedSplit(folds), tol=1e-13, max_iter=100_000, **options
    ).fit(X, y, sample_weight=weights)
    grid, errors = expected.alphas_, expected.mse_path_
    assert model.l1_ratio_ == getattr(expected, "l1_ratio_", 1)
    if name == "ElasticNetCV":
        winner = options["l1_ratio"].index(expected.l1_ratio_)
        grid, errors = grid[winner], errors[winner]
    assert_allclose(model.alphas_, grid, 1e-10)
    assert_allclose(model.cv_deviance_, errors, 1e-7)
    assert_allclose(model.alpha_, expected.alpha_, 1e-10)
    assert_allclose(coefficients(model), coefficients(expected), atol=1e-7)
    assert_allclose(model.coef_path_[model.alphas_ == model.alpha_][0], model.coef_, atol=1e-9)


def test_gaussian_validation_reads_each_block_once():
    X, y, folds, _ = arrays()
    reads = []

    def read(block, block_id=None):
        reads.append(block_id)
        return block

    lazy = da.from_array(X, (60, -1)).map_blocks(read, meta=X[:0])
    model = glr.ElasticNetCV(l1_ratio=[0.5, 1])
    model.fit(lazy, da.from_array(y, 60), folds=da.from_array(folds, 60))
    assert sorted(reads) == [(i, 0) for i in range(5)]
    assert model.report_.n_passes == 1


def mean_deviance(family, y, mean, weights):
    if family == "binomial":
        return 2 * log_loss(y, mean, sample_weight=weights)
    power = {"gaussian": 0, "poisson": 1, "gamma": 2}[family]
    return mean_tweedie_deviance(y, mean, sample_weight=weights, power=power)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.0},
        {"l1_ratio": 0.5, "standardize": True},
        {"penalty_weights": {"a": 0, "b": 3}, "bounds": {"b": (-0.1, None)}},
        {"fit_intercept": False},
    ],
    ids=["lasso", "ridge", "standardize", "weights-and-bounds", "no-intercept"],
)
@pytest.mark.parametrize(
    ("family", "solver"),
    [
        ("gaussian", "normal"),
        ("gaussian", "newton"),
        ("binomial", "newton"),
        ("gamma", "newton"),
        ("poisson", "gradient"),
    ],
)
def test_scores_and_path_are_those_of_separate_fits(frame, family, solver, options):
    options = {"family": family, "features": FEATURES, "l1_ratio": 1.0} | options
    target = TARGETS[family]
    model = glr.GLMCV(alphas=4, solver=solver, **options)
    model.fit(frame, target, "w", offset="shift", folds="fold")
    assert model.converged_

    def fit(rows, alpha):
        estimator = glr.GLM(alpha=alpha, tol=1e-9, unseen="zero", **options)
        return estimator.fit(rows, target, "w", offset="shift")

    for i, alpha in enumerate(model.alphas_):
        whole = fit(frame, alpha)
        if options["l1_ratio"] < 1:  # Under a pure L1 penalty, an optimum need not be the only one.
            assert_allclose(model.coef_path_[i], whole.coef_, atol=2e-5)
        if alpha == model.alpha_:
            assert_allclose(model.predict(frame), whole.predict(frame), 1e-4, 1e-5)
        for fold, test in frame.groupby("fold"):
            if fold == 1 and options["l1_ratio"] == 1:  # So the unseen level has no one prediction.
                continue
            mean = fit(frame.drop(test.index), alpha).predict(test)
            expected = mean_deviance(family, test[target], mean, test["w"])
            assert_allclose(model.cv_deviance_[i, fold], expected, 1e-5)


def test_logistic_scores_equal_scikit_learns_over_several_batches():
    X, y, folds, _ = arrays()
    y = y > np.median(y)
    model = glr.GLMCV(family="binomial", l1_ratio=0, alphas=np.geomspace(1e-4, 1, 60))
    model.fit(X, y, folds=folds)
    for i in (0, 30, 59):
        train = folds != 2
        penalty = 1 / (model.alphas_[i] * train.sum())
        fit = linear_model.LogisticRegression(C=penalty, solver="newton-cholesky", tol=1e-12)
        chances = fit.fit(X[train], y[train]).predict_proba(X[~train])
        assert_allclose(model.cv_deviance_[i, 2], 2 * log_loss(y[~train], chances), 1e-6)
    assert model.report_.n_passes < 60


@pytest.mark.parametrize("shape", ["long", "wide"])
def test_scores_of_long_and_of_wide_sparse_data_equal_scikit_learns(shape):
    """The long data starts from a sample, and the wide data has no Gram matrix."""
    rng = np.random.default_rng(6)
    if shape == "long":
        X, solver = rng.normal(size=(60_000, 4)), "newton"
    else:
        X, solver = sp.random_array((600, 700), density=0.02, format="csr", rng=rng), "gradient"
    y, folds = rng.poisson(np.exp(X @ rng.normal(0, 0.4, X.shape[1]))), np.arange(X.shape[0]) % 3
    model = glr.GLMCV(family="poisson", l1_ratio=0, alphas=[0.3, 0.01], solver=solver)
    model.fit(X, y, folds=folds)
    for alpha, scores in zip(model.alphas_, model.cv_deviance_, strict=True):
        fit = linear_model.PoissonRegressor(alpha=alpha, solver="newton-cholesky", tol=1e-11)
        mean = fit.fit(X[folds != 1], y[folds != 1]).predict(X[folds == 1])
        assert_allclose(scores[1], mean_deviance("poisson", y[folds == 1], mean, None), 1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_grid_starts_where_the_last_coefficient_vanishes(frame, family):
    options = {"family": family, "features": FEATURES, "l1_ratio": 0.5}
    roles = {"y": TARGETS[family], "sample_weight": "w", "offset": "shift"}
    model = glr.GLMCV(alphas=3, **options).fit(frame, **roles)
    assert_allclose(model.coef_path_[0], 0, atol=1e-8)
    assert glr.GLM(alpha=0.999 * model.alphas_[0], **options).fit(frame, **roles).coef_.any()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_one_standard_error_rule(frame, family):
    options = {"family": family, "features": ["a", "b", "noise"], "l1_ratio": 1.0}
    model = glr.GLMCV(alphas=25, rule="1se", **options).fit(frame, TARGETS[family])
    means = model.cv_deviance_.mean(axis=1)
    limit = means.min() + model.cv_deviance_[means.argmin()].std(ddof=1) / 5**0.5
    assert model.alpha_ == model.alphas_[means <= limit].max() > model.alphas_[means.argmin()]
    expected = glr.GLM(alpha=model.alpha_, **options).fit(frame, TARGETS[family])
    assert_allclose(coefficients(model), coefficients(expected), atol=1e-5)


@pytest.mark.filterwarnings("ignore::glr_dask.CollinearityWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_alpha_of_zero_may_win(frame, family):
    options = {"family": family, "features": FEATURES}
    model = glr.GLMCV(alphas=[0, 50], **options).fit(frame, TARGETS[family])
    assert model.alpha_ == 0
    assert model.coef_path_.shape == (2, len(model.terms_))
    expected = glr.GLM(**options).fit(frame, TARGETS[family])
    assert_allclose(model.predict(frame), expected.predict(frame), 1e-5, 1e-6)
    test = frame[frame["fold"] == 0]
    mean = expected.fit(frame.drop(test.index), TARGETS[family]).predict(test)
    scores = model.fit(frame, TARGETS[family], folds="fold").cv_deviance_
    assert_allclose(scores[1, 0], mean_deviance(family, test[TARGETS[family]], mean, None), 1e-6)


def test_random_folds_follow_the_seed_and_stay_the_same_in_every_pass(files):
    def scores(**options):
        estimator = glr.GLMCV(features=FEATURES, l1_ratio=0.5, alphas=3, cv=4, **options)
        return estimator.fit(files, "y").cv_deviance_

    one_pass = scores()
    assert one_pass.shape == (3, 4)
    assert_array_equal(scores(), one_pass)
    assert_allclose(scores(solver="newton"), one_pass, 1e-6)
    assert not np.allclose(scores(random_state=1), one_pass)


def test_groups_stay_together_however_the_rows_are_split(frame, files):
    estimator = glr.LassoCV(features=["firm"], categorical=["firm"], alphas=[1e-4])
    own = frame.assign(y=np.sin(frame["firm"]))
    # The target is a function of the firm, so only a firm that was held out whole is missed.
    assert estimator.fit(own, "y").cv_deviance_.max() < 0.1
    assert estimator.fit(own, "y", groups="firm").cv_deviance_.min() > 0.2
    estimator = glr.LassoCV(features=FEATURES, alphas=3)
    expected = estimator.fit(frame[::-1], "y", groups="firm").cv_deviance_
    assert_allclose(estimator.fit(files, "y", groups="firm").cv_deviance_, expected)


@pytest.mark.parametrize("roles", [{}, {"folds": "fold"}, {"groups": "firm"}])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_store_gives_the_result_of_a_fresh_fit(frame, tmp_path, family, roles):
    files = write_files(frame[:300], tmp_path / "data")

    def fit(store=None, **options):
        estimator = glr.GLMCV(family=family, features=FEATURES, l1_ratio=0.5, alphas=3, **options)
        return estimator.fit(files, TARGETS[family], store=store, **roles)

    fit(tmp_path / "state")
    frame[300:].to_parquet(files / "a-new-first-file.parquet", index=False)
    stored = fit(tmp_path / "state")
    assert_allclose(stored.cv_deviance_, fit().cv_deviance_, 1e-6)
    if family == "gaussian":
        assert (stored.report_.files_read, stored.report_.files_reused) == (1, 3)
        for options in ({"cv": 3}, {"random_state": 5}):
            assert_allclose(
                fit(tmp_path / "state", **options).cv_deviance_, fit(**options).cv_deviance_
            )


def test_the_summary_says_when_the_best_alpha_is_at_the_edge(frame):
    def summary(alphas):
        return str(glr.LassoCV(features=FEATURES, alphas=alphas).fit(frame, "y").summary())

    assert "edge of the grid, the smallest" in summary([0.3, 0.5, 1])
    assert "edge" not in summary(np.geomspace(1e-6, 1, 30))


def test_the_path_survives_saving(frame, tmp_path):
    model = glr.ElasticNetCV(features=FEATURES, alphas=np.array([0.1, 0.01]), l1_ratio=[0.5, 1])
    model.fit(frame, "y", folds="fold").save(tmp_path / "model.json")
    loaded = glr.load(tmp_path / "model.json")
    for name in ("alpha_", "l1_ratio_", "alphas_", "coef_path_", "cv_deviance_"):
        assert_array_equal(getattr(loaded, name), getattr(model, name))
    assert_allclose(loaded.predict(frame[FEATURES]), model.predict(frame))


@pytest.mark.parametrize(
    ("options", "roles", "message"),
    [
        ({"cv": 1}, {}, "cv"),
        ({"rule": "best"}, {}, "rule"),
        ({"alphas": [-1]}, {}, "alphas"),
        ({"alphas": []}, {}, "alphas"),
        ({"alphas": [[1, 2], [3, 4]]}, {}, "alphas"),
        ({"l1_ratio": []}, {}, "l1_ratio"),
        ({"l1_ratio": [0.5, 2]}, {}, "l1_ratio"),
        ({}, {"folds": "fold", "groups": "firm"}, "not both"),
        ({}, {"folds": np.zeros(450)}, "two folds"),
        ({}, {"cluster": "firm"}, "no penalty"),
    ],
)
def test_bad_settings_are_named(frame, options, roles, message):
    with pytest.raises(ValueError, match=message):
        glr.GLMCV(features=FEATURES, **options).fit(frame, "y", **roles)
