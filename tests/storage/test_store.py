"""The store's one rule: the result equals a fresh fit on the files that are there now."""

import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.sources.files.file import File
from glr_dask.storage.store import MAX_SUMMARIES
from tests.helpers import coefficients, sample_frame, write_files

FEATURES = ["a", "b", "c"]


def write_day(folder, day, seed=None, n=60):
    path = folder / f"date=2026-01-{day:02}" / "part.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = sample_frame(n, day if seed is None else seed)
    frame.to_parquet(path, compression=None)
    return path


@pytest.fixture
def days(tmp_path):
    for day in range(1, 6):
        write_day(tmp_path / "data", day)
    return tmp_path / "data"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def entries(store):
    return sorted(Path(store).rglob("*.glr"))


def linear():
    return glr.LinearRegression(features=FEATURES)


def check(make, data, store, y="y", tolerance=1e-10, **roles):
    """Fit with and without the store. Returns the numbers of files read and reused."""
    stored, fresh = make().fit(data, y, store=store, **roles), make().fit(data, y, **roles)
    assert stored.terms_ == fresh.terms_
    assert stored.report_.n_rows == fresh.report_.n_rows
    assert stored.report_.missing_by_column == fresh.report_.missing_by_column
    for part in (lambda model: model.coefficients, lambda model: model.std_errors()):
        assert_allclose(part(stored.model_), part(fresh.model_), tolerance, tolerance)
    return stored.report_.files_read, stored.report_.files_reused


class NightlyJob(RuleBasedStateMachine):
    days, seeds = st.integers(1, 5), st.integers(0, 1000)

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.files = {day: write_day(self.root / "data", day) for day in (2, 6)}
        self.filters, self.settings, self.weight = None, {"features": FEATURES}, None

    def teardown(self):
        shutil.rmtree(self.root)

    @rule(day=days, seed=seeds, n=st.sampled_from([0, 1, 60]))
    def write(self, day, seed, n):
        self.files[day] = write_day(self.root / "data", day, seed, n)

    @rule(day=days, seed=seeds)
    def rewrite_keeping_the_time(self, day, seed):
        day = day if day in self.files else 6
        before = self.files[day].stat()
        write_day(self.root / "data", day, seed)
        os.utime(self.files[day], ns=(before.st_atime_ns, before.st_mtime_ns))

    @rule(day=days)
    def delete(self, day):
        if day in self.files:
            self.files.pop(day).unlink()

    @rule(day=days, least=st.sampled_from([-1.0, -0.5]), form=st.integers(0, 4))
    def move_filter(self, day, least, form):
        window, rows = ("date", ">=", f"2026-01-{day:02}"), ("a", ">", least)
        self.filters = [None, [window], [rows], [window, rows], [[window], [rows]]][form]

    @rule(
        features=st.lists(st.sampled_from([*FEATURES, "label"]), min_size=1, unique=True),
        degree=st.integers(1, 2),
        intercept=st.booleans(),
        weight=st.sampled_from([None, "count"]),
    )
    def change_model(self, features, degree, intercept, weight):
        self.settings = {"features": features, "degree": degree, "fit_intercept": intercept}
        self.settings["categorical"], self.weight = ["label"], weight

    @invariant()
    def equals_a_fresh_fit(self):
        scan = glr.scan_parquet(self.root / "data", self.filters)
        store = self.root / "store"
        check(lambda: glr.Ridge(0.1, **self.settings), scan, store, sample_weight=self.weight)


TestNightlyJob = NightlyJob.TestCase
TestNightlyJob.settings = settings(max_examples=10, stateful_step_count=12)


def test_only_new_and_changed_files_are_read(days, store):
    assert check(linear, days, store) == (5, 0)
    assert check(linear, days, store) == (0, 5)
    assert check(lambda: glr.Lasso(0.02, features=FEATURES), days, store) == (0, 5)
    write_day(days, 6)
    assert check(linear, days, store) == (1, 5)
    write_day(days, 2, seed=99)
    assert check(linear, days, store) == (1, 5)
    assert check(linear, glr.scan_parquet(days, [("date", ">", "2026-01-02")]), store) == (0, 4)
    assert len(entries(store)) == 6
    shutil.rmtree(days / "date=2026-01-01")
    assert check(linear, days, store) == (0, 5)
    assert len(entries(store)) == 5


