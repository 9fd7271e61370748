"""Microbatch: one transaction for each window, side by side where windows cannot touch each other."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from threading import Lock
from typing import Any

from airflow_incremental.engine import batches, checks, fill, grants
from airflow_incremental.engine.batches import Schedule
from airflow_incremental.engine.context import NeedsWholeTable, Run, Turn
from airflow_incremental.engine.history import store
from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.plan import decide, plan_after_hooks
from airflow_incremental.engine.prepare import prepare
from airflow_incremental.engine.result import COUNTS, Result
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.catalog import Column

_MAX_WARNINGS = 20
# How far a key that has left its window is followed, at up to a query each. Beyond, it is deleted and later inserted.
_WINDOWS_AHEAD = 10


class _NoRebuild(Exception):
    """Rolls back a rebuild that turns out not to be due."""


def materialize(run: Run, entry: store.Entry) -> None:
    plan = decide(run)
    if plan.mode == "full_refresh" or (plan.existing and run.options.on_schema_change == "full_refresh"):
        with suppress(_NoRebuild):
            _rebuild(run, entry)
            return
    with run.session.transaction():
        turn = run.take_turn(None if run.options.pre_hook else "schedule")
        plan = plan_after_hooks(run, may_rebuild=False)
        with run.report.step("plan"):
            schedule = batches.schedule(run, plan, turn.clock)
    asked = run.model.definition.backfill
    run.report.mode(*(("backfill", asked.reason) if asked else (plan.mode, plan.reason)))
    run.report.result.checkpoint_before = schedule.highest
    loader = _Loader(run, schedule, entry.attempt)
    loader.load_all()
    with _saying("the batches are committed, but the run could not be concluded"), run.session.transaction():
        run.take_turn(None if run.options.grants or run.options.post_hook else "conclusion")
        entry.resume, entry.rebuild_key = loader.resume(run), plan.rebuild_key
        fill.conclude(run, entry)


def _rebuild(run: Run, entry: store.Entry) -> None:
    """All windows go into one transaction, so that readers see the old rows or the new."""
    with run.session.transaction():
        turn = run.take_turn()
        plan = plan_after_hooks(run)
        schedule = batches.schedule(run, replace(plan, mode="full_refresh"), turn.clock)
        with run.report.step("plan"):
            prepared = prepare(run, plan, schedule.windows)
        if prepared.plan.mode != "full_refresh":
            raise _NoRebuild
        fill.announce(run, prepared)
        fill.fill(run, prepared, turn)
        assert prepared.window
        entry.resume, entry.rebuild_key = schedule.resume(run, prepared.window.column, None), plan.rebuild_key
        fill.conclude(run, entry)


@contextmanager
def _saying(preface: str) -> Iterator[None]:
    try:
        yield
    except IncrementalError as error:
        error.cause = f"{preface}: {error.cause}"
        raise


class _Loader:
    _event_time: Column

    def __init__(self, run: Run, schedule: Schedule, attempt: str) -> None:
        self._run = run
        self._attempt = attempt
        self._schedule = schedule
        self._waiting = deque(enumerate(schedule.windows, start=1))
        self._undone = dict.fromkeys(schedule.windows)
        self._lock = Lock()
        self._log = _Once(run.report)
        self._started = time.monotonic()

    def load_all(self) -> None:
        run, windows = self._run, self._schedule.windows
        count = batches.counted(windows, run.options)
        run.report.say(f"Strategy: microbatch, {count} from {windows[0].start} to {windows[-1].end}")
        obstacle = self._why_one_at_a_time()
        if obstacle and run.options.concurrent_batches > 1:
            run.report.say(f"Batches run one at a time, because {obstacle}")
        workers = 1 if obstacle else min(run.options.concurrent_batches, len(windows) - 1)
        # The windows of a mapped backfill come in separate runs.
        may_share = not obstacle and (workers > 1 or run.model.definition.backfill is not None)
        with run.report.step("batches"):
            self._load(run, *self._waiting.popleft(), may_share=may_share)
            if workers > 1:
                self._side_by_side(workers)
            self._work(run, may_share=may_share)

    def resume(self, run: Run, finishing: Window | None = None) -> dict[str, Any]:
        """The state to record, given that ``finishing`` commits with it."""
        with self._lock:
            undone = next((window for window in self._undone if window != finishing), None)
        return self._schedule.resume(run, self._event_time, undone)

    def _why_one_at_a_time(self) -> str | None:
        run = self._run
        if run.options.unique_key:
            return "a key can move from one window to another"
        if checks.look_at_other_rows(run):
            return "a check looks at rows of other windows"
        if str(run.target) in run.model.render(incremental=True, window=self._schedule.windows[0]).sql:
            return "the query reads its own table"
        return None

    def _side_by_side(self, workers: int) -> None:
        run = self._run

        def work() -> None:
            with self._stopping(), Run.start(run.connections, run.model.definition, self._report(), run.task) as own:
                self._work(own, may_share=True)

        with ThreadPoolExecutor(workers, thread_name_prefix="incremental-batch") as pool:
            running = [pool.submit(work) for _ in range(workers)]
            try:
                wait(running)
            except BaseException:
                # A timeout reaches only this thread.
                run.connections.database.cancelled = True
                raise
        for worker in running:
            worker.result()

    def _work(self, run: Run, *, may_share: bool) -> None:
        while due := self._next():
            self._load(run, *due, may_share=may_share)

    def _next(self) -> tuple[int, Window] | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting else None

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        """After a failure, the batches under way finish and no other starts."""
        try:
            yield
        except BaseException:
            with self._lock:
                self._waiting.clear()
            raise

    def _load(self, run: Run, number: int, window: Window, *, may_share: bool) -> None:
        batch, which = replace(run, report=self._report()), f"{number:,} of {len(self._schedule.windows):,} ({window})"
        try:
            with _saying(f"batch {which} failed, and finished batches are kept"), batch.session.transaction():
                turn = batch.take_turn(window.start.isoformat() if may_share else None)
                self._replace_window(batch, turn, window)
        except NeedsWholeTable:
            self._load(run, number, window, may_share=False)
        except IncrementalError:
            self._run.report.compiled_sql = batch.report.compiled_sql or self._run.report.compiled_sql
            raise
        else:
            self._count(f"Batch {which}", window, batch.report.result)

    def _replace_window(self, run: Run, turn: Turn, window: Window) -> None:
        plan = decide(run, may_rebuild=False)
        if turn.is_shared:
            last = batches.stored(run)
            # Others who share the turn must cut their windows alike, or two could overlap.
            if plan.existing is None or last is None or last.grid != batches.grid_name(run.options):
                raise NeedsWholeTable
        with self._lock:
            upcoming = [due for _, due in islice(self._waiting, _WINDOWS_AHEAD)]
        prepared = replace(prepare(run, plan, [window]), upcoming=upcoming)
        if prepared.plan.mode == "full_refresh":
            raise IncrementalError("the table or the query changed during the run.", "Run it again.", retryable=True)
        if not self._run.report.compiled_sql:
            self._run.report.compiled(prepared.rendered.sql)
        assert prepared.window
        self._event_time = prepared.window.column
        fill.fill(run, prepared, turn)
        if plan.existing is None:
            grants.apply(run)
        store.record_progress(run, self._attempt, self.resume(run, window))

    def _report(self) -> RunLog:
        return RunLog(self._run.target.label, self._log, self._run.report.redact)

    def _count(self, title: str, window: Window, batch: Result) -> None:
        with self._lock:
            total = self._run.report.result
            del self._undone[window]
            for name in COUNTS:
                setattr(total, name, getattr(total, name) + getattr(batch, name))
            total.schema_changes += [change for change in batch.schema_changes if change not in total.schema_changes]
            left = len(self._undone)
            seconds = (time.monotonic() - self._started) / (len(self._schedule.windows) - left) * left
        written = batch.rows_inserted + batch.rows_updated + batch.rows_deleted
        outlook = f"; about {timedelta(seconds=round(seconds))} left" if left else ""
        self._run.report.say(f"{title}: {batch.rows_read:,} rows read, {written:,} written{outlook}")


class _Once:
    """A log for batches, which passes on to the run's report only what it has not heard before."""

    def __init__(self, report: RunLog) -> None:
        self._report = report
        self._heard: set[str] = set()

    def info(self, message: str, /, *args: object) -> None:
        text = message % args if args else message
        if text.startswith("::") or self._is_news(text):
            self._report.say(text)

    def warning(self, message: str, /, *args: object) -> None:
        if self._is_news(text := message % args):
            self._report.warn(text)
            # The last one may be that of the check that ends the run.
            del self._report.result.warnings[_MAX_WARNINGS - 1 : -1]

    def _is_news(self, text: str) -> bool:
        is_news = text not in self._heard
        self._heard.add(text)
        return is_news
