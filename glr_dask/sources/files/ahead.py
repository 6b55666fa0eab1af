"""Reading ahead: many requests in flight, with the answers in order and few of them held."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

REQUESTS = 32
"""The most calls that one reader has in flight."""

_HELD_BYTES = 96 << 20


def ahead(
    function: Callable[[Item], Answer],
    items: Iterable[Item],
    n_bytes: Callable[[Item], int] = lambda item: 0,
) -> Iterator[Answer]:
    """`map`, with the next calls already running in threads. `n_bytes` is an answer's size."""
    waiting: deque[tuple[Future[Answer], int]] = deque()
    pool = ThreadPoolExecutor(REQUESTS, "glr-read")
    try:
        for item in items:
            size = n_bytes(item)
            while len(waiting) == REQUESTS or (
                waiting and size + sum(held for _, held in waiting) > _HELD_BYTES
            ):
                yield waiting.popleft()[0].result()
            waiting.append((pool.submit(function, item), size))
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
