"""Where predictions may be written, and what they replace there."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import has_magic
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import glob_translate

from glr_dask.errors import OverlapError, listing
from glr_dask.sources.columns import Kind, kind_of
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.storage.moving import names_in
from glr_dask.storage.staging import FORMAT, MARKER, PART, STAGING, Replacement


@dataclass(frozen=True)
class Destination:
    """A folder of predictions, in Hive folders if there are `keys` to partition by."""

    files: FileSystem
    overwrite: bool
    keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if hidden := [key for key in self.keys if key.startswith(("_", "."))]:
            raise ValueError(
                f"partition_by names {listing(hidden)}, but readers skip a folder whose name "
                "starts with _ or a dot. Rename the column."
            )

    @property
    def path(self) -> str:
        root = self.files.root
        return _resolved(root) if self.files.is_local else root.rstrip("/")

    @property
    def url(self) -> str:
        return self.files.url(self.path)

    def refuse_overlap(self, inputs: Sequence[str]) -> None:
        """Scores among their input would be read as input at the next run."""
        ours = _resolved(self.url).rstrip("/") + "/"
        above = [Path(ours), *Path(ours).parents] if self.files.is_local else []
        identities = set(map(_identity, above)) - {None}
        for location in inputs:
            theirs = _resolved(location).rstrip("/") + "/"
            nested = ours.startswith(theirs) or theirs.startswith(ours)
            if nested or _would_match(theirs, ours) or _identity(Path(theirs)) in identities:
                raise OverlapError(
                    f"The destination {self.url} overlaps the input {location}. "
                    "Choose a folder outside it."
                )

    def replacement(self, schema: pa.Schema, parts: Sequence[str] = ()) -> Replacement:
        """What becomes of the earlier output when these parts arrive, if they may."""
        names = self._own_names()
        earlier = list(filter(PART.fullmatch, names))
        # Only in version 1, and not on a local disk, could a killed run leave parts unmarked.
        is_output = MARKER in names or self.files.is_local
        if not self.keys or not is_output:
            if names and is_output and not self.overwrite:
                self._refuse_earlier("")
            return Replacement(retired=earlier, kept=[])
        if any(_keys_of(name) != self.keys for name in earlier):
            raise FileExistsError(
                f"{self.url} holds earlier predictions that are not partitioned by "
                f"{listing(self.keys)}. Choose another destination, or remove them."
            )
        written = set(map(posixpath.dirname, parts))
        retired = [name for name in earlier if posixpath.dirname(name) in written]
        if retired and not self.overwrite:
            self._refuse_earlier(f" for {listing(sorted(set(map(posixpath.dirname, retired))), 3)}")
        kept = sorted(set(earlier) - set(retired))
        if kept and (parts or not self.overwrite):  # Until then, all may yet be replaced.
            with suppress(FileNotFoundError):  # Another job may be publishing.
                self._require_columns_of(kept[0], schema)
        return Replacement(retired, kept)

    def _require_columns_of(self, part: str, schema: pa.Schema) -> None:
        """Readers take a dataset's columns from one part, and would omit those that it lacks."""
        with self.files.call("open", f"{self.path}/{part}", "rb") as opened:
            theirs = {field.name: kind_of(field.type) for field in pq.read_schema(opened)}
        ours = {field.name: kind_of(field.type) for field in schema if field.name not in self.keys}
        differing = sorted(ours.keys() ^ theirs.keys()) or [
            name for name in ours if len({ours[name], theirs[name]} - {Kind.EMPTY}) > 1
        ]
        if differing:
            raise FileExistsError(
                f"{self.url} holds partitions that would stay, such as {posixpath.dirname(part)}, "
                f"whose columns differ from this run's in {listing(differing)}. Keep the same "
                "columns, or replace all the partitions, or choose another destination."
            )

    def _refuse_earlier(self, where: str) -> None:
        raise FileExistsError(
            f"{self.url} holds earlier predictions{where}. Pass overwrite=True to replace them."
        )

    def _own_names(self) -> list[str]:
        """The parts and the marker. Anything else there is an error."""
        if self.files.call("isfile", self.path):
            raise FileExistsError(f"{self.url} is a file. Choose a new folder for the predictions.")
        found = names_in(self.files, self.path)
        names = [name for name in found if not STAGING.fullmatch(name.partition("/")[0])]
        foreign = [name for name in names if name != MARKER and not PART.fullmatch(name)]
        if self.files.is_local:  # Swapping the folder would take these along.
            foreign += sorted(found.keys() - set(names))
        if MARKER in names and not self._is_our_marker(beside_parts=len(names) > 1):
            foreign.append(MARKER)
        if foreign:
            raise FileExistsError(
                f"{self.url} holds {listing(foreign, 3)}, which glr_dask did not write and will "
                "not replace. Choose another destination."
            )
        return names

    def _is_our_marker(self, beside_parts: bool) -> bool:
        with suppress(FileNotFoundError):  # Another job may be publishing.
            marker = self.files.call("cat_file", f"{self.path}/{MARKER}")
            return FORMAT.encode() in marker if marker else beside_parts
        return True


def _keys_of(part: str) -> tuple[str, ...]:
    return tuple(unquote(folder.partition("=")[0]) for folder in part.split("/")[:-1])


def _resolved(location: str) -> str:
    """One spelling for each place: without links, `..` or doubled slashes."""
    scheme, is_url, path = location.rpartition("://")
    if not is_url or scheme in ("file", "local"):
        return Path(os.path.realpath(path)).as_posix()
    return f"{scheme}://{posixpath.normpath('/' + path.lstrip('/')).lstrip('/')}"


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for a folder under another mount, or in another letter case."""
    with suppress(OSError):
        status = path.stat()
        return (status.st_dev, status.st_ino) if status.st_ino else None
    return None


def _would_match(pattern: str, folder: str) -> bool:
    """Whether a glob would take the predictions in a folder as input."""
    if not has_magic(pattern):
        return False
    matched = re.compile(glob_translate(pattern.rstrip("/")))
    steps = f"{folder}part-000000-000-glr.parquet".split("/")
    return any(matched.match("/".join(steps[: n + 1])) for n in range(len(steps)))
