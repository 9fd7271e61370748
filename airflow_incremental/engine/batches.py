"""Running a schedule's batches, one unit of work each, side by side where they cannot touch each other."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from datetime import timedelta
from functools import partial
from threading import Lock

from airflow_incremental.engine import scopes
from airflow_incremental.engine.context import Run, RunLock
from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.planning import mode
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.scopes.base import Scope, Unit
from airflow_incremental.engine.scopes.batches import AfterBatches
from airflow_incremental.engine.scopes.one_batch import Batch
from airflow_incremental.engine.scopes.schedule import Schedule
from airflow_incremental.engine.table import checks
from airflow_incremental.errors import IncrementalError, prefaced
from airflow_incremental.model.windows import Window

RunUnit = Callable[[Run, Unit], tuple[Scope, Counts]]

_MAX_WARNINGS = 20


def run_all(scope: Scope, schedule: Schedule, run_unit: RunUnit) -> None:
    """Run the batches that the scope has left for later, and then the unit that ends the run."""
    run = scope.run
    wanted, is_backfill = run.options.concurrent_batches, scope.decision.mode == "backfill"
    obstacle = _why_one_at_a_time(run, schedule.windows[0]) if wanted > 1 or is_backfill else None
    if obstacle and wanted > 1:
        run.log.say(f"Batches run one at a time, because {obstacle}")
    workers = 1 if obstacle else min(wanted, len(schedule.windows) - 1)
    # The windows of a mapped backfill come in separate runs.
    queue = _Queue(run, schedule, run_unit, may_share=not obstacle and (workers > 1 or is_backfill))
    with run.log.step("batches"):
        queue.run_next(run)
        if workers > 1:
            queue.run_side_by_side(workers)
        queue.run_rest(run)
    lock_part = None if run.options.grants or run.options.post_hook else "conclusion"
    with prefaced("the batches are committed, but the run's final step failed"):
        run_unit(run, Unit(partial(AfterBatches, scope), lock_part, queue.counts))


def _why_one_at_a_time(run: Run, window: Window) -> str | None:
    if run.options.unique_key:
        return "a key can move from one window to another"
    if checks.look_at_other_rows(run):
        return "a check looks at rows of other windows"
    return (
        "the query reads its own table" if run.is_read_by(run.model.render(incremental=True, window=window)) else None
    )


class _Queue:
    """The batches that have yet to start, and the ``counts`` of those that are done."""

    def __init__(self, run: Run, schedule: Schedule, run_unit: RunUnit, *, may_share: bool) -> None:
        self._run, self._schedule, self._run_unit, self._may_share = run, schedule, run_unit, may_share
        self._waiting = deque(range(len(schedule.windows)))
        self._lock, self._logger, self._started = Lock(), _Once(run.log), time.monotonic()
        self.counts = Counts()

    def run_side_by_side(self, workers: int) -> None:
        run = self._run

        def work() -> None:
            try:
                with (
                    run.connections.database.session() as session,
                    Run.start(run.connections, session, run.model.definition, self._new_log(), run.task) as own,
                ):
                    self.run_rest(replace(own, attempt=run.attempt))
            except BaseException:
                # The batches under way finish, and no other starts.
                with self._lock:
                    self._waiting.clear()
                raise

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

    def run_rest(self, run: Run) -> None:
        while self._waiting:
            self.run_next(run)

    def run_next(self, run: Run) -> None:
        with self._lock:
            if not self._waiting:
                return
            position = self._waiting.popleft()
        windows, whole, log = self._schedule.windows, self._run.log, self._new_log()
        window = windows[position]
        which = f"{position + 1:,} of {len(windows):,} ({window})"
        unit = Unit(partial(self._scope, position), window.start.isoformat() if self._may_share else None)
        try:
            with prefaced(f"batch {which} failed, and finished batches are kept"):
                _, counts = self._run_unit(replace(run, log=log), unit)
        except IncrementalError:
            if log.compiled_sql and whole.batches:
                with self._lock:
                    whole.compiled_sql, whole.batches.shown = log.compiled_sql, window.start.isoformat()
            raise
        with self._lock:
            left, known = self._schedule.mark_done(window), whole.result.schema_changes
            self.counts += counts
            known += [change for change in log.result.schema_changes if change not in known]
        seconds = (time.monotonic() - self._started) / (len(windows) - left) * left
        outlook = f"; about {timedelta(seconds=round(seconds))} left" if left else ""
        written = counts.inserted + counts.updated + counts.deleted
        whole.say(f"Batch {which}: {counts.read:,} rows read, {written:,} written{outlook}")

    def _scope(self, position: int, run: Run, lock: RunLock) -> Scope:
        return scopes.choose(run, mode.decide(run, may_rebuild=False), lock, partial(Batch, self._schedule, position))

    def _new_log(self) -> RunLog:
        return RunLog(self._run.target.label, self._logger, self._run.log.redact)


class _Once:
    """A logger for batches, which passes on to the run's log only what it has not heard before."""

    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._heard: set[str] = set()

    def info(self, message: str, /, *args: object) -> None:
        text = message % args if args else message
        if text.startswith("::") or self._is_news(text):
            self._log.say(text)

    def warning(self, message: str, /, *args: object) -> None:
        if self._is_news(text := message % args):
            self._log.warn(text)
            # The last one may be that of the check that ends the run.
            del self._log.result.warnings[_MAX_WARNINGS - 1 : -1]

    def _is_news(self, text: str) -> bool:
        is_news = text not in self._heard
        self._heard.add(text)
        return is_news
