"""Clusters started as an operator starts them, and schedulers that are not there."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client
from numpy.testing import assert_allclose

import glr_dask as glr
from glr_dask.cli import main
from glr_dask.errors import ClusterError
from glr_dask.execution import cluster
from tests.clusters import FEATURES, eventually, least_squares, reserved_port, write_sample

PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Operator(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.file = folder, folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", str(self.file))

    def start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *arguments, *PRIVATE]
        process = subprocess.Popen(command, cwd=self.folder, env=os.environ | environment)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_worker(self, **environment):
        options = ["--scheduler-file", str(self.file), "--nthreads", "1", "--no-nanny"]
        options += ["--local-directory", str(self.folder)]
        return self.start("worker", *options, **environment)


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    with Operator(tmp_path_factory.mktemp("cluster")) as operator:
        operator.start_worker()
        operator.start_worker()
        yield operator


@pytest.fixture
def client(operator):
    assert eventually(operator.file.exists)
    with Client(scheduler_file=str(operator.file)) as client:
        assert eventually(lambda: len(client.nthreads()) == 2)
        yield client


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("data"))


def fit_arguments(data, output, address):
    model = ["--target", "y", "--features", "a,b,c"]
    return ["fit", str(data), *model, "--json", "--output", str(output), "--scheduler", address]


def test_command_line_fits_on_the_workers(client, data, tmp_path):
    arguments = fit_arguments(data, tmp_path / "model.json", client.scheduler.address)
    done = subprocess.run(
        [sys.executable, "-m", "glr_dask", *arguments], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    found = list(json.loads(done.stdout)["coefficients"].values())
    assert_allclose(found, least_squares(pd.read_parquet(data)))
    assert "100%, 2,800 rows" in done.stderr
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_worker_without_the_package_is_an_error(operator, client, data, tmp_path):
    (tmp_path / "glr_dask.py").write_text("raise ModuleNotFoundError(\"No module 'glr_dask'\")")
    worker = operator.start_worker(PYTHONPATH=str(tmp_path))
    try:
        assert eventually(lambda: len(client.nthreads()) == 3)
        with pytest.raises(ClusterError, match="has no glr_dask.*Install the same version"):
            glr.LinearRegression(features=FEATURES).fit(data, "y")
    finally:
        worker.kill()


@pytest.mark.parametrize("when", ["before the fit", "during a pass"])
def test_frozen_scheduler_is_an_error(operator, client, data, monkeypatch, when):
    def freeze_and_compute(*arguments, compute=cluster.compute):
        monkeypatch.setattr(cluster, "ANSWER_SECONDS", 0.3)
        monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.1)
        operator.scheduler.send_signal(signal.SIGSTOP)
        compute(*arguments)

    if when == "before the fit":
        monkeypatch.setattr(cluster, "ANSWER_SECONDS", 0.3)
        operator.scheduler.send_signal(signal.SIGSTOP)
    else:
        monkeypatch.setattr(cluster, "compute", freeze_and_compute)
    try:
        with pytest.raises(ClusterError, match=r"scheduler does not answer \(.+\)"):
            glr.LinearRegression(features=FEATURES).fit(data, "y")
    finally:
        operator.scheduler.send_signal(signal.SIGCONT)


def test_scheduler_that_dies_during_a_pass_is_an_error(data, tmp_path, monkeypatch):
    def kill_and_compute(*arguments, compute=cluster.compute):
        operator.scheduler.kill()
        compute(*arguments)

    monkeypatch.setattr(cluster, "compute", kill_and_compute)
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.1)
    with Operator(tmp_path) as operator:
        assert eventually(operator.file.exists)
        client = Client(scheduler_file=str(operator.file), timeout=5)
        with client, pytest.raises(ClusterError, match="The Dask scheduler"):
            glr.LinearRegression(features=FEATURES).fit(data, "y")


@pytest.mark.parametrize("listens", [False, True], ids=["closed port", "silent socket"])
def test_address_that_does_not_answer(data, tmp_path, monkeypatch, listens):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with reserved_port() as port:
        if listens:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        result = CliRunner().invoke(main, fit_arguments(data, tmp_path / "model.json", address))
    assert result.exit_code == 1
    assert f"scheduler at {address} does not answer" in result.stderr
    assert not (tmp_path / "model.json").exists()
