"""Running a graph on a `distributed` cluster, without ever waiting on one that cannot do it."""

from __future__ import annotations

import asyncio
import queue
import sys
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from dask.base import get_scheduler

from glr_dask.errors import ClusterError, listing
from glr_dask.execution.progress import logger
from glr_dask.version import __version__

CONNECT_SECONDS = 10.0
"""How long a scheduler may take to accept a new client."""

ANSWER_SECONDS = 30.0
"""How long the scheduler, and then its workers, may take to answer a roll call."""

PATIENCE_SECONDS = 5.0
"""With no result for this long, the roll is called again."""

_FETCH = 16  # The most results that the client fetches, and so holds, at once.
_SCHEDULER = "the scheduler"


def active_client() -> Any:
    """The client that Dask would compute on, if any."""
    distributed = sys.modules.get("distributed")
    owner = getattr(get_scheduler(), "__self__", None) if distributed else None
    return owner if distributed and isinstance(owner, distributed.Client) else None


def connect(address: str) -> Any:
    from distributed import Client, Security, comm

    async def greet() -> None:
        arguments = Security().get_connection_args("client")
        await (await comm.connect(address, CONNECT_SECONDS, **arguments)).close()

    try:
        # A client's own timeout does not cover a port that accepts it and then says nothing.
        asyncio.run(asyncio.wait_for(greet(), CONNECT_SECONDS + 1))
        return Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"The Dask scheduler at {address} does not answer ({str(error) or 'timed out'}). "
            "Check the address, and that `dask scheduler` is running there."
        ) from None


def _silence(reason: object) -> ClusterError:
    return ClusterError(
        f"The Dask scheduler does not answer ({str(reason) or 'timed out'}). Check that it is "
        "running."
    )


def _mismatch(ours: str, who: str, theirs: str) -> ClusterError:
    return ClusterError(
        f"This client has glr_dask {ours}, but {who} has {theirs}. Install the same version on "
        "the client, the scheduler and every worker."
    )


def require_connected(client: Any) -> None:
    if client.status != "running":
        raise _silence(f"the client is {client.status}")


def require_version(clients_version: str) -> None:
    """Called in a task."""
    if clients_version != __version__:
        raise _mismatch(clients_version, "a worker", f"glr_dask {__version__}")


def roll_call(client: Any, known: Collection[str] = ()) -> set[str]:
    """A worker that cannot import a task's module hangs the client, so ask beforehand.

    Asks the scheduler, and the workers that are not `known`. Gives those that were asked.
    """

    def installed() -> str:  # A nested function travels by value, and needs no import to arrive.
        try:
            from glr_dask.version import __version__
        except Exception as error:
            return f"no glr_dask that it can import ({error})"
        return f"glr_dask {__version__}"

    async def ask_scheduler() -> tuple[str, dict[str, int]]:
        return await client.run_on_scheduler(installed), await client.nthreads()

    async def ask_workers(workers: Collection[str]) -> dict[str, str]:
        # A silent worker may be busy or dying. That is the scheduler's to judge, and to repair.
        asking = (client.run(installed, workers=[worker], on_error="ignore") for worker in workers)
        waiting = (asyncio.wait_for(answer, ANSWER_SECONDS) for answer in asking)
        replies = await asyncio.gather(*waiting, return_exceptions=True)
        return {w: found for r in replies if isinstance(r, dict) for w, found in r.items()}

    require_connected(client)
    try:
        answer, workers = client.sync(ask_scheduler, callback_timeout=ANSWER_SECONDS)
    except OSError as error:
        raise _silence(error) from None
    answers = {_SCHEDULER: answer, **client.sync(ask_workers, workers.keys() - set(known))}
    wrong = {name: found for name, found in answers.items() if found != f"glr_dask {__version__}"}
    if wrong:
        raise _mismatch(__version__, listing(wrong, 3), " or ".join(sorted(set(wrong.values()))))
    if not workers and not known:
        logger.warning("The Dask cluster has no workers: waiting for one.")
    return {_SCHEDULER, *workers}


@contextmanager
def submitted(
    client: Any, graph: Mapping[Hashable, Any], keys: Sequence[Hashable]
) -> Iterator[dict[Hashable, Any]]:
    """The keys' futures. However the context ends, those that are left are cancelled."""
    require_connected(client)
    futures = dict(zip(keys, client.get(graph, list(keys), sync=False), strict=True))
    try:
        yield futures
    finally:
        if futures and client.status == "running":
            client.cancel(list(futures.values()))


def compute(
    client: Any,
    graph: Mapping[Hashable, Any],
    keys: Sequence[Hashable],
    deliver: Callable[[Hashable, Any], None],
) -> None:
    """Hand over each key's value as it arrives. Any error, or Ctrl-C, cancels the rest."""
    from distributed import rejoin, secede

    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    known: set[str] = set()
    with submitted(client, graph, keys) as futures, ExitStack() as stack:
        with suppress(ValueError):  # A fit that is itself a task must give up its worker's thread.
            secede()
            stack.callback(rejoin)
        for future in futures.values():
            future.add_done_callback(finished.put)
        while futures:
            try:
                ready = [finished.get(timeout=PATIENCE_SECONDS)]
            except queue.Empty:
                known = roll_call(client, known)
                continue
            while len(ready) < _FETCH and not finished.empty():
                ready.append(finished.get())
            for future, value in zip(ready, _fetch(client, ready), strict=True):
                deliver(future.key, value)
                futures.pop(future.key).release()


def _fetch(client: Any, futures: list[Any]) -> list[Any]:
    from distributed import KilledWorker

    require_connected(client)
    try:
        return client.gather(futures)
    except CancelledError as error:
        raise ClusterError(f"The Dask scheduler dropped the work: {error}") from None
    except KilledWorker as error:
        roll_call(client)
        raise ClusterError(
            f"{error.allowed_failures + 1} Dask workers died on one task. They may have run out "
            "of memory: see their logs, and give them more memory or fewer threads."
        ) from None
