"""Running a graph on a `distributed` cluster, without ever waiting on one that cannot do it."""

from __future__ import annotations

import queue
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from dask.base import get_scheduler

from glr_dask.errors import ClusterError, listing
from glr_dask.sources.progress import logger
from glr_dask.version import __version__

ANSWER_SECONDS = 30.0
"""How long the scheduler and its workers may take to answer a roll call."""

_PATIENCE_SECONDS = 5.0  # With no result for this long, call the roll again.


def active_client() -> Any:
    """The client that Dask would compute on, if any."""
    distributed = sys.modules.get("distributed")
    owner = getattr(get_scheduler(), "__self__", None) if distributed else None
    return owner if distributed and isinstance(owner, distributed.Client) else None


def connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"The Dask scheduler at {address} does not answer ({error}). Check the address, and "
            "that `dask scheduler` is running there."
        ) from None


def roll_call(client: Any) -> None:
    """A worker that cannot import a task's module hangs the client, so ask beforehand."""

    def installed() -> str:  # A nested function travels by value, and needs no import to arrive.
        try:
            from glr_dask.version import __version__
        except ImportError:
            return "no glr_dask"
        return f"glr_dask {__version__}"

    async def ask() -> dict[str, Any]:
        answers = await client.run(installed, on_error="ignore")
        return {"the scheduler": await client.run_on_scheduler(installed), **answers}

    try:
        if client.status != "running":
            raise OSError(f"the client is {client.status}")
        answers = client.sync(ask, callback_timeout=ANSWER_SECONDS)
    except OSError as error:
        raise ClusterError(
            f"The Dask scheduler does not answer ({error or 'timed out'}). Check that it and its "
            "workers are running."
        ) from None
    wrong = {name: found for name, found in answers.items() if found != f"glr_dask {__version__}"}
    if wrong:
        raise ClusterError(
            f"This client has glr_dask {__version__}, but {listing(wrong, 3)} has "
            f"{' or '.join(sorted(set(wrong.values())))}. Install the same version everywhere."
        )
    if len(answers) == 1:
        logger.warning("The Dask cluster has no workers yet: waiting for one.")


def compute(
    client: Any,
    graph: Mapping[Hashable, Any],
    keys: Sequence[Hashable],
    deliver: Callable[[Hashable, Any], None],
) -> None:
    """Hand over each key's value as it arrives. Any error, or Ctrl-C, cancels the rest."""
    from distributed.client import FutureCancelledError

    futures = dict(zip(keys, client.get(graph, list(keys), sync=False), strict=True))
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    try:
        for future in futures.values():
            future.add_done_callback(finished.put)
        while futures:
            try:
                ready = [finished.get(timeout=_PATIENCE_SECONDS)]
            except queue.Empty:
                roll_call(client)
                continue
            while not finished.empty():
                ready.append(finished.get())
            for future, value in zip(ready, client.gather(ready), strict=True):
                deliver(future.key, value)
                futures.pop(future.key).release()
    except FutureCancelledError as error:
        raise ClusterError(f"The Dask scheduler dropped the work: {error}") from None
    finally:
        if futures and client.status == "running":
            client.cancel(list(futures.values()))
