"""Which table a task loads. Only Airflow's metadata says so, never a request."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from airflow_incremental.errors import IncrementalError
from airflow_incremental.monitoring.dags import ModelTask, TestTask
from airflow_incremental.monitoring.instances import FAILED_STATES, Instance
from airflow_incremental.postgres.names import readings, split_table

# Signs of a template, of an object or a callable that Airflow stored as its repr, and of a value that it masked.
_UNRESOLVED = re.compile(r"\{|^\w+\(|^<|\*\*\*")


@dataclass(frozen=True)
class Target:
    """
    A table as it was written. With no schema here, ``config()`` or the ``search_path`` gives it one.

    :param team: that of its DAG, under multi-team, which may have a connection of its own by that id.
    """

    conn_id: str
    schema: str | None
    table: str
    team: str | None = None

    @cached_property
    def key(self) -> Target:
        """It with its names as Postgres reads them, by which its spellings are known to be one table."""
        return replace(self, schema=self.schema and _folded(self.schema), table=_folded(self.table))

    @property
    def short_key(self) -> tuple[str, str]:
        """What it shares with all that may turn out to be the same table."""
        return self.conn_id, self.key.table

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table

    def is_like(self, other: Target) -> bool:
        """Whether they are the same, but for the schema."""
        return self.conn_id == other.conn_id and not {*readings(self.table)}.isdisjoint(readings(other.table))


class Load(NamedTuple):
    """
    A table that a task loads, and the task instance that loads it.

    :param target: None if nothing has shown yet which table it is.
    :param named_by: an instance that tells this table from the task's others. None if the DAG alone names it.
    :param part: tells it from the other tables of one instance. An address can hold this, since it names nothing.
    """

    target: Target | None
    instance: Instance | None
    named_by: Instance | None
    part: str | None = None


def are_known(task: ModelTask, instances: Sequence[Instance]) -> bool:
    """Whether ``loads`` can do without the task's earlier successes."""
    if task.copies_schema:
        return bool(instances) and all(_copies(task, instance) for instance in instances)
    return bool(_declared(task) or (instances and all(_reported(task, instance) for instance in instances)))


def loads(task: ModelTask, instances: Sequence[Instance], successes: Sequence[Instance]) -> list[Load]:
    """
    The table of each instance, or those of the task if it has no instance.

    :param successes: earlier instances, newest first. Only a success reports its table in full.
    """
    candidates: Sequence[Instance | None] = instances or [None]
    if task.copies_schema:
        return [load for instance in candidates for load in _find_copies(task, instance, [*instances, *successes])]
    earlier = [Load(target, None, success) for success in successes if (target := _reported(task, success))]
    return [load._replace(instance=instance) for instance in candidates for load in _find(task, instance, earlier)]


def may_load(task: ModelTask, short_keys: Collection[tuple[str, str]]) -> bool:
    """Whether the DAG leaves it open that the task loads one of those tables."""
    target = _from_fields(task.arguments)
    return bool(short_keys) and (target is None or target.short_key in short_keys)


def has_loaded(instance: Instance, label: str) -> bool:
    """Whether the instance reports that it has written the table."""
    entries = instance.result.get("tables")
    results = entries if isinstance(entries, list) else [instance.result]
    return instance.state == "success" and any(isinstance(e, dict) and e.get("target") == label for e in results)


def tested(task: TestTask, instance: Instance) -> dict[str, Target]:
    return {name: target for name in task.tables if (target := _target(_conn_id(task, instance), name, None))}


def folded_name(written: str) -> str | None:
    """The table's own name in ``schema.table``, as in a target's key."""
    target = _target("any", written, None)
    return target.key.table if target else None


def label(task: ModelTask) -> str:
    """Its table as far as the DAG names one, or else the task."""
    target = _from_fields(task.arguments)
    return target.label if target else task.task_id


def source_conn_id(task: ModelTask, instance: Instance | None) -> str | None:
    rendered = instance.rendered if instance else {}
    return _literal(task.arguments.get("source_conn_id")) or _literal(rendered.get("source_conn_id"))


def _folded(name: str) -> str:
    return readings(name)[-1].text


def _find(task: ModelTask, instance: Instance | None, earlier: list[Load]) -> list[Load]:
    if target := _declared(task):
        return [Load(target, None, None)]
    if instance and (target := _reported(task, instance)):
        return [Load(target, None, instance)]
    if target := (instance and _from_fields(instance.rendered)) or _from_fields(task.arguments):
        alike = [load for load in earlier if load.target and load.target.is_like(target)]
        return alike[:1] or [Load(target, None, instance)]
    named = [(load, load.named_by) for load in earlier if load.named_by]
    if instance and instance.map_index >= 0:
        found = [load for load, success in named if success.map_index == instance.map_index][:1]
    else:
        # A mapped task that was not expanded stands for all that it loaded last time.
        found = [load for load, success in named if success.run_id == named[0][1].run_id]
    return found or [Load(None, None, instance)]


def _find_copies(task: ModelTask, instance: Instance | None, others: list[Instance]) -> list[Load]:
    """The tables that the instance lists. If it did not get that far, it stands for those that were listed last."""
    if instance and (own := _copies(task, instance)):
        return own
    index = instance.map_index if instance else -1
    listing = [other for other in others if index in (-1, other.map_index) and other.result.get("tables")]
    found = [load for other in listing if other.run_id == listing[0].run_id for load in _copies(task, other)]
    return [load._replace(instance=instance) for load in found] or [Load(None, instance, instance)]


def _copies(task: ModelTask, instance: Instance) -> list[Load]:
    listed, found = instance.result.get("tables"), []
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict) and (target := _target(_conn_id(task, instance), entry.get("target"), None)):
            # One table that fails the task does not fail the others.
            is_spared = instance.state in FAILED_STATES and entry.get("status") == "success"
            own = replace(instance, state="success") if is_spared else instance
            found.append(Load(target, own, instance, hashlib.sha256(target.label.encode()).hexdigest()[:16]))
    return found


def _conn_id(task: ModelTask | TestTask, instance: Instance) -> str | None:
    return _literal(task.arguments.get("conn_id")) or _literal(instance.rendered.get("conn_id"))


def _declared(task: ModelTask) -> Target | None:
    return _with_schema(_from_fields(task.arguments))


def _reported(task: ModelTask, instance: Instance) -> Target | None:
    conn_id = _conn_id(task, instance)
    return _target(conn_id, instance.result.get("target"), None) or _with_schema(_from_fields(instance.rendered))


def _with_schema(target: Target | None) -> Target | None:
    return target if target and target.schema else None


def _from_fields(fields: Mapping[str, Any]) -> Target | None:
    target = _target(_literal(fields.get("conn_id")), _literal(fields.get("target")), _literal(fields.get("schema")))
    is_schema_to_come = target and not target.schema and fields.get("schema")
    return None if is_schema_to_come else target


def _target(conn_id: str | None, name: object, default_schema: str | None) -> Target | None:
    try:
        schema, table = split_table(name)
    except IncrementalError:
        return None
    return Target(conn_id, schema or default_schema, table) if conn_id else None


def _literal(value: object) -> str | None:
    return value if isinstance(value, str) and not _UNRESOLVED.search(value) else None
