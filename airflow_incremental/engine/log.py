"""The log of a run, written to be read from top to bottom."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from airflow_incremental.engine.result import Mode, Result, SchemaChange

PROGRESS_SECONDS = 15.0


class Log(Protocol):
    def info(self, message: str, /, *args: object) -> object: ...
    def warning(self, message: str, /, *args: object) -> object: ...


class RunLog:
    """
    Logs each fact as it becomes known, and gathers them into the result.

    :param redact: hides secrets in text that leaves the run.
    :ivar detail: says how far the current step has come, if that can be known.
    """

    def __init__(self, target: str, log: Log, redact: Callable[[str], str]) -> None:
        self.result = Result(target)
        self.compiled_sql = ""
        self.redact = redact
        self._log = log
        self.current_step: str | None = None
        self.detail: Callable[[], str] | None = None
        self._started = self._step_started = self._last_progress = time.monotonic()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        self.current_step = name
        self._step_started = self._last_progress = time.monotonic()
        try:
            yield
            # After a failure it stays, to say where that happened.
            self.current_step = None
        finally:
            timings = self.result.timings
            timings[name] = round(timings.get(name, 0) + time.monotonic() - self._step_started, 4)

    def progress(self) -> None:
        now = time.monotonic()
        if now - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = now
            done = f"{self.detail()} in " if self.detail else ""
            self.say(f"Still working: {self.current_step or 'waiting'}, {done}{now - self._step_started:.0f} s so far")

    def say(self, text: str) -> None:
        self._log.info("%s", self.redact(text))

    def warn(self, text: str) -> None:
        self.result.warnings.append(text)
        self._log.warning("%s", text)

    def mode(self, mode: Mode, reason: str) -> None:
        self.result.mode, self.result.reason = mode, reason
        self.say(f"{self.result.target}: {mode} run, because {reason}")

    def sql(self, title: str, sql: str) -> None:
        self._log.info(f"::group::{title}")
        self.say(sql.strip())
        self._log.info("::endgroup::")

    def compiled(self, sql: str) -> None:
        self.compiled_sql = self.redact(sql.strip())
        self.sql("Compiled SQL", sql)

    def schema_changes(self, changes: list[SchemaChange]) -> None:
        self.result.schema_changes = changes
        for change in changes:
            self.say(f"Schema change: {change}")

    def stop_clock(self) -> None:
        self.result.duration = round(time.monotonic() - self._started, 4)

    def summary(self, *, has_checkpoint: bool) -> None:
        result = self.result
        self.say(
            f"Rows: {result.rows_read:,} read, {result.rows_inserted:,} inserted, {result.rows_updated:,} updated, "
            f"{result.rows_deleted:,} deleted, {result.rows_unchanged:,} unchanged"
        )
        if has_checkpoint:
            self.say(f"Checkpoint after: {'none' if result.checkpoint_after is None else result.checkpoint_after}")
        steps = ", ".join(f"{name} {seconds:.3f}" for name, seconds in result.timings.items())
        self.say(f"Committed. Time: {result.duration:.3f} s ({steps})")