@pytest.mark.parametrize("linked", [False, True])
def test_a_rewrite_that_keeps_size_and_time_is_seen(tmp_path, store, linked):
    frame, path = sample_frame(20_000), tmp_path / "data.parquet"
    frame.to_parquet(path, compression=None, use_dictionary=False)
    if linked:
        os.link(path, tmp_path / "link")
    check(linear, path, store)
    before = path.stat()
    frame.loc[:49, "a"] = frame.a[:50].to_numpy()[::-1]  # The end of the file stays the same.
    frame.to_parquet(path, compression=None, use_dictionary=False)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert check(linear, path, store) == (1, 0)


def test_models_that_share_a_store_do_not_mix(days, store):
    for formula in ["y ~ a", "y ~ I(a + 1)", "y ~ I(a + 2)", "y ~ a * c", "y ~ a + c", "b ~ a"]:
        check(lambda f=formula: glr.LinearRegression(formula=f), days, store, None)
    for roles in [{"offset": "label"}, {"sample_weight": "label"}, {"cluster": "date"}]:
        check(linear, days, store, **roles)
    check(linear, days, store, ["y", "count"])
    for by in ["c", ["label", "c"], "date"]:
        for expected in [(5, 0), (0, 5)]:
            model = glr.PerGroup(glr.LinearRegression(features=["a"]), by)
            assert check(lambda m=model: glr.PerGroup(m.estimator, m.by), days, store) == expected
    for seed, expected in [(0, (5, 0)), (0, (0, 5)), (1, (5, 0))]:
        found = check(lambda s=seed: glr.LassoCV(features=FEATURES, random_state=s), days, store)
        assert found == expected


def test_long_filters_that_differ_in_the_middle_do_not_mix(days, store):
    values = np.arange(10.0, 3000.0)
    for middle in (0, 1):
        values[1500] = middle
        check(linear, glr.scan_parquet(days, [("count", "in", values)]), store)


def test_a_stricter_fit_is_not_answered_by_a_lenient_one(days, store):
    frame = sample_frame(60)
    frame.loc[3, "a"] = np.nan
    frame.to_parquet(days / "date=2026-01-01" / "holes.parquet")
    check(lambda: glr.LinearRegression(features=FEATURES, missing="drop"), days, store)
    with pytest.raises(glr.DataError, match="holes.parquet"):
        linear().fit(days, "y", store=store)


def test_a_fit_that_needs_the_rows_says_why(days, store):
    check(linear, days, store)
    for extra in [{"cov_type": "HC1"}, {"refine": True}]:
        assert check(lambda e=extra: linear().set_params(**e), days, store) == (5, 0)
        assert linear().set_params(**extra).fit(days, "y", store=store).report_.notes


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (lambda: glr.GLM("poisson", features=FEATURES), "count"),
        (lambda: glr.LogisticRegression(features=FEATURES), "label"),
        (lambda: glr.PerGroup(glr.GLM("poisson", features=["a"]), ["c", "label"]), "count"),
        (lambda: glr.LogisticRegression(features=["a", "y"], class_weight="balanced"), "c"),
    ],
)
def test_other_families_start_from_the_last_coefficients(days, store, make, y):
    check(make, days, store, y, 1e-5)
    write_day(days, 6, n=5)
    assert make().fit(days, y, store=store).report_.n_passes < make().fit(days, y).report_.n_passes
    check(make, days, store, y, 1e-5)
    assert make().fit(days, y, store=store).n_iter_ <= 2


