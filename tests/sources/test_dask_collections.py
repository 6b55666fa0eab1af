"""Dask collections whose partitions, order or types are not what they seem."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.sources.opening import open_source
from tests.clusters import threaded_client
from tests.helpers import coefficients, sample_frame
from tests.input_helpers import FRAME, assert_like, unknown

WIDE = sample_frame(400).assign(u=1.0, v=2.0, w=3.0, key=np.arange(400) % 7)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Dask merges the partitions of a reading that uses few of these columns."""
    folder = tmp_path_factory.mktemp("wide")
    dd.from_pandas(WIDE, 20).to_parquet(folder, write_index=False)
    return folder


PREDICTIONS = {
    "predict": lambda line, _, frame: line.predict(frame),
    "selected": lambda line, _, frame: line.predict(frame[["a"]]),
    "offset": lambda line, _, frame: line.predict(frame, offset=frame["b"]),
    "interval": lambda line, _, frame: line.predict_interval(frame)["low"],
    "probability": lambda _, logit, frame: logit.predict_proba(frame),
    "decision": lambda _, logit, frame: logit.decision_function(frame),
}


@pytest.mark.parametrize("kind", PREDICTIONS)
def test_predictions_line_up_with_their_frame(kind, wide):
    line = glr.LinearRegression(features=["a"]).fit(WIDE, "y")
    logit = glr.LogisticRegression(features=["a"]).fit(WIDE, "label")
    frame = dd.read_parquet(wide)
    expected, lazy = (PREDICTIONS[kind](line, logit, data) for data in (WIDE, frame))
    if lazy.ndim == 2:
        expected, lazy = expected[:, 1], lazy[lazy.columns[1]]
    assert_allclose((frame["y"] - lazy).compute(), WIDE["y"] - expected)
    frame["p"] = lazy
    assert frame["p"].count().compute() == len(WIDE)
    assert_allclose(frame[["w", "p"]].compute()["p"], expected)


def test_predictions_read_only_the_columns_they_use(wide):
    lazy = glr.LinearRegression(features=["a"]).fit(WIDE, "y").predict(dd.read_parquet(wide))
    assert list(lazy.optimize(fuse=False).expr.walk())[-1].columns == ["a"]


@pytest.mark.parametrize(
    "values", [[3, 10, 200], [0.5, 1.5, 7.0], [False, True], pd.date_range("2020", periods=3)]
)
def test_unknown_categories_have_the_type_of_their_values(values):
    frame = FRAME.assign(c=np.resize(values, len(FRAME)))
    lazy = dd.from_pandas(frame, 4).loc[lambda f: f.index >= 60].astype({"c": "category"})
    eager = glr.LinearRegression().fit(frame[60:].astype({"c": "category"}), "y")
    model = glr.LinearRegression().fit(lazy, "y")
    assert model.terms_ == eager.terms_
    assert_allclose(coefficients(model), coefficients(eager))
    assert_allclose(model.predict(lazy).compute(), eager.predict(frame[60:]))


def test_unknown_categories_as_labels():
    lazy = dd.from_pandas(WIDE, 3).astype({"key": "category"})
    assert glr.LogisticRegression().fit(lazy[["a"]], lazy["key"]).classes_.tolist() == [*range(7)]


def test_an_index_can_be_named_but_is_no_feature():
    indexed = FRAME.set_index("b").sort_index()
    for data in (indexed, dd.from_pandas(indexed, 3)):
        assert glr.LinearRegression().fit(data, "y").terms_ == ["a", "c[south]", "c[west]"]
        assert_like(data, FRAME.sort_values("b"), features=["a", "b", "c"])


def test_lazy_predictions_for_misaligned_blocks_of_unknown_size():
    X, offset = FRAME[["a"]].to_numpy(), FRAME["b"].to_numpy()
    model = glr.LinearRegression().fit(X, FRAME["y"], offset=offset)
    lazy_offset = unknown(da.from_array(offset, ((40, 200),)))
    predicted = model.predict(unknown(da.from_array(X, 120)), offset=lazy_offset)
    assert_allclose(predicted.compute(), model.predict(X, offset=offset))


def test_rechunked_and_reordered_arrays_are_not_taken_for_shuffles():
    X, y = FRAME[["a", "b"]].to_numpy(), FRAME["y"].to_numpy()
    with threaded_client():
        rechunked = da.from_array(X, (240, 1)).rechunk((60, 2), method="p2p")
        assert_like(rechunked, FRAME[["a", "b", "y"]], target=y)
    order = np.random.default_rng(0).permutation(240)
    assert_like(da.from_array(X, 50)[order], FRAME[["a", "b", "y"]].iloc[order], target=y[order])


