"""Whether a table's load has failed, and why. Of some failures only Airflow knows, and not the history."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from airflow_incremental.engine.history.reader import Record
from airflow_incremental.monitoring import targets
from airflow_incremental.monitoring.findings import Finding, Health, listed
from airflow_incremental.monitoring.instances import FAILED_STATES, Instance
from airflow_incremental.monitoring.writers import Writer

_NO_LOGS = "The run failed. To see the error, you need permission to read this DAG's logs."


@dataclass(frozen=True)
class Attempts:
    """
    The attempts to write one table.

    :param runs: its history, newest first.
    :param guard: the schema-diff task that has stopped its load.
    """

    writers: Sequence[Writer]
    runs: Sequence[Record]
    guard: Instance | None
    is_history_read: bool

    def failure(self) -> Finding | None:
        """The failure of the last attempt or else, since a backfill does not make up for one, of the last load."""
        ended = [each for writer in self.writers for each in writer.ended]
        ended.sort(key=lambda instance: instance.changed_at, reverse=True)
        mending = {(_task(run), run.map_index) for run in self.runs if not run.is_load}
        loads = [each for each in ended if not each.is_backfill and (_task(each), each.map_index) not in mending]
        return self._of_last(ended, self.runs) or self._of_last(loads, [run for run in self.runs if run.is_load])

    def passed_over(self) -> Iterator[Finding]:
        """The failures of tasks whose rows may still be missing, although another task has succeeded since."""
        failed = {_task(each): each for writer in self.writers if (each := writer.instance) and each.state == "failed"}
        for instance in failed.values():
            key = instance.dag_id, instance.task_id
            own = [each for writer in self.writers for each in writer.ended if (each.dag_id, each.task_id) == key]
            is_tried_again = any(
                each.changed_at > instance.changed_at and each.run_id != instance.run_id for each in own
            )
            later = [run for run in self.runs if run.succeeded and run.finished_at > instance.changed_at]
            # The command line runs a DAG's task under no name.
            if not is_tried_again and not any(run.dag_id is None or run.mode == "full_refresh" for run in later):
                message = (
                    f"The last run of {instance.dag_id} / {instance.task_id} failed. Another task has written since."
                )
                yield Finding("warning", "Other task", message, instance, "Run that task again, or rebuild the table.")

    def _of_last(self, ended: list[Instance], runs: Sequence[Record]) -> Finding | None:
        # Each window of a backfill counts: they end in any order.
        instance = next((e for e in ended if e.state in FAILED_STATES and _task(e) == _task(ended[0])), None)
        last = next((run for run in runs if not (instance and _is_sibling_success(run, instance))), None)
        if instance and last and _failed_for_age(instance, last):
            return _error("The rows are committed, but the newest was older than error_after allows.", last)
        if instance and _is_unrecorded(instance, last):
            if instance.state == "upstream_failed":
                return self._held_back(instance)
            is_unread = not self.is_history_read or (runs and last is not runs[0])
            unrecorded = "" if is_unread else " and recorded no error"
            return _error(instance.error or f"The task failed{unrecorded}. Its log has the cause.", instance)
        return _error(last.error or "", last) if last and not last.succeeded else None

    def _held_back(self, instance: Instance) -> Finding:
        """Blocked if other tables' failures are the cause. Otherwise no table would be Failing, so this one is."""
        if self.guard:
            return Finding(
                "failing", "Not run", f"The schema check {self.guard.task_id!r} stopped the load.", self.guard
            )
        writer = next(each for each in self.writers if instance in each.ended)
        if not writer.blockers:
            return Finding(
                "failing", "Not run", "The task did not run, because a task upstream of it failed.", instance
            )
        causes = [_cause(writer, each) for each in writer.blockers]
        message = f"Held back by {listed([words for words, _ in causes])}."
        health: Health = "blocked" if all(is_other_table for _, is_other_table in causes) else "failing"
        return Finding(health, "Not run", message, writer.blockers[0])


def _cause(writer: Writer, blocker: Instance) -> tuple[str, bool]:
    """A failed task in words, and whether it makes another table of the DAG Failing."""
    dag = writer.dag
    if model := dag.model(blocker.task_id):
        return f"the failed load of {targets.label(model)}", True
    if test := dag.test(blocker.task_id):
        failed = blocker.failed_tests
        which = f"test{'s' * (len(failed) != 1)} {listed(failed)}".strip()
        of = f" of {listed(list(test.tables))}" if test.tables else ""
        others = (each.arguments.get("target") for each in dag.models if each.task_id != writer.task_id)
        return f"the failed {which}{of}", any(name in test.tables for name in others)
    return f"the failed task {blocker.task_id}", False


def _error(message: str, source: Record | Instance) -> Finding:
    return Finding("failing", "Error", message, source, redacted=_NO_LOGS)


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
