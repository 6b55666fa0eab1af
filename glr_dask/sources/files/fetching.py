"""Some ranges of a file's bytes, fetched with many requests at once, for Arrow to read."""

from __future__ import annotations

import io
import mmap
import os
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from glr_dask.sources.files.ahead import ahead

MOST_HELD = 64 << 20
"""Ranges that add up to more than this wait on the disk, and not in memory."""

_REQUEST_BYTES = 2 << 20
_GAP_BYTES = 32 << 10  # Fetching this much for nothing is cheaper than another request.


class Fetched(io.RawIOBase):
    """A file whose `ranges` are at hand. Any other read is a request of its own.

    `on_disk` keeps them in a temporary file with no name. Nobody else can truncate that, so it is
    safe to map, and `release` gives back the memory of what was read.
    """

    def __init__(
        self, read: Callable[[range], bytes], size: int, ranges: Sequence[range], on_disk: bool
    ) -> None:
        self._read, self._size, self._position = read, size, 0
        self._spans = _merged(ranges)
        self._starts = [span.start for span in self._spans]
        self._offsets = np.cumsum([0, *map(len, self._spans)]).tolist()
        self._map: mmap.mmap | None = None
        answers = ahead(read, _requests(self._spans), lambda places: 3 * len(places))
        if on_disk and self._spans:
            with tempfile.TemporaryFile() as copy:
                copy.writelines(answers)
                copy.flush()
                self._map = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
            self._held = memoryview(self._map)
        else:
            held, filled = np.empty(self._offsets[-1], np.uint8), 0
            for answer in answers:
                held[filled : (filled := filled + len(answer))] = np.frombuffer(answer, np.uint8)
            self._held = held.data

    def release(self) -> None:
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        self._held, self._map, self._spans, self._starts = memoryview(b""), None, [], []
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read_buffer(self, size: int = -1) -> memoryview | bytes:
        """Arrow prefers this to `read`, and makes no copy."""
        start = self._position
        self._position = stop = max(
            start, self._size if size < 0 else min(start + size, self._size)
        )
        i = bisect_right(self._starts, start) - 1
        if i < 0 or stop > self._spans[i].stop:
            return self._read(range(start, stop))
        shift = self._offsets[i] - self._starts[i]
        return self._held[start + shift : stop + shift]

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(size))


def _merged(ranges: Iterable[range]) -> list[range]:
    spans: list[range] = []
    for places in sorted(filter(None, ranges), key=lambda places: places.start):
        if spans and places.start <= spans[-1].stop + _GAP_BYTES:
            spans[-1] = range(spans[-1].start, max(spans[-1].stop, places.stop))
        else:
            spans.append(places)
    return spans


def _requests(spans: Iterable[range]) -> Iterator[range]:
    for span in spans:
        yield from (span[i : i + _REQUEST_BYTES] for i in range(0, len(span), _REQUEST_BYTES))
