"""Cutting files into tasks. Only the data has a say, so any workers give the same bits."""

from __future__ import annotations

from collections.abc import Sequence

from glr_dask.sources.files.file import File
from glr_dask.sources.files.formats import format_of, reading
from glr_dask.sources.files.reading import FilePiece

FILE_BYTES = 128 << 10
"""Opening a file costs about as much as decoding this many bytes."""

_TASK_BYTES = (2 << 20, 256 << 20)
_MANY_TASKS = 2048


def cost(piece: FilePiece) -> int:
    return piece.file.size // piece.count + FILE_BYTES


def task_bytes(pieces: Sequence[FilePiece]) -> float:
    """The work of one task. Tasks grow to a comfortable size, then in number, then in size again.

    A remote task starts by waiting for its first bytes, so those are fewer and larger.
    """
    total = sum(map(cost, pieces))
    is_local = all(piece.file.files.is_local for piece in pieces[:1])
    few_tasks, comfortable = (32, 32 << 20) if is_local else (8, 80 << 20)
    fair = max(min(total / few_tasks, comfortable), total / _MANY_TASKS)
    return min(max(fair, _TASK_BYTES[0]), _TASK_BYTES[1])


def n_parts(target: float, file: File) -> int:
    with reading(file):
        return max(min(int(file.size / target), format_of(file).most_parts(file)), 1)


def grouped(pieces: Sequence[FilePiece], target: float) -> list[list[FilePiece]]:
    """Runs of pieces that each cost about the target. A piece goes where its middle falls."""
    groups: dict[int, list[FilePiece]] = {}
    before = 0
    for piece in pieces:
        own = cost(piece)
        groups.setdefault(int((before + own / 2) / target), []).append(piece)
        before += own
    return list(groups.values())
