"""One table, and what its history and its tasks say about it. Pure."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Literal, get_args

from airflow_incremental.engine.history.reader import Record
from airflow_incremental.engine.history.verifications import Verified
from airflow_incremental.engine.result import SchemaChange
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.freshness import Freshness
from airflow_incremental.monitoring import schedule
from airflow_incremental.monitoring.dags import Dag
from airflow_incremental.monitoring.instances import FAILED_STATES, Instance
from airflow_incremental.monitoring.targets import Target

Health = Literal["failing", "differs", "stale", "unreadable", "warning", "healthy", "new"]
WORST_FIRST: tuple[Health, ...] = get_args(Health)

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A run that met only these failed for another reason, and the next one will settle them itself.
_HARMLESS_ACTIONS = ("add", "keep", "widen", "fit")


@dataclass(frozen=True)
class Writer:
    """
    A task that loads a table. See ``Load`` for its instances and its part.

    :param guards: its DAG's schema-diff tasks that have failed of late.
    """

    dag: Dag
    task_id: str
    instance: Instance | None
    named_by: Instance | None
    is_paused: bool
    guards: list[Instance]
    part: str | None = None

    @property
    def only_backfills(self) -> bool:
        """Whether the task has a ``backfill`` argument, and so refuses a full refresh."""
        return bool(self.instance and self.instance.rendered.get("backfill"))


@dataclass(frozen=True)
class Failure:
    """Why a load failed, and the run or the task instance whose log says more."""

    message: str
    source: Record | Instance


@dataclass
class Table:
    """
    A table with its latest runs and the tasks that load it.

    :param target: None until a run has shown which table the task loads.
    :param runs: the latest, newest first.
    :param problem: why its history could not be read.
    :param verified: its latest verify, unless that found a difference which has been cleared since.
    """

    label: str
    target: Target | None
    now: datetime
    runs: list[Record]
    problem: IncrementalError | None
    writers: list[Writer] = field(default_factory=list)
    verified: Verified | None = None

    def matches(self, search: str) -> bool:
        """Whether each word is part of its name, its connection's, a DAG's or a task's."""
        names = [self.label, self.target.conn_id if self.target else "", *map("/".join, self.tasks)]
        return all(word in " ".join(names).casefold() for word in search.casefold().split())

    @cached_property
    def health(self) -> Health:
        if self.failure:
            return "failing"
        if self.problem:
            return "unreadable"
        if self.difference:
            return "differs"
        if self.is_stale or (self.freshness and self.freshness.status == "error"):
            return "stale"
        if self.too_old or self.drift or self.failed_checks:
            return "warning"
        return "healthy" if self.last_success else "new"

    @property
    def difference(self) -> str | None:
        """How the table differs from its query, in words."""
        return self.verified.found.summary if self.verified and not self.verified.found.is_right else None

    @cached_property
    def last_success(self) -> Record | None:
        return next((run for run in self.runs if run.succeeded), None)

    @cached_property
    def writer(self) -> Writer:
        """The task whose page stands for the table: one that fails it, or else the latest that can rebuild it."""

        def rank(writer: Writer) -> tuple[bool, bool, float]:
            instance = writer.instance
            is_at_fault = bool(self.failure and instance and instance.state in FAILED_STATES)
            return is_at_fault, not writer.only_backfills, instance.changed_at.timestamp() if instance else 0

        return max(self.writers, key=rank)

    @property
    def tasks(self) -> list[tuple[str, str]]:
        return sorted({(writer.dag.dag_id, writer.task_id) for writer in self.writers})

    @property
    def is_running(self) -> bool:
        return any(writer.instance and writer.instance.state == "running" for writer in self.writers)

    @property
    def is_paused(self) -> bool:
        return all(writer.is_paused for writer in self.writers)

    @property
    def checkpoint(self) -> str | None:
        return self.last_success.checkpoint_after if self.last_success else None

    @cached_property
    def checkpoint_time(self) -> datetime | None:
        """The checkpoint, if it is a time. One without a zone counts as UTC."""
        if self.checkpoint and _DATE.match(self.checkpoint):
            with suppress(ValueError):
                moment = datetime.fromisoformat(self.checkpoint)
                return moment.replace(tzinfo=moment.tzinfo or timezone.utc)
        return None

    @property
    def lag(self) -> timedelta | None:
        return self.now - self.checkpoint_time if self.checkpoint_time else None

    @cached_property
    def is_stale(self) -> bool:
        last = self._last_load
        limits = [schedule.stale_at(writer.dag.timetable, last.finished_at) for writer in self.writers] if last else []
        return any(limit and limit < self.now for limit in limits)

    @cached_property
    def freshness(self) -> Freshness | None:
        """The newest row that the last load found, judged by the present time."""
        found = Freshness.from_json(self._last_load.freshness) if self._last_load else None
        return found and replace(found, judged_at=self.now)

    @property
    def too_old(self) -> str | None:
        if self.freshness is None or self.freshness.status == "pass":
            return None
        text = str(self.freshness)
        return f"{text[0].upper()}{text[1:]}."

    @cached_property
    def failure(self) -> Failure | None:
        """Why the last attempt failed. Some failures leave no row in the history, and only Airflow knows of them."""
        instance = self._failed_instance
        last = next((run for run in self.runs if not (instance and _is_sibling_success(run, instance))), None)
        if instance and last and _failed_for_age(instance, last):
            return Failure("The rows are committed, but the newest was older than error_after allows.", last)
        if instance and _is_unrecorded(instance, last):
            if instance.state != "upstream_failed":
                is_unread = self.problem or (self.runs and last is not self.runs[0])
                unrecorded = "" if is_unread else " and recorded no error"
                return Failure(f"The task failed{unrecorded}. Its log has the cause.", instance)
            if guard := self._failed_guard:
                return Failure(f"The schema check {guard.task_id!r} stopped the load.", guard)
            return Failure("The task did not run, because a task upstream of it failed.", instance)
        return Failure(last.error or "", last) if last and not last.succeeded else None

    @cached_property
    def drift(self) -> list[SchemaChange]:
        """The differences between the query and the table that no run has settled."""
        if guard := self._failed_guard:
            return [SchemaChange(**change) for change in guard.result["changes"]]
        if self.runs and not self.runs[0].succeeded and self.runs[0].schema_changes:
            return [change for change in self.runs[0].changes if change.action not in _HARMLESS_ACTIONS]
        return [change for change in self.last_success.changes if change.action == "skip"] if self.last_success else []

    @cached_property
    def failed_checks(self) -> list[str]:
        """The checks that failed the last run, or else those that the rows now in the table were loaded with."""
        runs = [*self.runs[:1], *filter(None, [self.last_success])]
        return next((run.failed_checks for run in runs if run.failed_checks), [])

    @property
    def _last_load(self) -> Record | None:
        # A backfill or a repair brings no new rows.
        return next(
            (run for run in self.runs if run.succeeded and run.mode not in ("backfill", "repair")), self.last_success
        )

    @property
    def _failed_instance(self) -> Instance | None:
        """A failed instance of the task that ended last. Each window of a backfill counts: they end in any order."""
        ended = [writer.instance for writer in self.writers if writer.instance and writer.instance.state != "running"]
        ended.sort(key=lambda instance: instance.changed_at, reverse=True)
        return next((each for each in ended if each.state in FAILED_STATES and _task(each) == _task(ended[0])), None)

    @cached_property
    def _failed_guard(self) -> Instance | None:
        guards = [guard for writer in self.writers for guard in writer.guards if guard.result["target"] == self.label]
        last = max(guards, key=lambda guard: guard.changed_at, default=None)
        return None if last and self.last_success and self.last_success.finished_at > last.changed_at else last


def _task(source: Record | Instance) -> tuple[str | None, ...]:
    return source.dag_id, source.run_id, source.task_id


def _is_sibling_success(run: Record, instance: Instance) -> bool:
    return run.succeeded and _task(run) == _task(instance) and run.map_index != instance.map_index


def _is_unrecorded(failed: Instance, last: Record | None) -> bool:
    """Whether a history that ends with ``last`` has neither this failure nor anything later."""
    if last is None:
        return True
    if (_task(last), last.map_index) != (_task(failed), failed.map_index):
        return last.finished_at < failed.changed_at
    return last.succeeded or not _is_same_try(failed, last)


def _failed_for_age(failed: Instance, last: Record) -> bool:
    return _is_same_try(failed, last) and (last.freshness or {}).get("status") == "error"


def _is_same_try(failed: Instance, run: Record) -> bool:
    if (_task(run), run.map_index) != (_task(failed), failed.map_index) or failed.state == "upstream_failed":
        return False
    # An instance that waits to retry may already carry the number of its next try.
    return run.try_number == failed.try_number or failed.state == "up_for_retry"


def headline(message: str) -> str:
    """The first line of an error, without the colon that leads to a piece of SQL."""
    return message.partition("\n")[0].removesuffix(":")
