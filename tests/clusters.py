"""Tools for the tests that start clusters."""

import socket
import time

import numpy as np
import pandas as pd

from tests.helpers import sample_frame, write_files

FEATURES = ["a", "b", "c"]


def write_sample(folder, seed=0):
    """Enough files for four tasks in a pass."""
    return write_files(sample_frame(2800, seed), folder, 62)


def least_squares(frame):
    design = np.c_[np.ones(len(frame)), frame.a, frame.b, pd.get_dummies(frame.c).iloc[:, 1:]]
    return np.linalg.lstsq(design.astype(float), frame.y)[0]


def eventually(condition, seconds=60):
    """Whether a condition comes true before patience runs out."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def local_cluster(n_workers=2):
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def threaded_client(**options):
    """A client of one worker that is a thread of this process."""
    from distributed import Client

    private = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    return Client(processes=False, scheduler_kwargs={"dashboard": False}, **private, **options)


def reserved_port():
    """A socket that is bound but does not listen, so that connections to it are refused."""
    reserved = socket.socket()
    reserved.bind(("127.0.0.1", 0))
    return reserved
