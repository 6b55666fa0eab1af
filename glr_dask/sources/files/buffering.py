"""Opening a Parquet file so that a row group is never held in memory whole."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from glr_dask.sources.files.footer import OPEN_OPTIONS, Footer

_MOST_HELD = 32 << 20  # The bytes of a row group that we let Arrow's buffers grow to.

# A page header starts with three tagged varints: the type, the size and the compressed size.
# This matches where the last is under 16 KB.
_SMALL_PAGE = re.compile(rb"(\x15[\x80-\xff]*[\0-\x7f]){2}\x15([\x80-\xff]?[\0-\x7f]|..\x01)", re.S)


class BatchReader:
    """Reads some columns through buffers or, where those would grow, through a memory map.

    Arrow looks 16 KB ahead for each page header and reuses a buffer only once it is empty, so with
    smaller pages a buffer grows to the size of the column. A map is not the rule because a file
    that is truncated under it ends the process.
    """

    def __init__(self, footer: Footer, columns: list[str], texts: list[str]) -> None:
        self.columns, self.mapped, source = columns, None, footer.reader()
        if isinstance(source, str) and _buffers_would_grow(source, footer, columns):
            with open(source, "rb") as file:
                self.mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            source = pa.BufferReader(self.mapped)
        self.file = pq.ParquetFile(
            source,
            metadata=footer.metadata,
            read_dictionary=texts,
            buffer_size=_buffer_size(footer, len(columns)) if self.mapped is None else 0,
            page_checksum_verification=True,
            **OPEN_OPTIONS,
        )

    def batches(self, n_rows: int, row_groups: list[int]) -> Iterator[pa.RecordBatch]:
        for batch in self.file.iter_batches(n_rows, row_groups, self.columns, False):
            if self.mapped is not None and hasattr(mmap, "MADV_DONTNEED"):
                self.mapped.madvise(mmap.MADV_DONTNEED)
            yield batch

    def close(self) -> None:
        self.file.close()


def _buffer_size(footer: Footer, n_columns: int) -> int:
    """Each column has a buffer. Remote ones are larger, because every refill is a request."""
    if footer.file.files.is_local:
        return 1 << 16
    return min(max((1 << 26) // (n_columns + 1), 1 << 16), 1 << 23)


def _buffers_would_grow(path: str, footer: Footer, columns: Sequence[str]) -> bool:
    if footer.file.size <= _MOST_HELD:
        return False
    metadata = footer.metadata
    largest = max(range(metadata.num_row_groups), key=lambda g: metadata.row_group(g).num_rows)
    held = 0
    with open(path, "rb", buffering=0) as file:
        for chunk in filter(None, (footer.chunk(largest, name) for name in columns)):
            file.seek(chunk.data_page_offset)
            held += chunk.total_compressed_size if _SMALL_PAGE.match(file.read(18)) else 0
    return held > _MOST_HELD
