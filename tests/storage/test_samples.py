"""Files that earlier releases wrote open whole, and their stores are reused."""

import json
import shutil
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import glr_dask as glr
from glr_dask.storage.store import Store
from tests.samples import make
from tests.samples.make import HERE, MORE

FOLDERS = sorted(folder.name for folder in HERE.glob("v[0-9]*"))


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (version, path.stem)
        for version in FOLDERS
        for path in sorted((HERE / version).glob("*.json"))
    ],
)
def test_a_model_says_all_that_it_said_when_it_was_saved(tmp_path, version, name):
    expected = json.loads((HERE / version / "expected.txt").read_text())[name]
    original = glr.load(HERE / version / f"{name}.json")
    for model in (original, original.save(tmp_path / "again") and glr.load(tmp_path / "again")):
        found = make.observed(model, make.SPARSE if name == "sparse" else MORE)
        for figure, values in expected["numbers"].items():
            assert_allclose(found["numbers"][figure], values, 1e-9, 1e-14, err_msg=figure)
        assert {key: found["texts"][key] for key in expected["texts"]} == expected["texts"]
        assert type(model).__name__ in str(model.summary())


@pytest.mark.parametrize("version", FOLDERS)
def test_statistics_fit_and_add_to_new_ones(version):
    for name, (estimator, fresh) in make.statistics().items():
        old = glr.Statistics.load(HERE / version / f"{name}.npz")
        assert (old.n_rows, old.terms) == (fresh.n_rows, fresh.terms)
        assert_allclose(
            np.c_[old.sum_xx, old.sum_xy], np.c_[fresh.sum_xx, fresh.sum_xy], 1e-9, 1e-6
        )
        expected = estimator.fit(fresh + fresh).predict(MORE)
        assert_allclose(estimator.fit(old + fresh).predict(MORE), expected)


@pytest.mark.parametrize("version", FOLDERS)
@pytest.mark.parametrize("name", make.stored_fits())
def test_a_store_is_reused(tmp_path, monkeypatch, version, name):
    estimator, arguments, filters = make.stored_fits()[name]
    make.put_data()
    data, store = glr.scan_parquet(make.DATA, filters), tmp_path / "store"
    shutil.copytree(HERE / version / "store", store)
    fresh, written, write = clone(estimator).fit(data, **arguments), [], Store.write

    def watched(self, name, **content):
        written.extend([name] * ("summary" in content))
        write(self, name, **content)

    monkeypatch.setattr(Store, "write", watched)
    stored = estimator.fit(data, **arguments, store=store)
    assert_allclose(stored.model_.coefficients, fresh.model_.coefficients, 1e-5, 1e-7)
    assert_allclose(getattr(stored, "cv_deviance_", 0), getattr(fresh, "cv_deviance_", 0))
    assert not written or (version, name) == ("v1", "poisson_groups")  # It sums other things now.
    assert stored.n_iter_ <= 2  # It starts from the stored coefficients.


def test_the_first_versions_entries_go_when_their_files_change(tmp_path):
    make.put_data()
    store = shutil.copytree(HERE / "v1" / "store", tmp_path / "store")
    before = len(list(store.glob("*_v1/*-*-*.glr")))
    MORE[:20].to_parquet(f"{make.DATA}/part=0/rows.parquet")
    model = glr.LinearRegression(**make.AC).fit(make.DATA, "y", "w", store=store)
    assert (model.report_.n_rows, model.report_.files_reused) == (56, 1)
    assert len(list(store.glob("*_v1/*-*-*.glr"))) == before / 2


def test_uuids_that_the_first_version_spelt_as_bytes_are_the_same_levels():
    """Release 0.1.0 wrote both files from these rows."""
    shops = pa.array([UUID(int=i).bytes for i in (1, 2, 3, 1, 2, 3)], pa.uuid())
    rows = pa.table({"shop": shops, "y": [1.0, 2, 4, 3, 6, 10]})
    means = np.array([2, 4, 7, 2, 4, 7])
    assert_allclose(glr.load(HERE / "uuid-model-v1.json").predict(rows), means)
    old = glr.Statistics.load(HERE / "uuid-statistics-v1.npz")
    new = glr.statistics(pa.table({"shop": shops, "y": np.zeros(6)}), "y")
    for both in (old + new, new + old):
        assert both.terms == new.terms
        assert_allclose(glr.LinearRegression().fit(both).predict(rows), means / 2)
