"""How far a pass has come: a bar where someone is watching, and log lines elsewhere."""

from __future__ import annotations

import logging
import sys
import time
from typing import Any

logger = logging.getLogger("glr_dask")

_QUIET_SECONDS = 1.0  # Short work needs no bar.
_LOG_SECONDS = 10.0


class Progress:
    """One pass. `setting` is True for a bar, False for silence, or "auto"."""

    def __init__(self, label: str, setting: bool | str) -> None:
        self.label, self.setting = label, setting
        self.started = self.logged = time.monotonic()
        self.share, self.n_rows = 0.0, 0
        self.bar: Any = None

    def advance(self, share: float, n_rows: int) -> None:
        self.share, self.n_rows = min(self.share + share, 1.0), self.n_rows + n_rows
        now = time.monotonic()
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if self.setting is True or (self.setting and watched):
            if self.setting is True or now - self.started > _QUIET_SECONDS:
                self._draw()
        elif self.setting and now - self.logged > _LOG_SECONDS:
            self.logged = now
            logger.info("%s: %.0f%%, %s", self.label, 100 * self.share, self._pace())

    def _pace(self) -> str:
        seconds = max(time.monotonic() - self.started, 1e-9)
        left = seconds * (1 - self.share) / max(self.share, 1e-9)
        return f"{self.n_rows / seconds:,.0f} rows/s, {left:,.0f} s left"

    def _draw(self) -> None:
        if self.bar is None:
            from tqdm.auto import tqdm

            layout = "{desc}: {percentage:3.0f}%|{bar}| {unit}"
            self.bar = tqdm(total=1.0, desc=self.label, leave=False, bar_format=layout, unit="")
        self.bar.n, self.bar.unit = self.share, self._pace()
        self.bar.refresh()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()
        elif self.setting and failure is None and self.n_rows:
            seconds = time.monotonic() - self.started
            logger.info("%s: 100%%, %s rows in %.1f s", self.label, f"{self.n_rows:,}", seconds)