def test_arrays_from_separate_runs_of_a_shuffle_are_refused():
    frame = sample_frame().assign(y=lambda f: 2 * f.a)
    shuffled, model = dd.from_pandas(frame, npartitions=4).shuffle("c"), glr.LinearRegression()
    for x, y in [(shuffled[["a"]].values, shuffled.y.values), (shuffled[["a"]], frame.y)]:
        with pytest.raises(glr.DataError, match="shuffle"):
            model.fit(x, y)
    assert_allclose(model.fit(shuffled[["a"]], shuffled.y).coef_, [2])
    kept = shuffled.persist()
    assert_allclose(model.fit(kept[["a"]].values, kept.y.values).coef_, [2])


@pytest.mark.parametrize("method", ["tasks", "p2p"])
def test_a_sort_is_taken_only_if_both_sides_get_one_order(method, wide):
    """Ties are ordered by partition, and Dask merges those of a narrow reading."""
    columns, model = ["a", "b", "u", "v", "w", "key", "label"], glr.LinearRegression()
    with threaded_client(), dask.config.set({"dataframe.shuffle.method": method}):
        frame = dd.from_pandas(WIDE, 4).sort_values("key")
        assert_allclose(model.fit(frame[["a", "b"]].values, frame["a"].values).coef_[0], 1)
        frame = dd.read_parquet(wide).sort_values("key")
        with pytest.raises(glr.DataError, match="shuffle"):
            model.fit(frame[columns].values, frame["a"].values)


READERS = {
    "csv": (lambda f, url: f.to_csv(f"{url}/*.csv"), lambda url: dd.read_csv(f"{url}/*.csv")),
    "json": (dd.to_json, lambda url: dd.read_json(f"{url}/*")),
    "orc": (dd.to_orc, dd.read_orc),
    "parquet": (dd.to_parquet, dd.read_parquet),
}


@pytest.mark.parametrize("scheme", ["", "memory://"])
@pytest.mark.parametrize("kind", READERS)
def test_scores_are_not_written_inside_a_frames_input(kind, scheme, tmp_path):
    write, read = READERS[kind]
    url, model = f"{scheme}{tmp_path}/data", glr.LinearRegression(features=["a"]).fit(FRAME, "y")
    write(dd.from_pandas(FRAME[["a", "b"]], 2), url)
    frame = read(url)
    for destination in (url, f"{url}/scored"):
        with pytest.raises(FileExistsError, match="overlaps the input"):
            model.predict_parquet(frame[frame["a"] > 0], destination)
    model.predict_parquet(frame, f"{url}-scored")
    assert_allclose(pd.read_parquet(f"{url}-scored")["prediction"], model.predict(FRAME))


def test_a_few_files_among_others_do_not_claim_their_folder(tmp_path):
    for name in ("jan.csv", "feb.csv", "notes.txt"):
        FRAME.to_csv(tmp_path / name)
    locations = open_source(dd.read_csv(tmp_path / "*.csv"), {}).locations()
    assert locations == [str(tmp_path / "feb.csv"), str(tmp_path / "jan.csv")]


@pytest.mark.parametrize("targets", ["y", ["y", "key"]])
def test_masked_values_are_missing_however_the_arrays_are_chunked(targets):
    X, y = WIDE[["a", "b"]].to_numpy(), WIDE[targets].to_numpy()
    X, y = (np.ma.masked_greater(values, np.quantile(values, 0.9)) for values in (X, y))
    model = glr.LinearRegression(missing="drop")
    expected = model.fit(X.filled(np.nan), y.filled(np.nan)).coef_
    assert_allclose(model.fit(X, y).coef_, expected)
    assert_allclose(model.fit(da.from_array(X, (70, 1)), da.from_array(y, 90)).coef_, expected)


def test_a_series_with_other_partitions_keeps_its_type():
    ids = (WIDE.key + 2**60).astype("Int64").where(WIDE.key > 0)
    model = glr.LinearRegression(features=["a"], missing="drop")
    expected = model.fit(WIDE[WIDE.key > 0], "y", cluster="key").coef_table()
    model.fit(dd.from_pandas(WIDE, 3), "y", cluster=dd.from_pandas(ids, 4))
    assert_allclose(model.coef_table(), expected)
