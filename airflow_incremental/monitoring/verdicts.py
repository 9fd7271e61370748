"""What a project's tests and freshness checks last said about a table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy.orm import Session

from airflow_incremental.monitoring import instances, targets
from airflow_incremental.monitoring.dags import Dag
from airflow_incremental.monitoring.findings import Finding, Health, listed
from airflow_incremental.monitoring.instances import FAILED_STATES, Instance
from airflow_incremental.monitoring.targets import Target

_KINDS: list[tuple[Health, tuple[str, ...], str]] = [
    ("failing", ("fail", "error"), "failed"),
    ("warning", ("warn",), "warned"),
]


def latest(session: Session, dags: Iterable[Dag], names: Collection[str]) -> dict[Target, list[Instance]]:
    """The last instance that has run of each task that tests a table with one of those names, by the table's key."""
    tasks = {
        (dag.dag_id, task.task_id): (dag, task)
        for dag in dags
        for task in dag.tests
        if any(targets.folded_name(table) in names for table in task.tables)
    }
    if not tasks:
        return {}
    recent = instances.of(session, instances.recent_runs(session, {dag_id for dag_id, _ in tasks}), tasks)
    ran = {key: list(filter(_has_verdict, recent[key])) for key in tasks}
    ran |= instances.last_ended(session, [key for key in tasks if not ran[key]])
    found = defaultdict(list)
    for key, (dag, task) in tasks.items():
        if instance := next(filter(_has_verdict, ran[key]), None):
            for name, target in targets.tested(task, instance).items():
                own = [each for each in instance.outcomes if each.get("source_table") in (None, name)]
                found[replace(target, team=dag.team).key].append(replace(instance, outcomes=own))
    return dict(found)


def findings(tests: Iterable[Instance]) -> Iterator[Finding]:
    """The tests that did not pass. Of one that several DAGs run, the latest verdict counts."""
    seen = set[str]()
    for instance in sorted(tests, key=lambda each: each.changed_at, reverse=True):
        if instance.state in FAILED_STATES and not instance.outcomes:
            message = f"The task {instance.task_id} could not run its tests. Its log has the cause."
            yield Finding("failing", "Tests", message, instance)
        outcomes = [each for each in instance.outcomes if each["test"] not in seen]
        seen.update(each["test"] for each in outcomes)
        yield from _of_tests([each for each in outcomes if not each.get("freshness")], instance)
        for each in outcomes:
            if each.get("freshness") and each["status"] != "pass":
                message = f"When the source {each['test']} was last checked, {each['detail']}."
                yield Finding("warning" if each["status"] == "warn" else "stale", "Freshness", message, instance)


def _of_tests(outcomes: list[Mapping[str, Any]], instance: Instance) -> Iterator[Finding]:
    for health, statuses, verb in _KINDS:
        if found := [each for each in outcomes if each["status"] in statuses]:
            names = f"The test{'s' * (len(found) > 1)} {listed([each['test'] for each in found])} {verb}"
            details = "".join(f"\n{each['test']}: {each.get('detail')}" for each in found)
            message = f"{names}:{details}" if found[1:] else f"{names}: {found[0].get('detail')}"
            # A detail can quote the database's error, as the log does.
            yield Finding(health, "Tests", message, instance, redacted=f"{names}.")


def _has_verdict(instance: Instance) -> bool:
    """A freshness task checks nothing in a backfill, and succeeds."""
    return instance.state in ("failed", "up_for_retry") or (instance.state == "success" and bool(instance.outcomes))
