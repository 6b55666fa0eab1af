"""A rewrite is seen on every file system, and a copy is not taken for one."""

import os
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import glr_dask as glr
from glr_dask.sources.files import stamps
from glr_dask.sources.opening import open_source
from glr_dask.sources.source import Request
from tests.input_helpers import put


def content(seed, n_rows=50):
    rows = pd.DataFrame({"y": np.random.default_rng(seed).random(n_rows)})
    return rows.to_parquet(compression=None)


def fingerprint(data):
    return open_source(data, {}).listed[0].fingerprint()


def rewrite_keeping_size_and_time(path, new):
    before = path.stat()
    assert put(path, new).stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
@pytest.mark.parametrize("name", ["p.parquet", "p.csv"])
def test_a_local_rewrite_is_seen(tmp_path, monkeypatch, platform, name):
    monkeypatch.setattr(stamps, "sys", SimpleNamespace(platform=platform))
    versions = [content(i) if "parquet" in name else f"y\n{i}\n" + "0\n" * 99_999 for i in (0, 1)]
    before = fingerprint(path := put(tmp_path / name, versions[0]))
    assert before == fingerprint(path)
    rewrite_keeping_size_and_time(path, versions[1])
    while path.stat().st_ctime == before[2]:  # The kernel's clock moves in ticks.
        rewrite_keeping_size_and_time(path, versions[1])
    assert fingerprint(path) != before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps no time of an inode's change")
def test_the_stamps_that_stores_already_hold(tmp_path, remote):
    status = put(path := tmp_path / "p.parquet", content(0)).stat()
    assert fingerprint(path) == (status.st_size, status.st_mtime, status.st_ctime)
    remote.marks = lambda path: {"ETag": '"abc"', "LastModified": 5}
    assert fingerprint(f"remote://{path}") == (status.st_size, '"abc"')


@pytest.mark.parametrize("mark", ["Last-Modified", "modificationTime", "mtime", "created", "none"])
def test_a_time_alone_is_not_trusted(tmp_path, remote, mark):
    remote.marks = lambda path: {mark: 1}
    path, model = put(tmp_path / "p.parquet", content(0)), glr.LinearRegression(features=[])
    n_read = []
    for seed in (0, 0, 1):
        put(path, content(seed))
        model.fit(f"remote://{path}", "y", store=tmp_path / "store")
        assert model.intercept_ == pytest.approx(pd.read_parquet(path)["y"].mean())
        n_read.append(model.report_.files_read)
    assert n_read == [1, int(mark in ("created", "none")), 1]


def test_a_tag_may_be_quoted_in_one_answer_only(tmp_path, remote):
    remote.marks = lambda path: {"etag": "abc"}
    (file,) = open_source(f"remote://{put(tmp_path / 'p.parquet', content(0))}", {}).listed
    remote.marks = lambda path: {"etag": '"abc"'}
    file.require_unchanged()
    remote.marks = lambda path: {"etag": '"abd"'}
    with pytest.raises(glr.DataError, match="was changed"):
        file.require_unchanged()


@pytest.mark.parametrize("n_rows", [50, 20_000])
@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2])
def test_a_worker_may_have_a_copy_but_not_another_version(tmp_path, copy, n_rows):
    path = put(tmp_path / "p.parquet", content(0, n_rows))
    same, other = copy(path, tmp_path / "same"), put(tmp_path / "other", content(1, n_rows))
    shutil.copystat(path, other)
    (part,) = open_source(path, {}).plan(Request(("y",))).parts
    os.replace(same, path)
    assert sum(chunk.n_rows for chunk in part.read()) == n_rows
    os.replace(other, path)
    with pytest.raises(glr.DataError, match="p.parquet was changed"):
        list(part.read())
