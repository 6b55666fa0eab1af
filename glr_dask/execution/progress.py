"""How far the work has come: a bar where someone is watching, and log lines elsewhere."""

from __future__ import annotations

import logging
import sys
import time
from typing import Any, Self

logger = logging.getLogger("glr_dask")

_QUIET_SECONDS = 1.0  # Short work needs no bar.
_LOG_SECONDS = 10.0


class Progress:
    """One pass. `setting` is True for a bar, False for silence, or "auto".

    `since` is when the work that the pass belongs to began: many short passes are long work too.
    A pass `within` some `Steps` is shown only if it is long itself.
    """

    def __init__(
        self,
        label: str,
        setting: bool | str,
        since: float | None = None,
        within: Steps | None = None,
    ) -> None:
        self.label, self.within = label, within
        self.started = self.logged = time.monotonic()
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.draws = setting is True or bool(setting and watched)
        self.logs = bool(setting) and logger.isEnabledFor(logging.INFO)
        self.quiet_until = 0.0 if setting is True else (since or self.started) + _QUIET_SECONDS
        if within is not None:
            self.label, self.quiet_until = f"{within.label}, {label}", self.started + _QUIET_SECONDS
        self.share, self.n_rows = 0.0, 0
        self.bar: Any = None

    @property
    def is_seen(self) -> bool:
        """Whether it is worth the tasks that follow a pass."""
        return (self.draws or self.logs) and not (self.within and self.within.passes_are_short)

    def advance(self, share: float, n_rows: int) -> None:
        self.share, self.n_rows = min(self.share + share, 1.0), self.n_rows + n_rows
        now = time.monotonic()
        if self.draws:
            if now >= self.quiet_until:
                self._draw()
        elif self.logs and now - self.logged >= _LOG_SECONDS:
            self.logged = now
            logger.info("%s: %.0f%%, %s", self.label, 100 * self.share, self._pace())

    def _pace(self) -> str:
        seconds = max(time.monotonic() - self.started, 1e-9)
        left = seconds * (1 - self.share) / max(self.share, 1e-9)
        return f"{self.n_rows / seconds:,.0f} rows/s, {left:,.0f} s left"

    def _draw(self) -> None:
        if self.bar is None:
            from tqdm.auto import tqdm

            self.bar = tqdm(
                desc=self.label,
                total=1.0,
                initial=self.share,
                unit=self._pace(),
                bar_format="{desc}: {percentage:3.0f}%|{bar}| {unit}",
                miniters=0,
                leave=False,
            )
        self.bar.set_description_str(self.label, refresh=False)
        self.bar.n, self.bar.unit = self.share, self._pace()
        self.bar.update(0)  # Redraws, but no more often than the eye can follow.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        seconds = time.monotonic() - self.started
        if self.bar is not None:
            self.bar.close()
        if self.within is not None:
            self.within.passes_are_short = seconds < _QUIET_SECONDS
            self.within.advance(0.0, 0)
        elif self.bar is None and self.logs and failure is None and self.n_rows:
            logger.info("%s: 100%%, %s rows in %.1f s", self.label, f"{self.n_rows:,}", seconds)


class Steps(Progress):
    """A long job of many passes, shown as a whole: "alpha 12 of 100"."""

    def __init__(
        self, unit: str, count: int, setting: bool | str, since: float | None = None
    ) -> None:
        super().__init__(f"{unit} 1 of {count:,}", setting, since)
        self.unit, self.count = unit, count
        self.passes_are_short = False

    def reach(self, n_done: int) -> None:
        """So many steps are done."""
        self.label = f"{self.unit} {min(n_done + 1, self.count):,} of {self.count:,}"
        self.advance(n_done / self.count - self.share, 0)

    def _pace(self) -> str:
        return f"{time.monotonic() - self.started:,.0f} s so far"
