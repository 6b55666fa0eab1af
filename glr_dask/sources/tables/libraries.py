"""What the table formats share: their libraries are extras, and say what they cannot read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from glr_dask.errors import DataError
from glr_dask.sources.files.filesystem import FileSystem, StorageError
from glr_dask.sources.files.stamps import Stamp, stamp_now


@contextmanager
def asking(kind: str, files: FileSystem, url: str) -> Iterator[None]:
    """Whatever goes wrong in a table's library is a refusal that names the table."""
    try:
        yield
    except (DataError, StorageError, PermissionError, MemoryError):
        raise
    except ImportError as error:
        raise DataError(
            f"Reading the {kind} table {url} needs a package ({error}). "
            f"Install it with: pip install 'glr_dask[{kind.lower()}]'"
        ) from None
    except Exception as error:  # Each library has error classes of its own.
        raise DataError(
            files.scrub(
                f"The {kind} table {url} cannot be read ({type(error).__name__}: {error}). "
                "Upgrade its library, or export the table with an engine that can read it."
            )
        ) from None


def stamp_of(files: FileSystem, path: str, size: int, tag: object) -> Stamp:
    """A table never rewrites a file, so what it says of a remote one saves asking the store."""
    return stamp_now(files, path) if files.is_local else Stamp(size, tag=str(tag))
