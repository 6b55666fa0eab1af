"""Memory and time as the data grows, and the speed of a cluster against local threads.

    limited   two workers of 700 MB each fit 10 GB of Parquet; restarts are counted
    ram       one process fits a dataset larger than this machine's memory
    growth    peak memory at ten times the rows and with a row group of 1 GB; time with the rows
    workers   one worker, two workers and two local threads, on 5 million x 50 in 20 files
    wide      one worker and two, on a logistic fit of 4 million rows and about 300,000 levels

Every time is measured on distinct files, in the page cache. The larger datasets are hard links to
those files, which says nothing of a disk, so only their memory is reported. Workers have the
allocator's settings that docs/clusters.md advises. The exit status is 1 if a target is missed at
full scale.
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from math import ceil
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import dask
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Data
from distributed import Client
from harness import best_time, parser, print_row, verdict

import glr_dask as glr

FILES = 20
DATA = Data(rows=5_000_000, width=50)
WIDE = Data(rows=4_000_000, width=2, levels=(300_000, 20_000, 50))
ALLOCATOR = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
}
JOBS = {"least squares": (glr.LinearRegression, "y"), "logistic": (glr.LogisticRegression, "label")}


class Folders:
    """Twenty files, and datasets made of them."""

    def __init__(self, root, scale, seed):
        self.root, self.scale = Path(root), scale
        self.file_rows = max(round(DATA.rows * scale / FILES), 200)
        self.data = Data(FILES * self.file_rows, DATA.width, seed=seed)

    @cached_property
    def files(self):
        def write(part):
            path = self.root / f"source-{part:02}.parquet"
            pq.write_table(self.data.table(self.file_rows, part), path)
            return path

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(write, range(FILES)))

    def linked(self, count):
        folder = self.root / f"linked-{count}"
        if not folder.exists():
            folder.mkdir()
            for i in range(count):
                os.link(self.files[i % FILES], folder / f"part-{i:06}.parquet")
        return folder

    def of_size(self, n_bytes):
        return self.linked(ceil(n_bytes * self.scale / self.files[0].stat().st_size))

    def one_row_group(self, count):
        folder = self.root / "one-row-group"
        folder.mkdir()
        table = pa.concat_tables(map(pq.read_table, self.files[:count]))
        pq.write_table(table, folder / "part.parquet", row_group_size=len(table))
        return folder


def gigabytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e9


def peak_megabytes():
    """Linux's own high-water mark. That of `getrusage` is inherited from the parent process."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def fit(folder, job="least squares"):
    kind, target = JOBS[job]
    return kind(features=DATA.features, progress=False).fit(folder, target)


def measure(folder):
    with dask.config.set(num_workers=2):
        return fit(folder).report_.n_rows, peak_megabytes()


def in_fresh_process(label, folder):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        n_rows, peak = pool.submit(measure, folder).result()
    print_row(label, f"{n_rows:,} rows", f"{gigabytes(folder):.1f} GB", f"peak {peak:.0f} MB")
    return peak


@contextmanager
def cluster(n_workers, memory_limit="auto"):
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    # Starting workers changes our own environment, which later processes would inherit.
    with (
        patch.dict(os.environ),
        dask.config.set(ALLOCATOR),
        Client(n_workers=n_workers, memory_limit=memory_limit, **options) as client,
    ):
        yield client


def limited(folders):
    folder = folders.of_size(10e9)
    with cluster(2, "700MB") as client:
        before = set(client.run(os.getpid).values())
        for job in JOBS:
            report = fit(folder, job).report_
            peak = max(client.run(peak_megabytes).values())
            size, passes = f"{gigabytes(folder):.1f} GB", f"{report.n_passes} passes"
            print_row(job, size, passes, f"worker peak {peak:.0f} MB")
        restarts = len(before - set(client.run(os.getpid).values()))
    yield f"{restarts} workers restarted", "none", restarts == 0


def ram(folders):
    memory = psutil.virtual_memory().total
    folder = folders.of_size(1.25 * memory)
    in_fresh_process("larger than memory", folder)
    ratio = gigabytes(folder) * 1e9 / memory
    yield f"the data is {ratio:.2f}x the memory", "over 1x", ratio > 1


def growth(folders):
    peak = in_fresh_process("1x the rows", folders.linked(FILES))
    more_peak = in_fresh_process("10x the rows", folders.linked(10 * FILES))
    group_peak = in_fresh_process("one row group", folders.one_row_group(FILES // 2))
    for what, found in [("10x the rows", more_peak), ("one row group", group_peak)]:
        yield f"memory with {what}: {found / peak - 1:+.0%}", "under +20%", found < 1.2 * peak
    times = []
    for count in (FILES // 10, FILES):
        times.append(best_time(partial(fit, folders.linked(count)), least=2)[0])
        print_row("distinct files", f"{count * folders.file_rows:,} rows", f"{times[-1]:.2f} s")
    ratio = times[1] / times[0]
    yield f"time with 10x the rows: {ratio:.1f}x", "at most 12x", ratio <= 12


def workers(folders):
    def timed(label):
        found = {}
        for job in JOBS:  # The best of several runs, so the workers' imports do not count.
            found[job] = best_time(partial(fit, folders.linked(FILES), job), least=3)
            print_row(job, label, f"{found[job][0]:.2f} s")
        return found

    with dask.config.set(num_workers=2):
        threads = timed("2 local threads")
    with cluster(1):
        one = timed("1 worker")
    with cluster(2):
        two = timed("2 workers")
    for job in JOBS:
        cost, gain = two[job][0] / threads[job][0], one[job][0] / two[job][0]
        same = np.array_equal(two[job][1].coef_, threads[job][1].coef_)
        yield f"{job}: 2 workers take {cost:.2f}x the threads' time", "at most 1.25x", cost <= 1.25
        yield f"{job}: 2 workers are {gain:.2f}x as fast as 1", "at least 1.6x", gain >= 1.6
        yield f"{job}: workers and threads give the same bits: {same}", "True", same


def wide(folders):
    data = replace(WIDE.scaled(folders.scale), seed=folders.data.seed)
    folder = replace(data, file_rows=-(-data.rows // 16)).parquet()

    def timed(n_workers):
        model = glr.LogisticRegression(C=0.1, features=data.features, progress=False)
        with cluster(n_workers) as client:
            seconds, _ = best_time(partial(model.fit, folder, "label"), least=2)
            peak = max(client.run(peak_megabytes).values())
        shape = f"{data.rows:,} rows, {len(model.terms_):,} terms"
        print_row(f"workers: {n_workers}", shape, f"{seconds:.2f} s", f"worker peak {peak:.0f} MB")
        return seconds, model.coef_

    (one, first), (two, second) = timed(1), timed(2)
    same = np.array_equal(first, second)
    yield f"2 workers are {one / two:.2f}x as fast as 1", "at least 1.5x", one / two >= 1.5
    yield f"1 worker and 2 give the same bits: {same}", "True", same


PARTS = {part.__name__: part for part in (limited, ram, growth, workers, wide)}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    options = arguments.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        arguments.error(f"no part is named {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    missed = False
    with TemporaryDirectory(prefix="glr-dask-scale-") as root:
        folders = Folders(root, options.scale, options.seed)
        for name in options.parts or PARTS:
            print(f"\n{name}", flush=True)
            for finding, target, met in PARTS[name](folders):
                print(f"{verdict(met)}: {finding} (target: {target})", flush=True)
                missed |= not met
    return int(missed and options.scale == 1)


if __name__ == "__main__":
    sys.exit(main())
