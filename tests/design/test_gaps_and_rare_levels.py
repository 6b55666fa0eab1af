"""`missing="impute"`, `min_count` and `reference="largest"` against doing the same in pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glr_dask as glr
from tests.helpers import sample_frame, write_files

FEATURES = ["a", "b", "n", "c", "k"]


@pytest.fixture(scope="module")
def frame():
    frame, rng = sample_frame(600), np.random.default_rng(4)
    frame = frame.assign(
        n=pd.array(rng.integers(9, size=600), "Int32"),
        k=pd.array(rng.zipf(1.5, 600) % 40 + 1, "Int64"),
        w=rng.uniform(0.1, 3, 600),
    )
    holed = {name: frame[name].mask(rng.random(600) < 0.1) for name in ["a", "n", "c", "k", "y"]}
    return frame.assign(**holed).sort_values(["k", "a"], ignore_index=True)


@pytest.fixture(scope="module")
def files(frame, tmp_path_factory):
    return write_files(frame, tmp_path_factory.mktemp("gaps"), 6)


def by_pandas(rows, used, min_count=1):
    """Some rows, filled and pooled by what the rows `used` show."""
    done = rows.copy()
    for name in ["a", "b", "n"]:
        seen = used.dropna(subset=name)
        done[f"no_{name}"] = rows[name].isna() * 1.0
        done[name] = rows[name].astype(float).fillna(np.average(seen[name], weights=seen.w))
    for name in ["c", "k"]:
        levels, known = (each[name].astype("string").fillna("(missing)") for each in (rows, used))
        is_common = levels.map(known.value_counts()).fillna(0) >= min_count
        done[name] = levels.where(is_common, "(other)").astype(object)
    return done


@pytest.mark.parametrize("refine", ["auto", True], ids=["from the sums", "in a pass of its own"])
@pytest.mark.parametrize("min_count", [None, 8, 70])
def test_imputing_and_pooling_equal_pandas(frame, files, tmp_path, min_count, refine):
    used = frame.dropna(subset="y")
    done = by_pandas(used, used, min_count or 1)
    expected = smf.wls("y ~ a + b + n + c + k + no_a + no_n", done, weights=done.w).fit()
    new = used.assign(b=used.b.mask(used.index % 3 == 0))
    if min_count:
        new["k"] = new.k.mask(new.index % 5 == 0, 999)
    model = glr.LinearRegression(
        features=FEATURES, categorical=["k"], missing="impute", min_count=min_count, refine=refine
    )
    for data, store in [(frame, None), (files, tmp_path / "store"), (files, tmp_path / "store")]:
        model.fit(data, "y", "w", store=store).save(tmp_path / "model.json")
        table = model.coef_table()
        assert len(table) == len(expected.params)
        assert model.report_.n_dropped == frame.y.isna().sum()
        assert_allclose(table["coef"][["a", "missing(n)"]], expected.params[["a", "no_n"]])
        for each in (model, glr.load(tmp_path / "model.json")):
            assert_allclose(
                each.predict(new), expected.predict(by_pandas(new, used, min_count or 1))
            )


def test_least_squares_needs_one_pass_and_a_store_only_the_new_files(frame, tmp_path):
    settings = {"features": FEATURES, "categorical": ["k"], "missing": "impute", "min_count": 8}
    model, rows = glr.LinearRegression(**settings), frame.assign(a=frame.a + 1e9)
    rows.loc[:99, "b"] = np.nan
    for night, end in enumerate([300, 450, 600]):
        new = rows[:end][-150 if night else 0 :]
        write_files(new, tmp_path / "data" / str(night), 1 if night else 3)
        report = model.fit(tmp_path / "data", "y", "w", store=tmp_path / "store").report_
        assert (report.files_read, report.n_passes) == ((1, 0) if night else (3, 1))
        fresh = glr.LinearRegression(**settings, refine=True).fit(rows[:end], "y", "w")
        assert model.terms_ == fresh.terms_
        assert_allclose(model.predict(rows), fresh.predict(rows), atol=1e-6)


def test_levels_too_many_for_the_sums_are_counted_first():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"c": rng.zipf(1.2, 20_000).astype(str), "y": rng.normal(size=20_000)})
    model = glr.LinearRegression(formula="y ~ C(c)", min_count=30).fit(rows)
    pooled = rows.c.where(rows.groupby("c").y.transform("size") >= 30)
    assert_allclose(model.predict(rows), rows.groupby(pooled, dropna=False).y.transform("mean"))


def test_numbers_keep_their_order_and_stand_ins_come_last(frame):
    model = glr.LinearRegression(formula="y ~ C(k)", missing="impute", min_count=5).fit(frame)
    *numbers, missing, other = (name[2:-1] for name in model.terms_)
    assert (missing, other) == ("(missing)", "(other)")
    assert numbers == sorted(numbers, key=int) and int(numbers[-1]) > 9


def test_expressions_see_the_filled_column(frame):
    formula = "y ~ I(a**2) + exp(a) + cut(n, [3]) + C(k % 2) + I(c == 'west')"
    model = glr.LinearRegression(formula=formula, missing="impute").fit(frame)
    used = frame.dropna(subset="y")
    done = used.assign(
        a=used.a.fillna(used.a.mean()),
        no_a=used.a.isna(),
        n=(used.n > 3).astype(float).fillna(2),
        k=(used.k % 2).astype(float).fillna(2),
        c=used.c.fillna("") == "west",
    )
    expected = smf.ols("y ~ I(a**2) + np.exp(a) + no_a + C(n) + C(k) + c", done).fit()
    assert_allclose(model.predict(used), expected.fittedvalues)
    assert model.terms_[-2:] == ["missing(a)", "missing(n)"]


def test_imputing_works_with_effects_and_instruments(frame):
    rows = frame.dropna(subset="y").assign(z=lambda rows: rows.b + np.sin(rows.index) / 4)
    done = by_pandas(rows, rows)
    found = glr.LinearRegression(formula="y ~ a | c | b ~ poly(z, 2)", missing="impute")
    expected = glr.LinearRegression(formula="y ~ a + no_a | c | b ~ z + I(z**2)")
    found.fit(rows, sample_weight="w")
    expected.fit(done, sample_weight="w")
    assert found.terms_ == ["a", "b", "missing(a)"]
    assert_allclose(found.predict(rows.drop(columns="z")), expected.predict(done))


def test_a_gap_in_a_category_that_had_none_follows_unseen(frame):
    model = glr.LinearRegression(features=["c"], missing="impute").fit(
        frame.dropna(subset="c"), "y"
    )
    with pytest.raises(glr.DataError, match=r"unseen level '\(missing\)'"):
        model.predict(frame)
    assert (np.isnan(model.set_params(unseen="nan").predict(frame)) == frame.c.isna()).all()


def test_arrays_are_imputed_by_position(frame):
    rows = frame[["a", "b"]]
    named, plain = (
        glr.LogisticRegression(missing="impute").fit(X, frame.label) for X in (rows, rows.values)
    )
    assert plain.terms_ == ["x0", "x1", "missing(x0)"]
    assert_allclose(named.predict_proba(rows.values), plain.predict_proba(rows.values))


def test_a_column_of_gaps_is_refused(frame):
    with pytest.raises(glr.DataError, match="'a' has only missing values"):
        glr.LinearRegression(features=["a"], missing="impute").fit(frame.assign(a=np.nan), "y")


def test_what_lies_under_a_null_is_never_read():
    x, y = np.r_[np.inf, 1e308, 1:9.0], np.r_[0, 0, 3:19.0:2]
    table = pa.table({"x": pa.array(x, mask=np.arange(10) < 2), "y": y})[1:]
    model = glr.LinearRegression(missing="drop").fit(table, "y")
    assert_allclose(model.coef_, [2])
    assert model.report_.missing_by_column == {"x": 1}


@pytest.mark.parametrize(
    "estimator",
    [glr.LinearRegression(), glr.GLM("poisson"), glr.PerGroup(glr.LinearRegression(), "label")],
)
def test_the_largest_level_by_weight_is_the_reference(estimator):
    rows = sample_frame(300)
    rows["w"] = np.where(rows.c == "west", 3.0, 1.0)
    inner = getattr(estimator, "estimator", estimator)
    inner.set_params(formula="count ~ a * c", reference={"c": "west"})
    expected = estimator.fit(rows, sample_weight="w").model_
    inner.set_params(reference="largest")
    found = estimator.fit(rows, sample_weight="w").model_
    assert (found.terms, found.report.n_passes) == (expected.terms, expected.report.n_passes)
    assert_allclose(found.coefficients, expected.coefficients)
