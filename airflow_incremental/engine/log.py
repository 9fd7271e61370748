"""The log of a run, written to be read from top to bottom."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

from airflow_incremental.engine.result import (
    Batches,
    Counts,
    Method,
    Mode,
    Result,
    SchemaChange,
    left_out,
    rows_in_words,
)
from airflow_incremental.errors import IncrementalError

PROGRESS_SECONDS = 15.0


class Logger(Protocol):
    def info(self, message: str, /, *args: object) -> object: ...
    def warning(self, message: str, /, *args: object) -> object: ...


class RunLog:
    """
    Logs each fact as it becomes known, and notes it in the result. No step of a run reads them back.

    :param redact: hides secrets in text that leaves the run.
    :ivar detail: says how far the current step has come, if that can be known.
    :ivar is_incremental: the run built on stored rows, which hooks after the commit are told. It is kept here
        because a unit whose reply to COMMIT is lost returns no scope.
    """

    def __init__(self, target: str, logger: Logger, redact: Callable[[str], str]) -> None:
        self.result = Result(target)
        self.compiled_sql = ""
        # A template can also give no SQL at all.
        self.is_rendered = False
        self.batches: Batches | None = None
        self.is_incremental = False
        self.redact = redact
        self._logger = logger
        self._step = "waiting"
        self.detail: Callable[[], str] | None = None
        self._started = self._step_started = self._last_progress = time.monotonic()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time the block, and name it in reports of progress and in an error that it raises."""
        outer, started = self._step, time.monotonic()
        self._step, self._step_started, self._last_progress = name, started, started
        try:
            yield
        except IncrementalError as error:
            error.step = error.step or name
            raise
        finally:
            self._step, timings = outer, self.result.timings
            timings[name] = round(timings.get(name, 0) + time.monotonic() - started, 4)

    def progress(self) -> None:
        now = time.monotonic()
        if now - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = now
            done = f"{self.detail()} in " if self.detail else ""
            self.say(f"Still working: {self._step}, {done}{now - self._step_started:.0f} s so far")

    def say(self, text: str) -> None:
        self._logger.info("%s", self.redact(text))

    def warn(self, text: str) -> None:
        self.result.warnings.append(text)
        self._logger.warning("%s", text)

    def mode(self, mode: Mode, reason: str) -> None:
        self.result.mode, self.result.reason = mode, reason
        self.say(f"{self.result.target}: {mode} run, because {reason}")

    def method(self, method: Method, reason: str, source_changes: dict[str, int | None]) -> None:
        self.result.method, self.result.reason, self.result.source_changes = method, self.redact(reason), source_changes
        if counted := [f"{table} {changes:,}" for table, changes in source_changes.items() if changes is not None]:
            self.say(f"Rows changed in the sources: {', '.join(counted)}")
        self.say(f"Method: {method}, because {reason}")

    def sql(self, title: str, sql: str) -> None:
        self.group(title, [sql.strip()])

    def group(self, title: str, lines: list[str]) -> None:
        """Log lines that Airflow folds away under the title."""
        self._logger.info(f"::group::{title}")
        for line in lines:
            self.say(line)
        self._logger.info("::endgroup::")

    def rendered(self, sql: str) -> None:
        self.compiled_sql, self.is_rendered = self.redact(sql.strip()), True

    def compiled(self, sql: str) -> None:
        self.rendered(sql)
        self.sql("Compiled SQL", sql)

    def schema_changes(self, changes: list[SchemaChange]) -> None:
        self.result.schema_changes = changes
        for change in changes:
            self.say(f"Schema change: {change}")
        for warning in left_out(changes):
            self.warn(warning)

    def totals(self, counts: Counts, checkpoint: Any) -> None:
        self.result = replace(self.result, **counts.by_column(), checkpoint_after=checkpoint)

    def stop_clock(self) -> None:
        self.result.duration = round(time.monotonic() - self._started, 4)

    def summary(self, *, has_checkpoint: bool, is_snapshot: bool) -> None:
        result = self.result
        self.say(f"Rows: {rows_in_words(vars(result), is_snapshot=is_snapshot)}")
        if has_checkpoint:
            self.say(f"Checkpoint after: {'none' if result.checkpoint_after is None else result.checkpoint_after}")
        steps = ", ".join(f"{name} {seconds:.3f}" for name, seconds in result.timings.items())
        self.say(f"Committed. Time: {result.duration:.3f} s ({steps})")
