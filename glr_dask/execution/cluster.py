"""Running a graph on a `distributed` cluster, without ever waiting on one that cannot do it."""

from __future__ import annotations

import asyncio
import os
import queue
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
from dask.base import get_scheduler
from dask.task_spec import Task

from glr_dask.errors import ClusterError, listing
from glr_dask.execution.internals import Annotations, annotated, outside_the_pool
from glr_dask.execution.plan import Graph, LostRowsError, Placement
from glr_dask.execution.progress import logger
from glr_dask.execution.tasks import Sealed, Value, constant, version_error
from glr_dask.version import __version__

CONNECT_SECONDS = 10.0
"""How long a scheduler may take to accept a new client."""

ANSWER_SECONDS = 30.0
"""How long the scheduler, and then its workers, may take to answer a roll call."""

PATIENCE_SECONDS = 5.0
"""With no result for this long, the roll is called again."""

_FETCH = 16  # The most results that the client fetches, and so holds, at once.
_PIECE_BYTES = 8_000_000  # Dask warns of a graph of 10 MB.
_SCHEDULER = "the scheduler"

_inherited: list[Any] = []  # A forked process has its parent's client, but not the client's thread.


def active_client() -> Any:
    """The client that Dask would compute on, if any."""
    distributed = sys.modules.get("distributed")
    owner = getattr(get_scheduler(), "__self__", None) if distributed else None
    is_client = distributed is not None and isinstance(owner, distributed.Client)
    return owner if is_client and owner not in _inherited else None


def _disown_client() -> None:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            _inherited.append(distributed.default_client())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_client)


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


def require_connected(client: Any) -> None:
    if client.status != "running":
        raise _silence(f"the client is {client.status}")


def _ask_scheduler(client: Any, question: Callable[[], Awaitable[Any]]) -> Any:
    async def ask() -> Any:
        return await question()

    require_connected(client)
    try:
        return client.sync(ask, callback_timeout=ANSWER_SECONDS)
    except OSError as error:
        raise _silence(error) from None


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

    async def ask_workers(workers: Collection[str]) -> dict[str, str]:
        # A silent worker may be busy or dying. That is the scheduler's to judge, and to repair.
        asking = (client.run(installed, workers=[worker], on_error="ignore") for worker in workers)
        waiting = (asyncio.wait_for(answer, ANSWER_SECONDS) for answer in asking)
        replies = await asyncio.gather(*waiting, return_exceptions=True)
        return {w: found for r in replies if isinstance(r, dict) for w, found in r.items()}

    workers = _ask_scheduler(client, client.nthreads)
    answers = client.sync(ask_workers, workers.keys() - set(known))
    with suppress(ValueError):  # A cluster may forbid running functions outside tasks.
        answers[_SCHEDULER] = _ask_scheduler(client, partial(client.run_on_scheduler, installed))
    wrong = {name: found for name, found in answers.items() if found != f"glr_dask {__version__}"}
    if wrong:
        raise version_error(
            __version__, listing(wrong, 3), " or ".join(sorted(set(wrong.values())))
        )
    if not workers and not known:
        logger.warning("The Dask cluster has no workers: waiting for one.")
    return {_SCHEDULER, *workers}


def usable_workers(client: Any) -> dict[str, int]:
    """Each worker's number of threads, for those that the user's annotations allow.

    Waits until there is one.
    """
    wishes = dask.get_annotations()
    while True:
        workers = _ask_scheduler(client, client.nthreads)
        if "workers" in wishes or "resources" in wishes:
            known = _ask_scheduler(client, partial(client.scheduler.identity, n_workers=-1))
            allowed = [w for w, facts in known["workers"].items() if _suits(wishes, w, facts)]
            workers = {worker: workers[worker] for worker in allowed if worker in workers}
        if workers:
            return dict(sorted(workers.items()))
        time.sleep(0.1)


def _suits(wishes: Mapping[str, Any], address: str, facts: Mapping[str, Any]) -> bool:
    named, resources = wishes.get("workers"), wishes.get("resources")
    if named and not callable(named) and not wishes.get("allow_other_workers"):
        names = named if isinstance(named, list | tuple | set) else [named]
        if {address, address.partition("://")[2], facts["name"], facts["host"]}.isdisjoint(names):
            return False
    needs = resources.items() if isinstance(resources, Mapping) else ()
    return all(facts["resources"].get(name, 0) >= amount for name, amount in needs)


