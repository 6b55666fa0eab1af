"""Fits by steps: few passes, awkward data, and honest endings."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import glr_dask as glr
from tests.helpers import coefficients, sample_frame, write_files

FEATURES = ["a", "b", "c"]


def oracle(frame, target, family, features=FEATURES):
    x = sm.add_constant(pd.get_dummies(frame[features], drop_first=True, dtype=float))
    return sm.GLM(frame[target], x, family).fit(tol=1e-12)


@pytest.fixture(scope="module")
def large():
    frame = sample_frame(600_000)
    return frame, oracle(frame, "label", sm.families.Binomial())


@pytest.mark.parametrize(("order", "files"), [(None, 6), ("label", 6), ("label", 1), ("a", 3)])
def test_logistic_regression_takes_few_passes(large, tmp_path, order, files):
    frame, expected = large
    folder = write_files(frame.sort_values(order) if order else frame, tmp_path, files)
    model = glr.LogisticRegression(features=FEATURES).fit(folder, "label")
    assert model.report_.n_passes <= 4
    assert_allclose(coefficients(model), expected.params, rtol=1e-8)
    assert_allclose(model.coef_table().std_error, expected.bse, rtol=1e-5)
    assert_allclose([model.aic_, model.deviance_], [expected.aic, expected.deviance], rtol=1e-9)


@pytest.mark.parametrize("solver", ["newton", "gradient"])
def test_a_late_level_and_a_nearly_constant_feature(tmp_path, solver):
    frame, rng = sample_frame(60_000), np.random.default_rng(1)
    frame["flag"] = np.where(rng.random(len(frame)) < 0.002, 0.0, 1.0)
    frame.loc[59_990:, "c"] = "east"
    features = ["a", "b", "flag", "c"]
    model = glr.LogisticRegression(features=features, solver=solver)
    model.fit(write_files(frame, tmp_path, 5), "label")
    expected = oracle(frame, "label", sm.families.Binomial(), features)
    assert_allclose(coefficients(model), expected.params, atol=2e-6)


@pytest.mark.parametrize("solver", ["newton", "gradient"])
def test_multinomial_with_a_class_in_the_last_file(tmp_path, solver):
    frame = sample_frame(30_000)
    frame.loc[29_950:, "c"] = "zenith"
    model = glr.LogisticRegression(features=["a", "y"], solver=solver)
    model.fit(write_files(frame, tmp_path), "c")
    expected = sm.MNLogit(frame.c, sm.add_constant(frame[["a", "y"]])).fit(disp=False, tol=1e-12)
    assert_allclose(
        np.c_[model.intercept_, model.coef_], np.r_[[[0, 0, 0]], expected.params.T], atol=2e-6
    )


def test_a_misleading_sample_costs_passes_but_not_correctness():
    frame = sample_frame(40_000)
    frame.loc[[5, 20_001], ["a", "count"]] = [[900, 0], [400, 2]]
    model = glr.GLM("poisson", features=["a", "b"]).fit(frame, "count")
    x = np.c_[np.ones(len(frame)), frame.a, frame.b]
    mean = model.predict(frame)
    remaining = np.linalg.solve(x.T * mean @ x, x.T @ (frame["count"] - mean))
    assert np.abs(remaining * [1, frame.a.std(), frame.b.std()]).max() < 1e-7
    assert model.report_.n_passes < 30


def test_a_timestamp_and_its_square():
    frame = sample_frame(30_000)
    near = glr.LogisticRegression(features=["a"], degree=2).fit(frame, "label")
    shifted = frame.assign(a=frame.a * 1e4 + 1.7e9)
    far = glr.LogisticRegression(features=["a"], degree=2).fit(shifted, "label")
    assert_allclose(far.predict_proba(shifted), near.predict_proba(frame), atol=1e-9)


@pytest.mark.parametrize("solver", ["newton", "gradient"])
def test_aliasing_is_the_same_for_every_solver(solver):
    frame = sample_frame(30_000).assign(both=lambda f: f.a + f.b)
    with pytest.warns(glr.CollinearityWarning, match="both"):
        model = glr.GLM("poisson", features=["a", "b", "both"], solver=solver).fit(frame, "count")
    expected = oracle(frame, "count", sm.families.Poisson(), ["a", "b"])
    assert_allclose(coefficients(model), [*expected.params, 0], atol=1e-6)


@pytest.mark.parametrize("solver", ["newton", "gradient"])
def test_running_out_of_iterations_warns(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = glr.GLM("poisson", features=FEATURES, solver=solver, max_iter=1)
        model.fit(sample_frame(), "count")
    assert (model.converged_, model.n_iter_) == (False, 1)


def test_few_steps_correct_a_rare_levels_rate():
    frame = pd.DataFrame({"c": np.repeat(["a", "b", "c"], [5_000, 5_000, 2]), "count": 10})
    model = glr.GLM("poisson", warm_start=True).fit(frame, "count")
    frame.loc[frame.c == "c", "count"] = 12
    assert model.fit(frame, "count").n_iter_ <= 4
    assert_allclose(coefficients(model), np.log([10, 1, 1.2]), atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_very_unequal_exposures_take_few_passes(seed):
    rng, n = np.random.default_rng(seed), 30_000
    codes, x, offset = rng.geometric(0.3, n) % 20, rng.normal(size=n), rng.normal(scale=3, size=n)
    count = rng.poisson(np.exp(offset + x + rng.normal(size=20)[codes]))
    frame = pd.DataFrame({"x": x, "c": codes, "count": count, "offset": offset})
    model = glr.GLM("poisson", categorical=["c"]).fit(frame, "count", offset="offset")
    assert model.report_.n_passes <= 16
    residual = count - model.predict(frame)  # At the optimum it is orthogonal to every term.
    assert_allclose([*np.bincount(codes, residual), x @ residual], 0, atol=1e-9 * count.sum())


def test_a_warm_start_saves_passes():
    frame, model = sample_frame(), glr.GLM("poisson", features=FEATURES, warm_start=True)
    cold, first = model.fit(frame, "count").report_.n_passes, coefficients(model)
    assert model.fit(frame, "count").report_.n_passes == 2 < cold
    assert_allclose(coefficients(model), first)


@pytest.mark.parametrize("solver", ["newton", "gradient"])
@pytest.mark.parametrize(("n", "rare"), [(300, 4), (100_000, 3), (100_000, 30_000)])
@pytest.mark.parametrize("level", ["rare", "a reference"])
@pytest.mark.parametrize("link", ["logit", "probit", "log"])
def test_a_separating_level_is_named_and_harms_nothing(link, level, n, rare, solver):
    family, target = ("poisson", "count") if link == "log" else ("binomial", "label")
    frame, settings = sample_frame(n), {"features": FEATURES, "solver": solver}
    frame.loc[n - rare :, ["c", target]] = [level, 0]
    with pytest.warns(glr.SeparationWarning):
        model = glr.GLM(family, link, **settings).fit(frame, target)
    rest = frame[: n - rare]
    expected = glr.GLM(family, link, **settings).fit(rest, target)
    everything = ["Intercept", "c[north]", "c[south]", "c[west]"]
    assert model.report_.separated == (["c[rare]"] if level == "rare" else everything)
    assert model.converged_ and model.report_.n_passes <= 30
    assert_allclose(model.coef_[:2], expected.coef_[:2], atol=1e-6)
    assert_allclose(model.predict(rest), expected.predict(rest), rtol=1e-5)
    if solver == "newton":
        errors = (m.coef_table().std_error[["a", "b"]] for m in (model, expected))
        assert_allclose(*errors, rtol=1e-5)


@pytest.mark.parametrize("solver", ["newton", "gradient"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("n", [20, 2_000, 200_000])
def test_complete_separation_does_not_converge(n, classes, solver):
    frame = sample_frame(n)
    frame["side"] = np.digitize(frame.a - frame.b, [-5, -4.5][: classes - 1])
    with pytest.warns(glr.SeparationWarning, match="'a', 'b'"):
        model = glr.LogisticRegression(features=["a", "b"], solver=solver).fit(frame, "side")
    assert not model.converged_ and model.report_.n_passes <= 30
    assert model.score(frame) > 0.999


def test_a_level_with_one_event_in_many_rows_is_not_separated():
    frame = sample_frame(200_000)
    frame.loc[100_000:, ["c", "label"]] = ["quiet", 0]
    frame.loc[150_000, "label"] = 1
    model = glr.LogisticRegression(features=FEATURES).fit(frame, "label")
    assert_allclose(
        coefficients(model), oracle(frame, "label", sm.families.Binomial()).params, 1e-6
    )


def test_a_penalty_keeps_separated_classes_finite():
    frame = sample_frame().assign(side=lambda f: f.a > 0)
    model = glr.LogisticRegression(C=1e6, features=["a"]).fit(frame, "side")
    pull = frame.a @ (frame.side - model.predict_proba(frame)[:, 1])
    assert_allclose(pull * 1e6, model.coef_[0, 0], rtol=1e-5)


@pytest.mark.parametrize(
    "model", [glr.LogisticRegression(), glr.GLM("binomial"), glr.GLM("poisson")]
)
def test_a_single_class_is_refused(model):
    with pytest.raises(glr.DataError, match="one class|single class"):
        model.fit([[1], [2], [3]], [0, 0, 0])


def test_rows_that_change_between_passes_are_detected(rows_are_read_again):
    changing = dd.from_pandas(sample_frame(), 3).map_partitions(lambda part: part.sample(frac=0.5))
    with pytest.raises(glr.DataError, match="other rows"):
        glr.LogisticRegression(features=FEATURES).fit(changing, "label")
    kept = glr.LogisticRegression(features=FEATURES, persist=True).fit(changing, "label")
    assert kept.converged_ and kept.report_.n_rows == 300


@pytest.mark.parametrize("shop", [0, 7])
def test_separation_among_too_many_levels_for_a_square_matrix(shop):
    frame = sample_frame(40_000).assign(shop=np.arange(40_000) % 600)
    frame.loc[frame.shop == shop, "count"] = 0
    settings = {"features": ["a", "shop"], "categorical": ["shop"]}
    with pytest.warns(glr.SeparationWarning):
        model = glr.GLM("poisson", solver="gradient", **settings).fit(frame, "count")
    expected = glr.GLM("poisson", **settings).fit(frame[frame.shop != shop], "count")
    assert model.report_.separated == (["shop[7]"] if shop else ["Intercept", *model.terms_[1:]])
    assert_allclose(model.coef_[0], expected.coef_[0], atol=1e-6)


@pytest.mark.parametrize("family", ["negative_binomial", "gamma"])
def test_an_outlier_whose_mean_overflows(family):
    frame = sample_frame(30_000).assign(amount=lambda f: f["count"] + 0.5)
    frame.loc[0, "a"] = 1_500.0
    theta = 2.0 if family == "negative_binomial" else None
    model = glr.GLM(family, theta=theta, features=["a"]).fit(frame, "amount")
    inverse_mean = np.exp(-model.intercept_ - model.coef_[0] * frame.a)
    scores = (frame.amount * inverse_mean - 1) / (1 + (theta or 0) * inverse_mean)
    assert_allclose([scores.mean(), (scores * frame.a).mean()], 0, atol=1e-8)


@pytest.mark.parametrize("solver", ["newton", "gradient"])
def test_levels_in_place_of_the_intercept_beside_a_large_mean(solver):
    frame = sample_frame().assign(a=lambda f: 100 + f.a / 1000)
    settings = {"theta": 2.0, "features": FEATURES, "solver": solver}
    model = glr.GLM("negative_binomial", fit_intercept=False, **settings).fit(frame, "count")
    expected = glr.GLM("negative_binomial", **settings).fit(frame, "count")
    assert_allclose(model.predict(frame), expected.predict(frame), rtol=1e-5)


def test_rows_that_change_before_a_refinement_are_detected():
    frame, seeds = sample_frame().assign(twin=lambda f: f.a + 1e-4 * f.b), iter(range(1_000))
    changing = dd.from_pandas(frame, 1).map_partitions(
        lambda part: part.sample(frac=0.5, random_state=next(seeds)), meta=frame
    )
    with pytest.raises(glr.DataError, match="other rows"):
        glr.LinearRegression(features=["a", "twin"]).fit(changing, "y")


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("strength", [np.inf, 0.1])
def test_sparse_columns_take_the_same_newton_steps_as_dense_ones(strength, classes):
    rng = np.random.default_rng(0)
    x, labels = sp.random(20_000, 70, density=0.1, rng=rng), rng.integers(classes, size=20_000)
    sparse, dense = (glr.LogisticRegression(strength).fit(m, labels) for m in (x, x.toarray()))
    assert sparse.report_.solver == "newton"
    assert_allclose(coefficients(sparse), coefficients(dense), atol=1e-6)


def test_bounds_of_an_unpenalised_multinomial_hold_against_the_first_class():
    frame = sample_frame(2_000)
    free = glr.LogisticRegression(features=["a", "y"]).fit(frame, "c")
    model = glr.LogisticRegression(features=["a", "y"], bounds={"y": (0, None)}).fit(frame, "c")
    assert free.coef_[2, 1] < 0 and model.coef_[2, 1] == 0 < model.coef_[1, 1]
    assert not model.coef_[0].any() and model.intercept_[0] == 0


def test_a_multinomial_refuses_an_offset():
    with pytest.raises(glr.DataError, match="offset"):
        glr.LogisticRegression(features=["a"]).fit(sample_frame(), "c", offset="b")


def test_class_weights_of_0_and_1_name_booleans():
    frame, model = sample_frame(), glr.LogisticRegression(class_weight={0: 1, 1: 3})
    expected = coefficients(model.fit(frame[["a"]], frame.label))
    assert_allclose(coefficients(model.fit(frame[["a"]], frame.label > 0)), expected)
