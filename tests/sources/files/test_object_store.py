"""Object stores: s3fs against moto's server, and a file system that fails on request."""

import gzip
import logging
import pickle
import sys
import threading
import traceback
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import cloudpickle
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from deltalake import DeltaTable, write_deltalake
from distributed import Client
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer
from numpy.testing import assert_allclose
from pyarrow.fs import S3FileSystem
from pyiceberg.catalog.sql import SqlCatalog

import glr_dask as glr
from glr_dask.sources.files import filesystem
from glr_dask.sources.files.filesystem import FileSystem
from glr_dask.sources.files.formats import parquet
from tests.clusters import FEATURES, least_squares, local_cluster
from tests.helpers import coefficients, sample_frame

SECRETS = {"key": "MADEUPKEY123", "secret": "made/up+secret456", "token": "made-up-token789"}
FRAME = sample_frame()


def leaks(text):
    return [secret for secret in SECRETS.values() if secret in text]


@pytest.fixture(scope="module")
def options():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        # Even a file system that was wrongly given no options must stay on this server.
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
            patch.setenv(name, "/dev/null")
        yield SECRETS | {"endpoint_url": endpoint}
    server.stop()


@pytest.fixture
def s3(options):
    return fsspec.filesystem("s3", **options, skip_instance_cache=True, use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    name = f"s3://test-{uuid4().hex}"
    s3.mkdir(name)
    for day in range(3):
        s3.pipe(f"{name}/data/day={day}/part.parquet", FRAME[200 * day :][:200].to_parquet())
    return name


@pytest.fixture
def scan(bucket, options):
    return glr.scan_parquet(f"{bucket}/data", storage_options=options)


def fit_store_and_predict(s3, bucket, scan):
    model = glr.LinearRegression(features=FEATURES)
    for store, read in [(None, 3), (f"{bucket}/store", 3), (f"{bucket}/store", 0)]:
        assert_allclose(coefficients(model.fit(scan, "y", store=store)), least_squares(FRAME))
        assert model.report_.files_read == read
    expected = model.predict(FRAME)
    assert_allclose(model.predict(scan).compute(), expected)
    for overwrite in (False, True):
        model.predict_parquet(scan, f"{bucket}/scored", keep=["a"], overwrite=overwrite)
    scored = pd.read_parquet(f"{bucket}/scored".removeprefix("s3://"), filesystem=s3)
    assert_allclose(scored, FRAME[["a"]].assign(prediction=expected))
    return model


def test_everything_works_on_s3_and_keeps_no_credential(s3, bucket, scan, options, caplog):
    with caplog.at_level(logging.DEBUG, "glr_dask"):
        model = fit_store_and_predict(s3, bucket, scan)
    model.save(f"{bucket}/model.json", storage_options=options)
    loaded = glr.load(f"{bucket}/model.json", storage_options=options)
    assert_allclose(coefficients(loaded), coefficients(model))
    entries = [zlib.decompress(s3.cat(path)).decode() for path in s3.find(f"{bucket}/store")]
    assert len(entries) == 3
    graph = dict(model.predict(scan).dask)
    shown = [scan, model, vars(model), model.summary(), model.report_, graph, caplog.text]
    assert not leaks(str([*shown, *entries, s3.cat(f"{bucket}/model.json")]))


def test_workers_use_s3_and_log_no_credential(s3, bucket, scan):
    with local_cluster(1) as workers, Client(workers) as client:
        model = fit_store_and_predict(s3, bucket, scan)
        s3.pipe(f"{bucket}/data/day=3/part.parquet", b"PAR1 and then nothing of use")
        with pytest.raises(glr.DataError, match="day=3") as failure:
            model.fit(scan, "y")
        logs = str([client.get_worker_logs(), client.get_scheduler_logs(), client.get_events()])
    assert "day=3" in logs
    assert not leaks(logs + "".join(traceback.format_exception(failure.value)))


def test_text_and_an_alias_of_the_scheme(s3, bucket, options):
    s3.pipe(f"{bucket}/data/day=3/part.csv.gz", gzip.compress(FRAME.to_csv().encode()))
    alias = bucket.replace("s3:", "s3a:")
    scan = glr.scan_parquet([f"{alias}/data", f"{bucket}/data/day=0"], storage_options=options)
    model = glr.LinearRegression(features=FEATURES).fit(scan, "y", store=f"{alias}/store")
    assert_allclose(coefficients(model), least_squares(FRAME))
    assert model.report_.n_rows == 2 * len(FRAME)
    with pytest.raises(FileExistsError):
        model.predict_parquet(scan, f"{bucket}/data/scored")


def test_tables_and_datasets_on_s3(bucket, options):
    key, secret, endpoint = (options[name] for name in ("key", "secret", "endpoint_url"))
    rows, model = pa.table(FRAME), glr.LinearRegression(features=FEATURES)
    settings = {"access_key_id": key, "secret_access_key": secret, "endpoint_url": endpoint}
    settings |= {"allow_http": "true", "region": "us-east-1"}
    for _ in range(2):
        write_deltalake(
            f"{bucket}/d", rows, partition_by="c", mode="overwrite", storage_options=settings
        )
    delta = DeltaTable(f"{bucket}/d", storage_options=settings)
    settings = {"s3.access-key-id": key, "s3.secret-access-key": secret, "s3.endpoint": endpoint}
    settings |= {"s3.region": "us-east-1", "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    with SqlCatalog("test", uri="sqlite:///:memory:", warehouse=bucket, **settings) as catalog:
        catalog.create_namespace("n")
        (iceberg := catalog.create_table("n.t", rows.schema)).append(rows)
    arrow = S3FileSystem(
        access_key=key, secret_key=secret, endpoint_override=endpoint, region="us-east-1"
    )
    scan = partial(glr.scan_parquet, storage_options=options)
    inputs = {
        "d": [delta, delta.to_pyarrow_dataset(), scan(f"{bucket}/d")],
        "n/t": [iceberg, scan(f"{bucket}/n/t")],
        "data": [ds.dataset(f"{bucket[5:]}/data", filesystem=arrow)],
    }
    for folder, forms in inputs.items():
        for data in forms:
            assert_allclose(coefficients(model.fit(data, "y")), least_squares(FRAME))
            assert (model.report_.n_rows, model.report_.paths) == (600, [f"{bucket}/{folder}"])
            sent = cloudpickle.loads(cloudpickle.dumps(model.predict(data)))
            assert len(sent.compute()) == 600
    with pytest.raises(glr.DataError, match="Delta table"):
        model.fit(ds.dataset(f"{bucket[5:]}/d", filesystem=arrow), "y")


def test_a_web_server(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(tmp_path / f"{path[-4:]}.csv")

    for name, rows in {"head": FRAME[:99], "tail": FRAME[99:]}.items():
        rows.to_csv(tmp_path / f"{name}.csv")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/a.csv?key={n}" for n in ("head", "tail")]
        try:
            model = glr.LinearRegression(features=FEATURES).fit(urls, "y")
        finally:
            server.shutdown()
    assert_allclose(coefficients(model), least_squares(FRAME))


def test_rewritten_object_is_read_again(s3, bucket, scan):
    model = glr.LinearRegression(features=FEATURES).fit(scan, "y", store=f"{bucket}/store")
    new = sample_frame(200, seed=5)
    s3.pipe(f"{bucket}/data/day=0/part.parquet", new.to_parquet())
    model.fit(scan, "y", store=f"{bucket}/store")
    assert_allclose(coefficients(model), least_squares(pd.concat([new, FRAME[200:]])))
    assert model.report_.files_read == 1


@pytest.mark.parametrize(("path", "extra"), [("/nothing", {}), ("-no/x", {}), ("", {"oops": 1})])
def test_errors_name_the_url_but_no_credential(bucket, options, path, extra):
    scan = glr.scan_parquet(bucket + path, storage_options=options | extra)
    with pytest.raises((glr.DataError, OSError), match=bucket) as failure:
        glr.LinearRegression().fit(scan, "y")
    assert not leaks("".join(traceback.format_exception(failure.value)))


def test_missing_package_fails_in_the_task_and_not_on_the_way(bucket, options, monkeypatch):
    sent = pickle.dumps(FileSystem(bucket, options))
    monkeypatch.setitem(sys.modules, "s3fs.core", None)
    files = pickle.loads(sent)
    with pytest.raises(OSError, match="A worker cannot open the file system.*s3fs"):
        files.call("ls", files.root)


class Flaky(MemoryFileSystem):
    """Raises `errors`, one for each read, and then works."""

    protocol, store, pseudo_dirs = "flaky", {}, [""]
    errors, reads = [], 0

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("flaky://"))

    def cat_file(self, path, start=None, end=None):
        Flaky.reads += 1
        if error := Flaky.errors and Flaky.errors.pop(0):
            raise error
        return super().cat_file(path, start, end)


@pytest.fixture
def flaky(monkeypatch):
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    monkeypatch.setattr(filesystem, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(parquet, "SMALL_BYTES", 0)  # So that it is read in several requests.
    Flaky.errors, Flaky.reads = [], 0
    Flaky().pipe("/data/part.parquet", FRAME.to_parquet())
    return glr.scan_parquet("flaky:///data", storage_options=SECRETS)


def test_every_read_may_fail_three_times(flaky):
    Flaky.errors = [ConnectionResetError(), TimeoutError(), RuntimeError("503"), None] * 100
    model = glr.LinearRegression(features=FEATURES).fit(flaky, "y")
    assert_allclose(coefficients(model), least_squares(FRAME))


@pytest.mark.parametrize("good_reads", [0, 1, 2])
@pytest.mark.parametrize(("kind", "attempts"), [(ConnectionResetError, 4), (PermissionError, 1)])
def test_retries_are_bounded_and_the_error_is_scrubbed(flaky, kind, attempts, good_reads):
    Flaky.errors = [None] * good_reads + [kind(f"refused {SECRETS}")] * 100
    with pytest.raises(OSError, match="Cannot access flaky:///data/part.parquet") as failure:
        glr.LinearRegression(features=FEATURES).fit(flaky, "y")
    assert Flaky.reads == good_reads + attempts
    assert not leaks("".join(traceback.format_exception(failure.value)))


def test_data_errors_are_not_retried(flaky):
    Flaky().pipe("/data/part.parquet", b"This is no Parquet file.")
    with pytest.raises(glr.DataError, match="cannot be read as Parquet"):
        glr.LinearRegression().fit(flaky, "y")
    assert Flaky.reads == 1


@pytest.mark.parametrize(
    "url",
    [
        "flaky://user:hid/den@host/data",
        "flaky://user:hid%2Fden@host/data",
        "flaky://host/data?version=2&sig=hid%2Fden",
    ],
)
def test_secrets_in_a_url_are_hidden(flaky, url):
    assert "hid" not in repr(glr.scan_parquet(url))
    assert "hid" not in FileSystem(url).scrub(f"cannot open {url} with hid/den")


def test_folder_named_like_a_key_keeps_its_name(flaky):
    scan = glr.scan_parquet("flaky:///minio-data", storage_options={"key": "minio"})
    assert "minio-data" in repr(scan)
