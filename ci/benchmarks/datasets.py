"""Seeded data. Parquet is written once, to the temporary folder, with pyarrow's defaults."""

import hashlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp
from scipy.special import expit

CACHE = Path(tempfile.gettempdir(), "glr-dask-benchmarks")


@dataclass(frozen=True)
class Data:
    """Numeric columns x0, x1, ..., text columns c0, c1, ..., and a target for each family."""

    rows: int
    width: int = 20
    levels: tuple[int, ...] = ()
    skew: float = 0.7  # A level's frequency is its rank to minus this power.
    prefix: str = "v"  # Of every level's name.
    intercept: float = 0.3
    file_rows: int = 250_000
    group_rows: int | None = None  # In a row group.
    correlation: float = 0.6  # Between neighbouring columns.
    decades: float = 0  # The columns' scales span this many powers of ten.
    null_share: float = 0
    dtype: str = "float64"
    compression: str = "snappy"
    seed: int = 0

    @property
    def numeric(self):
        return [f"x{j}" for j in range(self.width)]

    @property
    def categorical(self):
        return [f"c{j}" for j in range(len(self.levels))]

    @property
    def features(self):
        return self.numeric + self.categorical

    def scaled(self, scale):
        """Fewer rows, and fewer terms where the rows would otherwise not determine them."""
        if scale == 1:
            return self
        rows = max(round(self.rows * scale), 1_000)
        levels = tuple(min(count, max(rows // 300, round(count * scale))) for count in self.levels)
        width = min(self.width, rows // 20) if self.width < self.rows else round(self.width * scale)
        return replace(self, rows=rows, width=width, levels=levels)

    def draw(self, rows, part=0):
        """The numeric features, one to a row of the matrix, and the other columns by name."""
        truth, rng = np.random.default_rng(self.seed), np.random.default_rng([self.seed, 1, part])
        slopes = truth.normal(size=self.width) / np.sqrt(self.width)
        slopes[1::2] = 0
        x = rng.standard_normal((self.width, rows))
        for j in range(1, self.width):
            x[j] *= np.sqrt(1 - self.correlation**2)
            x[j] += self.correlation * x[j - 1]
        eta, others = slopes @ x + self.intercept, {}
        for name, count in zip(self.categorical, self.levels, strict=True):
            frequency = np.arange(1, count + 1) ** -self.skew
            codes = rng.choice(count, rows, p=frequency / frequency.sum())
            eta += truth.normal(scale=0.2, size=count)[codes]
            others[name] = pa.array([f"{self.prefix}{level:04}" for level in range(count)]).take(
                codes
            )
        noisy, mean = eta + rng.standard_normal(rows), np.exp(eta / 2)
        latent = eta + rng.logistic(size=rows)
        others |= {
            "y": noisy,
            "share": expit(noisy),
            "label": (latent > 0).astype("int8"),
            "grade": np.digitize(latent, [-1, 0, 1]).astype("int8"),
            "count": rng.poisson(mean).astype("int16"),
            "amount": rng.gamma(2, mean / 2),
            "weight": rng.integers(1, 5, rows, "int8"),
            "fold": rng.integers(5, size=rows, dtype="int8"),
            "shop": rng.integers(500, size=rows, dtype="int16"),
        }
        x *= np.logspace(-self.decades / 2, self.decades / 2, self.width)[:, None]
        return x.astype(self.dtype, copy=False), others

    def table(self, rows, part=0):
        x, others = self.draw(rows, part)
        rng = np.random.default_rng([self.seed, 2, part])
        if self.null_share:
            x = [pa.array(column, mask=rng.random(rows) < self.null_share) for column in x]
        return pa.table(dict(zip(self.numeric, x, strict=True)) | others)

    def arrays(self, names):
        """A row-major matrix of the numeric features, then the named columns."""
        x, others = self.draw(self.rows)
        return np.ascontiguousarray(x.T), *(others[name] for name in names)

    def files(self, layout, write):
        """A folder that `write(table, folder, part)` fills, unless an earlier run has."""
        folder = CACHE / f"{self.rows}x{self.width}-{layout}-{digest(self)}"
        finished = folder.with_suffix(".finished")

        def write_part(part):
            rows = min(self.file_rows, self.rows - part * self.file_rows)
            write(self.table(rows, part), folder, part)

        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            write_part(0)  # Alone, as it creates a Delta table.
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(write_part, range(1, -(-self.rows // self.file_rows))))
            finished.touch()
        return folder

    def parquet(self):
        def write(table, folder, part):
            file = folder / f"part-{part:05}.parquet"
            pq.write_table(table, file, self.group_rows, compression=self.compression)

        return self.files("parquet", write)


class Gappy(Data):
    """Its nulls reach a peer as NaN. Those of other data are dropped while loading."""


class Overdispersed(Data):
    """The counts are negative binomial, with a theta of 2."""

    def draw(self, rows, part=0):
        x, others = super().draw(rows, part)
        counts = np.random.default_rng([self.seed, 3, part]).poisson(others["amount"])
        return x, others | {"count": counts}


class Ratings(Data):
    """The features are small whole numbers."""

    def table(self, rows, part=0):
        x, others = self.draw(rows, part)
        return pa.table(dict(zip(self.numeric, x.round().astype("int8"), strict=True)) | others)


class Classes(Data):
    """`grade` has eighty classes."""

    def draw(self, rows, part=0):
        x, others = super().draw(rows, part)
        slopes = np.random.default_rng(self.seed).normal(scale=0.2, size=(80, self.width))
        noise = np.random.default_rng([self.seed, 3, part]).gumbel(size=(80, rows))
        return x, others | {"grade": np.argmax(slopes @ x + noise, axis=0)}


class Targets(Data):
    """Thirty more targets."""

    names = tuple(f"y{k}" for k in range(30))

    def draw(self, rows, part=0):
        x, others = super().draw(rows, part)
        slopes = np.random.default_rng(self.seed).normal(size=(len(self.names), self.width))
        return x, others | dict(zip(self.names, slopes @ x + others["y"], strict=True))


@dataclass(frozen=True)
class Sorted(Data):
    """The rows are in the order of one column, across all files."""

    by: str = "c0"

    def table(self, rows, part=0):
        return _in_order(self).slice(part * self.file_rows, rows)


@lru_cache(1)
def _in_order(data):
    return Data.table(data, data.rows).sort_by(data.by)


class Words(Data):
    """A sparse bag of words: thirty draws a row, from columns of very unequal frequency."""

    def arrays(self, names):
        rng, draws = np.random.default_rng(self.seed), 30
        words = (self.width ** rng.random(self.rows * draws)).astype("int32") - 1
        rows = np.repeat(np.arange(self.rows, dtype="int32"), draws)
        x = sp.csr_matrix((np.ones(len(words)), (rows, words)), (self.rows, self.width))
        latent = x @ rng.normal(scale=0.3, size=self.width) + rng.logistic(size=self.rows)
        return x, (latent > 0).astype(float)


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]
