"""The model file's schema: what other programs and other releases can rely on."""

import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import glr_dask as glr
from glr_dask.storage import documents
from glr_dask.storage.codec import Codec
from glr_dask.storage.packing import Packing
from glr_dask.stored import stored
from tests.samples.make import MORE, ROWS, SPARSE, models

pytestmark = pytest.mark.filterwarnings("ignore::glr_dask.errors.CollinearityWarning")


def through_json(value, codec=Codec()):  # noqa: B008
    return codec.decode(
        json.loads(json.dumps(codec.encode(value), allow_nan=False, sort_keys=True))
    )


def test_another_program_scores_from_the_file_alone(tmp_path):
    frame = MORE.assign(
        **{"odd name": MORE.w}, rare=MORE.c.where(MORE.k > 0, MORE.gappy.astype(str))
    )
    frame.loc[::9, "rare"] = None
    learnt = (
        "y ~ bs(a, df=5):c + ns(w, df=3) + poly(b, 2) + cut(share, [0.3, 0.5]) + qcut(count, 2)"
    )
    nested = "y ~ scale(gappy) + I(center(a)**2) + C(k // 2) + I(c == 'west') + rare"
    sparse = pd.DataFrame(SPARSE.toarray()).add_prefix("x")
    formula = "y ~ c:C(k) + a:w:c + log(`odd name`) + I(a > 2) + I(a**3)"
    wide = pd.DataFrame({"k": np.arange(24_000) % 12_000, "y": np.arange(24_000) % 7})
    more = {
        "crossed": (glr.Ridge(formula=formula), {"X": frame}),
        "packed": (glr.Ridge(categorical=["k"]), {"X": wide, "y": "y"}),
        "bases": (glr.Ridge(formula=learnt), {"X": frame[(frame.a > 1) & (frame.w < 4)]}),
        "nested": (glr.Ridge(formula=nested, missing="impute", min_count=5), {"X": frame}),
        "cloglog": (glr.GLM("binomial", "cloglog", features=["a"]), {"y": "label"}),
    }
    expected, paths = [], []
    for name, (estimator, arguments) in (models() | more).items():
        if name == "clustered":  # It has no prediction for some rows.
            continue
        model = estimator.fit(**{"X": MORE} | arguments).save(tmp_path / name)
        X = SPARSE if name == "sparse" else frame
        found = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
        binary = len(getattr(model, "classes_", ())) == 2
        expected.append(found[:, 1:] if binary else found.reshape(len(frame), -1))
        paths.append(tmp_path / name)
    rows = frame.assign(day=frame.day.dt.strftime("%Y-%m-%d")).join(sparse)
    rows = rows.astype(object).where(rows.notna(), None)
    (tmp_path / "rows").write_text(json.dumps(rows.to_dict("records")))
    scorer = Path(__file__).with_name("outside_scorer.py")
    command = [sys.executable, "-I", "-S", scorer, tmp_path / "rows", *paths]  # No packages at all.
    scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for found, wanted, path in zip(scores, expected, paths, strict=True):
        assert_allclose(found, wanted, rtol=1e-10, err_msg=path.name)


def edited(path, edit):
    """The file as a later release might have written it."""
    document = json.loads(path.read_text())
    edit(document["content"])
    document["checksum"] = documents._checksum(document["content"])
    path.write_text(json.dumps(document | {"signed_by": "somebody"}))
    return path


def test_keys_that_a_later_release_adds_are_ignored(tmp_path):
    def add_everywhere(item):
        for each in item.values() if isinstance(item, dict) else item:
            if isinstance(each, dict | list):
                add_everywhere(each)
        if isinstance(item, dict) and item.keys() & {"$", "name", "coefficients", "targets"}:
            item["later"] = {"$": "unheard_of"}

    def add(content):
        add_everywhere(content)
        content["parameters"]["later"] = 1

    model = glr.GLM("poisson", formula="y ~ log(a) + c").fit(ROWS).save(tmp_path / "model")
    loaded = glr.load(edited(tmp_path / "model", add))
    assert_array_equal(loaded.predict_interval(ROWS), model.predict_interval(ROWS))


@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content.update(estimator="Later"),
        lambda content: content["family"].update(name="Later"),
        lambda content: content["transforms"].update(a={"$": "Later"}),
    ],
)
def test_a_kind_that_a_later_release_adds_asks_for_an_upgrade(tmp_path, edit):
    glr.Ridge().fit(ROWS, "y").save(tmp_path / "model")
    with pytest.raises(glr.DataError, match="'Later'.*Upgrade"):
        glr.load(edited(tmp_path / "model", edit))