def test_damage_is_recomputed(days, store):
    check(linear, days, store)
    first, second, third, fourth, fifth = entries(store)
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:-20])
    content = bytearray(third.read_bytes())
    content[len(content) // 2] ^= 1
    third.write_bytes(content)
    shutil.copy(fifth, fourth)
    assert check(linear, days, store) == (4, 1)
    assert check(linear, days, store) == (0, 5)


def test_only_our_own_stale_entries_are_removed(days, store, tmp_path):
    other = write_files(sample_frame(), tmp_path / "data-2")
    check(linear, other, store)
    check(linear, days, store)
    folder = entries(store)[0].parent
    foreign = [store / "notes.txt", folder / "mine.glr", folder / ".glr-mine.tmp"]
    recent, old = (folder / f".glr-{uuid4().hex}.tmp" for _ in range(2))
    for path in [*foreign, recent, old]:
        path.write_text("kept")
    for path in [*foreign, old]:
        os.utime(path, (0, 0))
    shutil.move(other, tmp_path / "unmounted")
    check(linear, days / "date=2026-01-0[12]", store)
    assert all(path.read_text() == "kept" for path in [*foreign, recent])
    assert not old.exists()
    assert len(entries(store)) == 3 + 5 + 1


def test_a_failed_listing_removes_nothing(days, store, tmp_path):
    check(linear, days, store)
    days.rename(tmp_path / "unmounted")
    days.mkdir()
    with pytest.raises(glr.DataError, match="no Parquet files"):
        linear().fit(days, "y", store=store)
    assert len(entries(store)) == 5


def test_the_store_stays_small_under_a_moving_row_filter(tmp_path, store):
    path = write_day(tmp_path / "data", 1)
    for step in range(MAX_SUMMARIES + 3):
        scan = glr.scan_parquet(path, [("a", ">", step / 100 - 1)])
        linear().fit(scan, "y", store=store)
    assert len(entries(store)) == MAX_SUMMARIES
    assert check(linear, scan, store) == (0, 1)


def test_a_store_inside_the_dataset_is_not_data(days):
    check(linear, days, days / "state")
    assert check(linear, days, days / "state") == (0, 5)


def test_data_and_store_at_urls():
    root, files = f"memory://{uuid4().hex}", fsspec.filesystem("memory")
    for i in range(3):
        sample_frame(60, i).to_parquet(f"{root}/data/{i}.parquet")
    assert check(linear, f"{root}/data", f"{root}/store") == (3, 0)
    sample_frame(60, 9).to_parquet(f"{root}/data/1.parquet")
    files.rm(f"{root}/data/2.parquet")
    assert check(linear, f"{root}/data", f"{root}/store") == (1, 1)
    assert len(files.find(f"{root}/store")) == 2


def test_store_and_predictions_on_a_cluster(days, store, tmp_path):
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None):
        assert check(linear, days, store) == (5, 0)
        write_day(days, 3, seed=50)
        assert check(linear, days, store) == (1, 4)
        model = linear().fit(days, "y")
        model.predict_parquet(days, tmp_path / "scored")
    assert_allclose(
        pd.read_parquet(tmp_path / "scored").prediction, model.predict(pd.read_parquet(days))
    )


def test_a_store_needs_parquet(store):
    with pytest.raises(glr.DataError, match="Parquet"):
        linear().fit(sample_frame(), "y", store=store)


