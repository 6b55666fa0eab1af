"""Seeded data. Parquet is written once, to the temporary folder, with pyarrow's defaults."""

import hashlib
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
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
    file_rows: int = 250_000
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
        levels = tuple(min(count, rows // 300) for count in self.levels)
        return replace(self, rows=rows, width=min(self.width, rows // 20), levels=levels)

    def draw(self, rows, part=0):
        """The numeric features, one to a row of the matrix, and the other columns by name."""
        truth, rng = np.random.default_rng(self.seed), np.random.default_rng([self.seed, 1, part])
        slopes = truth.normal(size=self.width) / np.sqrt(self.width)
        slopes[1::2] = 0
        x = rng.standard_normal((self.width, rows))
        for j in range(1, self.width):
            x[j] *= np.sqrt(1 - self.correlation**2)
            x[j] += self.correlation * x[j - 1]
        eta, others = slopes @ x + 0.3, {}
        for name, count in zip(self.categorical, self.levels, strict=True):
            frequency = np.arange(1, count + 1) ** -0.7
            codes = rng.choice(count, rows, p=frequency / frequency.sum())
            eta += truth.normal(scale=0.2, size=count)[codes]
            others[name] = pa.array([f"v{level:04}" for level in range(count)]).take(codes)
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

    def parquet(self):
        folder = CACHE / f"{self.rows}x{self.width}-{digest(self)}"

        def write(part):
            table = self.table(min(self.file_rows, self.rows - part * self.file_rows), part)
            pq.write_table(table, folder / f"part-{part:05}.parquet", compression=self.compression)

        if not (folder / "_SUCCESS").exists():
            folder.mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(write, range(-(-self.rows // self.file_rows))))
            (folder / "_SUCCESS").touch()
        return folder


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
