"""One table, and the state that its history, its database and its tasks give it. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property

from airflow_incremental.engine.history.reader import Record
from airflow_incremental.engine.history.verifications import Verified
from airflow_incremental.engine.result import CHECK_FAILED, SchemaChange
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.freshness import Freshness
from airflow_incremental.monitoring import schedule, targets, verdicts
from airflow_incremental.monitoring.databases import Address
from airflow_incremental.monitoring.failures import Attempts
from airflow_incremental.monitoring.findings import WORST_FIRST, Finding, Health
from airflow_incremental.monitoring.instances import FAILED_STATES, Instance
from airflow_incremental.monitoring.targets import Target
from airflow_incremental.monitoring.writers import Writer

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A run that met only these failed for another reason, and the next one will settle them itself.
_HARMLESS_ACTIONS = ("add", "keep", "widen", "fit")


@dataclass
class Table:
    """
    A table with its latest runs and the tasks that load it.

    :param target: None until a run has shown which table the task loads.
    :param runs: the latest, newest first.
    :param problem: why its history could not be read.
    :param verified: its latest verify, unless that found a difference which has been cleared since.
    :param exists: False if its database says that it is not there.
    """

    label: str
    target: Target | None
    now: datetime
    runs: list[Record]
    problem: IncrementalError | None
    writers: list[Writer] = field(default_factory=list)
    verified: Verified | None = None
    exists: bool = True
    database: Address | None = None

    def matches(self, search: str) -> bool:
        """Whether each word is part of its name, its connection's, a DAG's or a task's."""
        names = [self.label, self.target.conn_id if self.target else "", *map("/".join, self.tasks)]
        return all(word in " ".join(names).casefold() for word in search.casefold().split())

    @cached_property
    def health(self) -> Health:
        return self.findings[0].health if self.findings else "healthy" if self.last_success else "new"

    @cached_property
    def findings(self) -> list[Finding]:
        """All that keeps it from being healthy, the worst first."""
        tests = {id(each): each for writer in self.writers for each in writer.tests}.values()
        found = [*self._of_tasks(), *verdicts.findings(tests), *self._of_database(), *self._of_age(), *self._of_rows()]
        return sorted(found, key=lambda finding: WORST_FIRST.index(finding.health))

    def _of_tasks(self) -> Iterator[Finding]:
        for dag_id in sorted({writer.dag.dag_id for writer in self.writers if writer.dag.is_broken}):
            message = f"The DAG {dag_id} cannot be imported, so it does not run."
            yield Finding("failing", "Import error", message, advice="Airflow's list of DAGs shows the error.")
        yield from [self.failure] if self.failure else self._attempts.passed_over()

    def _of_database(self) -> Iterator[Finding]:
        if not self.target:
            return
        conn_id, unrecorded = self.target.conn_id, self._unrecorded_success
        elsewhere = f"Check that the connection {conn_id} points to the right database."
        if self.problem:
            # A failure to connect names the host and the role.
            redacted = f"The history cannot be read. To see why, you need permission to view the connection {conn_id}."
            message = f"The history cannot be read: {self.problem}"
            yield Finding("unreadable", "Database", message, redacted=redacted, conn_id=conn_id)
        elif not self.exists and unrecorded:
            message = f"The task succeeded, but connection {conn_id} finds neither the table nor a record of that run."
            yield Finding("missing", "Database", message, unrecorded, elsewhere)
        elif not self.exists and self.last_success:
            message = "The table has been dropped or renamed since its last run."
            yield Finding("missing", "Database", message, advice="The next run rebuilds it from its query.")
        elif unrecorded:
            message = f"The task has succeeded, but the database of the connection {conn_id} has no record of that run."
            yield Finding("warning", "Database", message, unrecorded, elsewhere)

    def _of_age(self) -> Iterator[Finding]:
        if self.is_stale:
            paused = " The DAG is paused." if self.is_paused else ""
            yield Finding("stale", "Stale", f"No success in the last two scheduled runs.{paused}")
        if self.freshness and self.too_old:
            yield Finding("stale" if self.freshness.status == "error" else "warning", "Freshness", self.too_old)

    def _of_rows(self) -> Iterator[Finding]:
        if self.verified and self.difference:
            message = "\n".join([self.difference, *self.verified.found.notes])
            yield Finding("differs", "Verify", message, self.verified, "Run verify with repair, or rebuild the table.")
        if self.drift:
            message = "; ".join(change.difference for change in self.drift)
            is_auto = self.last_success and self.last_success.method
            advice = f"Change the query {'back' if is_auto else 'or on_schema_change'}, or rebuild the table."
            yield Finding("warning", "Schema drift", message, advice=advice)
        if self.failed_checks:
            message = "; ".join(each.removeprefix(CHECK_FAILED) for each in self.failed_checks)
            yield Finding("warning", "Failed checks", message)

    def note_problem(self, problem: IncrementalError) -> None:
        """Note that a further read of its history has failed, and judge it anew."""
        self.problem = problem
        for judged in ("findings", "health"):
            vars(self).pop(judged, None)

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

        def rank(writer: Writer) -> tuple[bool, bool, bool, float]:
            instance = writer.instance
            is_at_fault = bool(self.failure and instance and instance.state in FAILED_STATES)
            changed_at = instance.changed_at.timestamp() if instance else 0
            return writer.is_wanted, is_at_fault, not writer.only_backfills, changed_at

        return max(self.writers, key=rank)

    @property
    def tasks(self) -> list[tuple[str, str]]:
        return sorted({(writer.dag.dag_id, writer.task_id) for writer in self.writers})

    @property
    def is_running(self) -> bool:
        return any(writer.instance and writer.instance.state == "running" for writer in self.writers)

    @property
    def is_paused(self) -> bool:
        return all(writer.is_paused for writer in self.writers if not writer.only_backfills)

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
    def checkpoint_has_zone(self) -> bool:
        return bool(self.checkpoint and self.checkpoint_time and datetime.fromisoformat(self.checkpoint).tzinfo)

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
    def failure(self) -> Finding | None:
        return self._attempts.failure()

    @cached_property
    def drift(self) -> list[SchemaChange]:
        """The differences between the query and the table that no run has settled."""
        if guard := self._failed_guard:
            return [SchemaChange(**change) for change in guard.result["changes"]]
        if (failed := self._failed_run) and failed.schema_changes:
            return [change for change in failed.changes if change.action not in _HARMLESS_ACTIONS]
        return [change for change in self.last_success.changes if change.action == "skip"] if self.last_success else []

    @cached_property
    def failed_checks(self) -> list[str]:
        """The checks that failed the last run, or else those that the rows now in the table were loaded with."""
        runs = filter(None, [self._failed_run, self.last_success, self._last_load])
        return next((run.failed_checks for run in runs if run.failed_checks), [])

    @property
    def _attempts(self) -> Attempts:
        return Attempts(self.writers, self.runs, self._failed_guard, self.problem is None)

    @property
    def _failed_run(self) -> Record | None:
        last = [*self.runs[:1], *[run for run in self.runs if run.is_load][:1]]
        return next((run for run in last if not run.succeeded), None)

    @cached_property
    def _last_load(self) -> Record | None:
        return next((run for run in self.runs if run.succeeded and run.is_load), self.last_success)

    @property
    def _unrecorded_success(self) -> Instance | None:
        """The last task instance that loaded the table, if the history has neither that run nor a later one."""
        loaded = [each for writer in self.writers for each in writer.ended if targets.has_loaded(each, self.label)]
        last = max(loaded, key=lambda each: each.changed_at, default=None)
        # The database's clock may differ from Airflow's, so the times alone do not tell.
        if last is None or any((run.dag_id, run.run_id) == (last.dag_id, last.run_id) for run in self.runs):
            return None
        return None if self.last_success and self.last_success.finished_at > last.changed_at else last

    @cached_property
    def _failed_guard(self) -> Instance | None:
        guards = [guard for writer in self.writers for guard in writer.guards if guard.result["target"] == self.label]
        last = max(guards, key=lambda guard: guard.changed_at, default=None)
        return None if last and self._last_load and self._last_load.finished_at > last.changed_at else last