# Each job is a fork that kills itself at its nth rename, just before or after. Between them,
# these are all the states that the disk goes through.
KILLED_JOBS = """
import os, shutil, signal, sys
import glr_dask.estimators, pandas
from glr_dask.cli import main

data, root, previous = sys.argv[1:]
for moment in range(12):
    os.makedirs(f"{root}/{moment}")
    shutil.copy(previous, f"{root}/{moment}/model.json")
    if os.fork():
        print(os.waitstatus_to_exitcode(os.wait()[1]), file=sys.stderr)
        continue
    steps, rename = iter(range(moment, -1, -1)), os.replace

    def replace(*paths):
        next(steps) or os.kill(os.getpid(), signal.SIGKILL)
        rename(*paths)
        next(steps) or os.kill(os.getpid(), signal.SIGKILL)

    os.replace = replace
    main(["fit", data, "--target", "y", "--features", "a,b,c", "--quiet",
          "--store", f"{root}/{moment}/store", "--output", f"{root}/{moment}/model.json"])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_a_killed_job_leaves_a_whole_model_and_resumes(days, tmp_path):
    previous = tmp_path / "previous.json"
    linear().fit(sample_frame(), "y").save(previous)
    command = [sys.executable, "-W", "ignore", "-c", KILLED_JOBS, days, tmp_path, previous]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert ended.stderr.split() == [str(-signal.SIGKILL)] * 12
    for moment in range(12):
        model, done = tmp_path / str(moment) / "model.json", min((moment + 1) // 2, 5)
        if moment < 11:
            assert model.read_bytes() == previous.read_bytes()
        else:
            assert_allclose(coefficients(glr.load(model)), coefficients(linear().fit(days, "y")))
        assert check(linear, days, model.parent / "store") == (5 - done, done)


CONCURRENT_JOB = """
import sys
import glr_dask as glr

data, store, model = sys.argv[1:]
estimator = glr.LinearRegression(features=["a", "b", "c"])
print("ready", flush=True)
for least in sys.stdin:
    estimator.fit(glr.scan_parquet(data, [("a", ">", float(least))]), "y", store=store).save(model)
    print(*glr.load(model).coef_, flush=True)
"""


def test_two_jobs_at_once(days, store, tmp_path):
    command = [sys.executable, "-c", CONCURRENT_JOB, days, store, tmp_path / "model.json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        assert one.stdout.readline() == two.stdout.readline() == "ready\n"
        for night in range(8):
            write_day(days, 1 + night % 5, seed=100 + night)
            for job in (one, two):
                print(-night, file=job.stdin, flush=True)
            scan = glr.scan_parquet(days, [("a", ">", -float(night))])
            for job in (one, two):
                found = np.array(job.stdout.readline().split(), float)
                assert_allclose(found, linear().fit(scan, "y").coef_, rtol=1e-10)
    assert one.returncode == two.returncode == 0
    assert check(linear, scan, store) == (0, 5)


def test_the_nightly_example(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "nightly_job.py", run_name="__main__")
    counts = re.findall(r"read (\d+) files, reused (\d+)", capsys.readouterr().out)
    assert counts == [("14", "0"), ("1", "13"), ("2", "12")]


def test_a_list_of_partitions_forgets_the_deleted_ones(tmp_path):
    for day in range(4):
        write_files(sample_frame(50, day), tmp_path / "data" / f"day={day}", 1)
        shutil.rmtree(tmp_path / "data" / f"day={day - 2}", ignore_errors=True)
        days = sorted((tmp_path / "data").iterdir())
        glr.LinearRegression(features=["a"]).fit(days, "y", store=tmp_path / "store")
    assert len(list((tmp_path / "store").rglob("*.glr"))) == 2


def test_a_file_with_no_trustworthy_stamp_is_read_every_time(days, store, monkeypatch):
    check(linear, days, store)
    fingerprint = File.fingerprint
    monkeypatch.setattr(
        File, "fingerprint", lambda file: None if "01-02" in file.url else fingerprint(file)
    )
    for seed in range(2):
        write_day(days, 2, seed)
        assert check(linear, days, store) == (1, 4)
    assert len(entries(store)) == 4
    assert "no stamp" in linear().fit(days, "y", store=store).report_.notes[0]


def test_the_report_says_when_learnt_constants_made_it_read_again(days, store):
    def spline():
        return glr.LinearRegression(formula="y ~ bs(a, df=4) + scale(b)")

    assert check(spline, days, store, None) == (5, 0)
    assert check(spline, days, store, None) == (0, 5)
    write_day(days, 6)
    assert "5 unchanged files were read again" in " ".join(
        spline().fit(days, store=store).report_.notes
    )
