"""A cell is a task on some data, held in some way. It is timed from the input to the answer."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from datasets import CACHE, Data
from holders import parquet
from peers import FromFiles
from tasks import Fit

OURS, READING = "glr_dask", "reading"


@dataclass(frozen=True)
class Cell:
    task: Fit
    data: Data
    holder: Callable = parquet
    our_runs = 2  # At least. The first loads compiled loops, and a cluster's workers import.

    @property
    def peers(self):
        return list(self.task.peers)

    def adjusted(self, scale, seed):
        return replace(self, data=replace(self.data.scaled(scale), seed=seed))

    def hold(self):
        return self.holder(self.data, self.task.columns)

    def contestant(self, name, held):
        """The function to time."""
        if name == READING:
            return held.read
        if name == OURS:
            ours = self.task.ours(self.data, held.features)
            return lambda: ours(*held.arguments)
        theirs = self.task.theirs(self.data, name)
        if isinstance(theirs, FromFiles):
            return lambda: theirs.fit(held.arguments[0], self.data, self.task.target)
        return lambda: theirs(*held.load())


class Command(Cell):
    """Least squares from a shell, imports and all. The peer is a script of its own."""

    def contestant(self, name, held):
        if name == READING:
            return held.read
        folder, target = held.arguments
        if name == OURS:
            options = ["--target", target, "--features", ",".join(held.features), "--json"]
            command = ["-m", "glr_dask", "fit", folder, *options, "-o", CACHE / "model.json"]
            return lambda: np.array([*json.loads(python(*command))["coefficients"].values()])
        script = (
            "import loading, peers; from datasets import Data; "
            f"arrays = loading.load({str(folder)!r}, {self.data!r}, [{target!r}]); "
            "print(peers.cholesky(*arrays).tolist())"
        )
        return lambda: np.array(json.loads(python("-c", script)))


class ColdCommand(Command):
    """The first run after installing, when no loop has been compiled."""

    our_runs = 1

    def contestant(self, name, held):
        command = super().contestant(name, held)

        def cold():
            with TemporaryDirectory() as empty, patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
                return command()

        return cold


def python(*arguments):
    command, here = [sys.executable, *arguments], Path(__file__).parent
    return subprocess.run(command, cwd=here, capture_output=True, check=True).stdout
