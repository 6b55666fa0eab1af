"""Least squares with absorbed effects, against a dummy column for each level."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import glr_dask as glr
from glr_dask.matrix import joint_levels
from glr_dask.matrix.joint_levels import JointLevels
from glr_dask.matrix.levels import Coded
from glr_dask.solvers import absorbing, level_system
from tests.helpers import write_files
from tests.panels import (
    dummies,
    fit_with,
    fixest_errors,
    informative,
    panel,
    terms,
    with_dummies,
)

FEATURES = ["a", "b", "kind"]
FRAME = panel()
EFFECTS = [["worker"], ["year", "worker"], ["worker", "firm", "year"], ["firm:year", "worker"]]


def absorbing_model(effects=("worker", "firm"), **options):
    return glr.LinearRegression(**{"features": FEATURES, "absorb": list(effects)} | options)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(FRAME.sort_values(["kind", "b"]), tmp_path_factory.mktemp("panel"), 5)


@pytest.mark.parametrize("errors", ["nonrobust", "HC1", ["state"], ["worker", "firm"]], ids=str)
@pytest.mark.parametrize("effects", EFFECTS, ids=str)
@pytest.mark.parametrize("weight", [None, "w"])
def test_slopes_errors_and_counts_are_those_of_dummies(files, effects, errors, weight):
    model = fit_with(errors, absorbing_model(effects), files, "y", weight, offset="shift")
    kept = informative(FRAME, effects)
    expected = with_dummies(kept, effects, weight=weight, offset="shift")
    table = model.coef_table()
    assert list(table.index) == ["a", "b", "kind[q]", "kind[r]"]
    assert_allclose(table["coef"], expected.params[:4], 1e-8)
    assert_allclose(table["std_error"], fixest_errors(expected, kept, effects, errors), 1e-8)
    assert_allclose(model.deviance_, expected.deviance, 1e-9)
    assert_allclose(model.null_deviance_, expected.null_deviance, 1e-9)
    assert (model.report_.n_rows, model.report_.n_removed) == (len(kept), len(FRAME) - len(kept))
    assert model.report_.n_removed > 0
    assert model.report_.n_passes == (1 if errors == "nonrobust" else 2)


@pytest.mark.parametrize("effects", EFFECTS, ids=str)
def test_effects_are_read_saved_and_used_to_predict(files, tmp_path, effects):
    absorbing_model(effects).fit(files, "y", "w").save(tmp_path / "model.json")
    model, kept = glr.load(tmp_path / "model.json"), informative(FRAME, effects)
    fitted = with_dummies(FRAME, effects, weight="w")
    assert_allclose(model.predict(FRAME), fitted.fittedvalues, atol=1e-8)

    by_hand, mean = terms(kept) @ model.coef_, 0.0
    for name, series in model.effects_.items():
        own = series[kept.set_index(name.split(":")).index].to_numpy()
        by_hand, mean = by_hand + own, mean + np.average(own, weights=kept["w"])
        assert len(series) == len(kept.groupby(name.split(":")))
    assert_allclose(by_hand, model.predict(kept), atol=1e-9)

    new = kept.head(3).assign(worker=-1, firm="new", year=1900)
    with pytest.raises(glr.DataError, match="unseen"):
        model.predict(new)
    assert_allclose(model.set_params(unseen="zero").predict(new), terms(new) @ model.coef_ + mean)

    alone = with_dummies(FRAME, effects, weight="w", X=np.empty((len(FRAME), 0)))
    assert_allclose(model.within_r2_, 1 - fitted.deviance / alone.deviance)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 6))
def test_any_order_and_partitioning_of_a_sparse_panel_gives_one_fit(seed, n_effects, n_parts):
    rng, effects = np.random.default_rng(seed), ["p", "q", "r"][:n_effects]
    frame = pd.DataFrame({name: rng.geometric(0.08, 120) for name in effects})
    frame = frame.assign(a=rng.normal(size=120), y=rng.normal(size=120), w=rng.random(120) + 0.1)
    kept = informative(frame, effects)
    model = absorbing_model(effects, features=["a"]).fit(dd.from_pandas(frame, n_parts), "y", "w")
    expected = with_dummies(frame, effects, weight="w", X=frame["a"])
    assert model.report_.n_rows == len(kept)
    assert [len(model.effects_[name]) for name in effects] == kept[effects].nunique().tolist()
    assert_allclose(model.predict(frame), expected.fittedvalues, atol=1e-7)


def ring(n_firms, stays):
    """Each worker is at a firm and then at the next, so the firms form one long chain."""
    rng = np.random.default_rng(4)
    worker = np.repeat(np.arange(2 * n_firms), stays)
    firm = rng.permutation(n_firms)[(worker // 2 + np.arange(len(worker)) % 2) % n_firms]
    effect = rng.normal(size=2 * n_firms)[worker] + rng.normal(size=n_firms)[firm]
    a, noise = rng.normal(size=(2, len(worker)))
    year = rng.integers(3, size=len(worker))
    return pd.DataFrame({"worker": worker, "firm": firm, "year": year, "a": a}).assign(
        y=a + effect + noise
    )


@pytest.mark.parametrize("written_out", [True, False])
def test_effects_that_are_linked_by_a_long_chain_converge(monkeypatch, written_out):
    frame, effects = ring(150, 3), ["worker", "firm", "year"]
    if written_out:
        monkeypatch.setattr(level_system, "_MAX_STEPS", 15)  # Plain steps would take about 75.
    else:
        monkeypatch.setattr(absorbing, "_WORK", -1e9)
    model = absorbing_model(effects, features=["a"]).fit(frame, "y")
    X = np.c_[frame["a"], dummies(frame, effects)]
    assert model.converged_
    assert_allclose(model.predict(frame), X @ np.linalg.lstsq(X, frame["y"])[0], atol=1e-7)


def test_a_chain_of_singletons_is_removed_to_its_end():
    links = np.arange(2000)
    tail = FRAME.sample(2000, replace=True, random_state=0).assign(
        worker=-1 - links // 2, firm=[f"link {i}" for i in (links + 1) // 2]
    )
    whole = absorbing_model().fit(pd.concat([FRAME, tail]), "y")
    alone = absorbing_model().fit(FRAME, "y")
    assert whole.report_.n_removed == alone.report_.n_removed + 2000
    assert_allclose(whole.coef_table(), alone.coef_table(), 1e-7)


def test_terms_that_the_effects_explain_are_aliased():
    rng = np.random.default_rng(1)
    born = rng.normal(1970, 9, 10**3)[FRAME["worker"] // 1_000_003]
    frame = FRAME.assign(born=born, age=FRAME["year"] - born, sum=FRAME["a"] + born, one=0.1)
    frame["sex"] = np.where(born > 1970, "f", "m")
    features, effects = ["born", "a", "age", "sum", "one", "sex", "b", "kind"], ["worker", "year"]
    with pytest.warns(glr.CollinearityWarning, match="absorbed"):
        model = absorbing_model(effects, features=features).fit(frame, "y", "w", cluster="firm")
    assert model.report_.aliased == ["born", "age", "sum", "one", "sex[m]"]
    expected = absorbing_model(effects).fit(frame, "y", "w", cluster="firm")
    assert_allclose(model.coef_table().drop(model.report_.aliased), expected.coef_table(), 1e-7)
    assert_allclose(model.predict(frame), expected.predict(frame), atol=1e-8)


@pytest.mark.parametrize("errors", ["nonrobust", ["firm"]], ids=str)
@pytest.mark.parametrize("by_level", [False, True])
def test_large_means_do_no_harm(tmp_path, errors, by_level):
    near = FRAME.assign(a=(FRAME["a"] * 1024).round() / 1024, y=(FRAME["y"] * 1024).round() / 1024)
    huge = 2.0**30 * (near["worker"] % 7 + near["firm"].str.len() if by_level else 1)
    far = write_files(near.assign(a=near["a"] + huge, y=near["y"] - 3 * huge), tmp_path)
    found, expected = (fit_with(errors, absorbing_model(), rows, "y") for rows in (far, near))
    assert_allclose(found.coef_table(), expected.coef_table(), 1e-6, 1e-6)
    assert found.report_.n_passes == expected.report_.n_passes + by_level


def test_errors_do_not_vanish_when_the_fit_is_nearly_perfect():
    found = absorbing_model().fit(FRAME.assign(y=FRAME["y"] + 1e8 * FRAME["a"]), "y")
    expected = absorbing_model().fit(FRAME, "y")
    assert_allclose(found.coef_table()["std_error"], expected.coef_table()["std_error"], 1e-6)


def test_an_outlier_in_a_singleton_changes_nothing():
    outlier = FRAME.head(1).assign(worker=-1, a=1e9, y=-1e10)
    found, expected = (absorbing_model().fit(X, "y") for X in (pd.concat([FRAME, outlier]), FRAME))
    assert_allclose(found.coef_table(), expected.coef_table(), 1e-5, 1e-9)
    assert_allclose(found.null_deviance_, expected.null_deviance_, 1e-6)


@pytest.mark.parametrize("formula", ["a:b", "a*b + kind:a", "I(state > 5):I(year > 2002)", "1"])
def test_products_equal_the_same_formula_with_categoricals(formula):
    model = glr.LinearRegression(formula=f"y ~ {formula} | worker + year").fit(FRAME)
    explicit = glr.LinearRegression(formula=f"y ~ {formula} + C(worker) + C(year)").fit(FRAME)
    assert_allclose(model.coef_table(), explicit.coef_table().loc[model.terms_], 1e-7)
    assert_allclose(model.predict(FRAME), explicit.predict(FRAME), atol=1e-8)
    assert model.report_.n_passes == 1


def test_several_targets_equal_one_at_a_time(files):
    both = absorbing_model().fit(files, ["y", "size"], "w", cluster="state")
    for i, target in enumerate(["y", "size"]):
        alone = absorbing_model().fit(files, target, "w", cluster="state")
        assert_allclose(both.coef_table().loc[target], alone.coef_table(), 1e-8)
        assert_allclose(both.effects_["firm"][target], alone.effects_["firm"], atol=1e-8)
        assert_allclose(both.predict(FRAME)[:, i], alone.predict(FRAME), atol=1e-8)


@pytest.mark.parametrize("errors", ["nonrobust", "HC1", ["state"]], ids=str)
def test_frequency_weights_equal_repeated_rows(errors):
    frame = FRAME.assign(times=np.arange(len(FRAME)) % 3)
    weighted = fit_with(errors, absorbing_model(weight_type="frequency"), frame, "y", "times")
    repeated = fit_with(errors, absorbing_model(), frame.loc[frame.index.repeat(frame.times)], "y")
    assert_allclose(weighted.coef_table(), repeated.coef_table(), 1e-7)
    assert_allclose(weighted.aic_, repeated.aic_)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_penalty_acts_on_the_other_terms(standardize):
    kept, effects = informative(FRAME, ["worker", "firm"]), ["worker", "firm"]
    basis, X = dummies(kept, effects), kept[["a", "b", "w"]].to_numpy()
    scale = X.std(axis=0) if standardize else 1
    X, y = (v - basis @ (basis.T @ v) for v in (X / scale, kept["y"].to_numpy()))
    expected = ElasticNet(0.05, l1_ratio=0.7, fit_intercept=False, tol=1e-12).fit(X, y).coef_
    model = glr.ElasticNet(0.05, l1_ratio=0.7, features=["a", "b", "w"], absorb=effects)
    assert_allclose(
        model.set_params(standardize=standardize).fit(FRAME, "y").coef_, expected / scale
    )


def test_a_bound_holds_and_the_effects_adapt():
    model = absorbing_model(features=["a", "b"], bounds={"b": (0, None)}).fit(FRAME, "y")
    assert_allclose(
        model.predict(FRAME), absorbing_model(features=["a"]).fit(FRAME, "y").predict(FRAME)
    )


def test_a_store_reads_only_the_new_file(tmp_path):
    effects, folder = ["worker", "firm:year"], write_files(FRAME[:400], tmp_path / "rows")
    absorbing_model(effects).fit(folder, "y", "w", store=tmp_path / "store")
    FRAME[400:].to_parquet(folder / "new.parquet", index=False)
    model = absorbing_model(effects).fit(folder, "y", "w", store=tmp_path / "store")
    expected = absorbing_model(effects).fit(FRAME, "y", "w")
    assert (model.report_.files_read, model.report_.files_reused) == (1, 3)
    assert model.report_.n_removed == expected.report_.n_removed
    assert_allclose(model.coef_table(), expected.coef_table(), 1e-8)


def test_levels_match_where_some_files_spell_them_as_text():
    """As text, 10 comes before 9, so the levels change their order when files are added up."""
    frame = FRAME.assign(year=FRAME["year"] - 1993)
    columns = [Coded(*np.unique(frame[name], return_inverse=True)) for name in ("year", "state")]
    spelt = Coded(*np.unique(frame["year"].astype(str).to_numpy(object), return_inverse=True))
    (left, ours), (right, theirs) = map(JointLevels.of, (columns, [spelt, columns[1]]))
    merger = left.merged(right)
    assert len(merger.levels) == len(left)
    assert (merger.left[ours] == merger.right[theirs]).all()
    assert (left.places_in(merger.levels) == merger.left).all()


def test_levels_match_across_files_of_different_types(tmp_path):
    frame, effects = FRAME.assign(year=FRAME["year"] - 1993), ["worker", "state:year"]
    frame[:300].to_parquet(tmp_path / "whole.parquet")
    frame[300:].astype({"worker": float, "year": float}).to_parquet(tmp_path / "float.parquet")
    found, expected = (
        absorbing_model(effects).fit(X, "y", cluster="state") for X in (tmp_path, frame)
    )
    assert_allclose(found.coef_table(), expected.coef_table(), 1e-8)


def test_the_summary_does_not_grow_with_rows_on_the_same_pairs(monkeypatch):
    monkeypatch.setattr(joint_levels, "MAX_BYTES", 30_000)
    many = pd.concat([FRAME] * 10, ignore_index=True)
    model = absorbing_model(["worker", "firm", "year"]).fit(dd.from_pandas(many, 10), "y")
    assert model.report_.n_rows == len(many)
    with pytest.raises(glr.DataError, match="coarser"):
        absorbing_model().fit(many.assign(worker=many.index // 2), "y")


def test_what_cannot_be_fitted_is_refused():
    with pytest.raises(glr.DataError, match="singleton"):
        absorbing_model().fit(FRAME.assign(worker=FRAME.index), "y")
    options = {"features": FEATURES, "absorb": ["worker"]}
    for estimator in (
        absorbing_model(cov_type="HC3"),
        absorbing_model(solver="gradient"),
        glr.PerGroup(absorbing_model(), "state"),
        glr.ElasticNetCV(**options),
    ):
        with pytest.raises(ValueError, match="cannot combine absorbed effects"):
            estimator.fit(FRAME, "y")
    with pytest.raises(ValueError, match="absorbed effects"):
        absorbing_model().partial_fit(FRAME, "y")
    with pytest.raises(ValueError, match="absorbed"):
        absorbing_model().fit(FRAME, "y").predict_interval(FRAME)