@dataclass(frozen=True, eq=False)
class Job:
    """A graph, the keys that are wanted of it, where tasks should run, and the user's wishes."""

    graph: Graph
    keys: Sequence[Hashable]
    placements: Mapping[Hashable, Placement] = field(default_factory=dict)
    annotations: Annotations = field(default_factory=dict)


@contextmanager
def submitted(client: Any, job: Job) -> Iterator[dict[Hashable, Any]]:
    """The keys' futures. However the context ends, the work that only they need is cancelled."""
    require_connected(client)
    annotations = {kind: dict(values) for kind, values in job.annotations.items()}
    for key, placement in job.placements.items():
        annotations.setdefault("workers", {})[key] = [placement.worker]
        annotations.setdefault("allow_other_workers", {})[key] = not placement.strict
    graph = annotated(job.graph, annotations)
    futures = dict(zip(job.keys, client.get(graph, list(job.keys), sync=False), strict=True))
    try:
        yield futures
    finally:
        for future in futures.values():
            future.release()


def compute(client: Any, job: Job, deliver: Callable[[Hashable, Any], None]) -> None:
    """Hand over each key's value as it arrives. Any error, or Ctrl-C, cancels the rest."""
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    known: set[str] = set()
    essential = {placement.worker for placement in job.placements.values() if placement.strict}
    with submitted(client, job) as futures, outside_the_pool():
        for future in futures.values():
            future.add_done_callback(finished.put)
        while futures:
            try:
                ready = [finished.get(timeout=PATIENCE_SECONDS)]
            except queue.Empty:
                known = roll_call(client, known)
                if not essential <= known:
                    raise LostRowsError from None
                continue
            while len(ready) < _FETCH and not finished.empty():
                ready.append(finished.get())
            for future, value in zip(ready, _fetch(client, ready), strict=True):
                deliver(future.key, value)
                futures.pop(future.key).release()


@contextmanager
def on_each(
    client: Any, workers: Sequence[str], function: Callable[[Any], object], value: object
) -> Iterator[dict[str, Any]]:
    """For each worker, the future of `function(value)` there. The value is uploaded once."""
    pickled, token = cloudpickle.dumps(value), uuid4().hex
    with ExitStack() as stack:
        pieces: dict[Hashable, Any] = {}
        for start in range(0, len(pickled), _PIECE_BYTES):
            key = (f"glr-keep-upload-{token}", start)
            task = Task(key, constant, pickled[start : start + _PIECE_BYTES])
            pieces |= stack.enter_context(submitted(client, Job({key: task}, [key])))
        keys = {worker: (f"glr-keep-{token}", i) for i, worker in enumerate(workers)}
        arguments = [Sealed(function), *pieces.values()]
        graph: Graph = {key: Task(key, _call_unpickled, *arguments) for key in keys.values()}
        placements: Mapping[Hashable, Placement] = {k: Placement(w) for w, k in keys.items()}
        job = Job({**pieces, **graph}, list(graph), placements)
        futures = stack.enter_context(submitted(client, job))
        yield {worker: futures[key] for worker, key in keys.items()}


def _call_unpickled(function: Sealed[Callable[[Any], object]], *pieces: bytes) -> object:
    return function.open()(cloudpickle.loads(b"".join(pieces)))


def ask_each(
    client: Any, futures: Mapping[str, Any], question: Callable[[Any], Value]
) -> dict[str, Value]:
    """What a function says of each worker's future, on that worker."""
    token = uuid4().hex
    workers: dict[Hashable, str] = {(f"glr-keep-ask-{token}", i): w for i, w in enumerate(futures)}
    graph = {key: Task(key, question, futures[worker]) for key, worker in workers.items()}
    placements = {key: Placement(worker, strict=True) for key, worker in workers.items()}
    inputs = {future.key: future for future in futures.values()}
    answers: dict[Hashable, Value] = {}
    compute(client, Job(inputs | graph, list(graph), placements), answers.__setitem__)
    return {workers[key]: answer for key, answer in answers.items()}


def tell_each(client: Any, futures: Mapping[str, Any], action: Callable[[Any], None]) -> None:
    """Apply a function to each worker's future, on that worker, without waiting."""
    from distributed import fire_and_forget

    if client.status == "running":
        for worker, future in futures.items():
            where = {"workers": [worker], "allow_other_workers": True}
            fire_and_forget(
                client.submit(action, future, key=f"glr-keep-free-{uuid4().hex}", **where)
            )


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