@pytest.mark.parametrize("value", [object(), Path("a"), 1j, np.array([1j]), {"a": [len]}])
def test_an_unknown_value_is_refused_when_saving(tmp_path, value):
    model = glr.Ridge().fit(ROWS, "y").set_params(reference=value)
    with pytest.raises(ValueError, match="cannot be saved"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_covariance_takes_under_four_bytes_a_cell(tmp_path):
    X = np.random.default_rng(0).normal(size=(900, 401))
    model = glr.LinearRegression(cov_type="HC1").fit(X[:, 1:], X[:, 0]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size * 3 / 4 < 4 * 401**2 + 150_000  # Before Base64.
    assert_array_equal(glr.load(tmp_path / "model").covariance_, model.covariance_)


def test_the_work_of_saving_and_loading_does_not_grow_with_the_levels(tmp_path):
    def calls(n):
        rows = pd.DataFrame(
            {"id": [f"u{i}" for i in range(n)], "k": range(n), "y": np.arange(n) % 3}
        )
        model = glr.Ridge(features=["id", "k"], categorical=["k"], tol=0.1).fit(rows, "y")
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            loaded = glr.load(tmp_path / "model") if model.save(tmp_path / "model") else None
        finally:
            sys.setprofile(None)
        assert_array_equal(loaded.predict(rows), model.predict(rows))
        return len(events)

    assert calls(11_000) + 1_000 > calls(22_000)


@pytest.mark.parametrize(
    "value",
    [
        date(2026, 1, 2),
        time(3, 4),
        datetime(2026, 7, 1, 3, tzinfo=ZoneInfo("Europe/Paris")),
        pd.Timestamp("2026-01-01 00:00:00.000000001"),
        pd.Timestamp("2026-01-01", tz="UTC"),
        np.datetime64("2026-01-02"),
        timedelta(days=-14, microseconds=1),
        pd.Timedelta(1),
        np.timedelta64(36, "h"),
        pd.Period("2026Q2"),
        Decimal("1.10"),
        UUID(int=7),
        b"\xff",
        2**64 - 1,
        -np.inf,
        True,
    ],
)
def test_values_keep_their_type(value):
    found = through_json({value: [(value, "$")], "array": np.array([value, None], object)})
    for back in (next(iter(found)), found[value][0][0], found["array"][0]):
        assert (back, type(back), getattr(back, "tzinfo", 0) is None) == (
            value,
            type(value),
            getattr(value, "tzinfo", 0) is None,
        )


TYPES = ["f8", "f4", "i8", "u8", "i1", "?", "M8[ns]", "M8[D]", "m8[s]", "U3"]


@given(
    arrays.arrays(st.sampled_from(TYPES), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)),
    st.sampled_from([0, 100]),
)
def test_arrays_come_back_the_same(array, readable):
    found = through_json(array, Codec(Packing(readable)))
    assert (found.shape, found.dtype.kind) == (array.shape, array.dtype.kind)
    assert_array_equal(found, array, strict=array.dtype.kind != "U")


def test_a_class_declares_its_own_form_and_may_grow():
    @stored("test_band", low="from")
    @dataclass(frozen=True)
    class Band:
        low: float
        names: tuple[str, ...] = ()

    assert through_json(Band(1.0, ("a",))) == Band(1.0, ("a",))
    assert Codec(brief=True).encode(Band(1.0)) == {"$": "test_band", "from": 1.0}
    assert Codec().decode({"$": "test_band", "from": 1.0, "to": 2.0}) == Band(1.0)


@pytest.mark.parametrize("kind", ["model", "statistics"])
def test_save_replaces_only_an_empty_file_or_one_of_its_own_kind(tmp_path, kind):
    ours = {"model": glr.Ridge().fit(ROWS, "y"), "statistics": glr.statistics(ROWS, "y")}
    mine, (other,), path = ours.pop(kind), ours.values(), tmp_path / "file"
    released = "model-v1-linear.json" if kind == "model" else "statistics-v1.npz"
    released = (Path(__file__).parents[1] / "samples" / released).read_bytes()
    for replaceable in (b"", released, released[:-30]):
        path.write_bytes(replaceable)
        mine.save(path)
        mine.save(path)
    if kind == "model":
        path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
        assert glr.load(path).save(path)
    for write in (
        other.save,
        ROWS.to_parquet,
        ROWS.to_json,
        lambda path: np.savez_compressed(path.open("wb"), header=np.ones(3)),
    ):
        path.unlink()
        write(path)
        before = path.read_bytes()
        with pytest.raises(FileExistsError):
            mine.save(path)
        assert path.read_bytes() == before
