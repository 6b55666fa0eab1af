"""A file is replaced whole, and only if it is ours, on every kind of file system."""

import os
from pathlib import Path
from uuid import uuid4

import fsspec
import pytest
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import LocalFileSystem

import glr_dask as glr
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.storage.atomic import FileKind, _temporary_beside, can_rename, replace_file
from tests.helpers import sample_frame

NOTE = FileKind("a note", lambda head: head.startswith(b"note"))


class Renaming(ArrowFSWrapper):
    """Like HDFS: it has folders, and opening a file to write empties it."""

    protocol, root_marker = "renaming", "/"

    def __init__(self, **options):
        super().__init__(LocalFileSystem(), **options)


class Reluctant(Renaming):
    """Like WebHDFS: a rename onto a file does nothing."""

    protocol = "reluctant"

    def mv(self, old, new, **options):
        if not self.exists(new):
            super().mv(old, new, **options)


for system in (Renaming, Reluctant):
    fsspec.register_implementation(system.protocol, system, clobber=True)


@pytest.fixture(params=["", "memory://", "renaming://", "reluctant://"])
def files(request, tmp_path):
    return FileSystem(f"{request.param}{tmp_path}/{uuid4().hex}/note.txt")


def held(files):
    return [files.fs.cat_file(path) for path in files.fs.find(os.path.dirname(files.root))]


def test_nothing_an_empty_file_and_our_own_are_replaced(files):
    for content in (b"", b"note 1", b"note 2"):
        replace_file(files, files.root, content, NOTE)
        assert held(files) == [content]


def test_other_files_and_folders_are_not(files):
    replace_file(files, files.root, b"mine", NOTE)
    with pytest.raises(FileExistsError, match="is not a note"):
        replace_file(files, files.root, b"note", NOTE)
    with pytest.raises(IsADirectoryError):
        replace_file(files, os.path.dirname(files.root), b"note", NOTE)
    assert held(files) == [b"mine"]


def test_a_write_that_fails_half_way_keeps_the_old_file(tmp_path, monkeypatch):
    def full(self, path, content):
        self.open(path, "wb").close()
        raise PermissionError("quota exceeded")

    files = FileSystem(f"renaming://{tmp_path}/note.txt")
    replace_file(files, files.root, b"note 1", NOTE)
    monkeypatch.setattr(Renaming, "pipe_file", full)
    with pytest.raises(PermissionError):
        replace_file(files, files.root, b"note 2", NOTE)
    assert held(files) == [b"note 1"]


def test_object_stores_are_told_from_file_systems():
    class Objects(AsyncFileSystem):
        pass

    fsspec.register_implementation("objects", Objects, clobber=True)
    assert not can_rename(FileSystem("objects://bucket/key"))
    assert not can_rename(FileSystem("dir::memory://folder"))
    assert can_rename(FileSystem("renaming:///folder"))


@pytest.mark.parametrize("scheme", ["", "renaming://", "reluctant://"])
def test_the_next_write_removes_what_a_killed_one_left(scheme, tmp_path):
    ours, others = (Path(_temporary_beside(f"{tmp_path}/{name}")) for name in ("note", "other"))
    for unfinished in (ours, others):
        unfinished.write_bytes(b"no")
    files = FileSystem(f"{scheme}{tmp_path}/note")
    replace_file(files, files.root, b"note", NOTE)
    assert set(tmp_path.iterdir()) == {others, tmp_path / "note"}


def test_a_write_that_is_overtaken_still_ends_well(tmp_path, monkeypatch):
    def other_job(_):
        monkeypatch.undo()
        replace_file(files, files.root, b"note 2", NOTE)

    files = FileSystem(tmp_path / "note")
    monkeypatch.setattr(os, "fsync", other_job)
    replace_file(files, files.root, b"note 1", NOTE)
    assert held(files) == [b"note 1"]


@pytest.mark.parametrize(("last", "survivor"), [(2, "a"), (3, "b")])
def test_a_model_outlives_a_kill_after_either_rename(tmp_path, monkeypatch, last, survivor):
    def call(files, method, *arguments, **options):
        if made.count("mv") == last:  # The first is the rename that does nothing.
            raise KeyboardInterrupt
        made.append(method)
        return real(files, method, *arguments, **options)

    url, made, real = f"reluctant://{tmp_path}/model.json", [], FileSystem.call
    models = {
        name: glr.LinearRegression(features=[name]).fit(sample_frame(20), "y") for name in "ab"
    }
    models["a"].save(url)
    with monkeypatch.context() as patch:
        patch.setattr(FileSystem, "call", call)
        with pytest.raises(KeyboardInterrupt):
            models["b"].save(url)
    assert glr.load(url).coef_ == models[survivor].coef_
    for model in models.values():
        model.save(url)
        assert glr.load(url).coef_ == model.coef_
        assert os.listdir(tmp_path) == ["model.json"]
