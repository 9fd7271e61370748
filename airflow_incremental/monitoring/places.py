"""Which table a task loads. Only Airflow's metadata says so, never a request."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from airflow_incremental.errors import IncrementalError
from airflow_incremental.monitoring.instances import Instance
from airflow_incremental.monitoring.tasks import ModelTask
from airflow_incremental.postgres.names import readings, split_table

# Signs of a template, of an object or a callable that Airflow stored as its repr, and of a value that it masked.
_UNRESOLVED = re.compile(r"\{|^\w+\(|^<|\*\*\*")


@dataclass(frozen=True)
class Place:
    """A table as it was written. With no schema here, ``config()`` or the ``search_path`` gives it one."""

    conn_id: str
    schema: str | None
    table: str

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table

    def is_like(self, other: Place) -> bool:
        """Whether they are the same, but for the schema."""
        return self.conn_id == other.conn_id and not {*readings(self.table)}.isdisjoint(readings(other.table))


class Load(NamedTuple):
    """
    :param place: None if nothing has shown yet which table it is.
    :param named_by: an instance that tells this table from the task's others. None if the DAG alone names it.
    """

    place: Place | None
    instance: Instance | None
    named_by: Instance | None


def are_settled(task: ModelTask, instances: Sequence[Instance]) -> bool:
    """Whether ``loads`` can do without the task's earlier successes."""
    return bool(_fixed(task) or (instances and all(_reported(task, instance) for instance in instances)))


def loads(task: ModelTask, instances: Sequence[Instance], successes: Sequence[Instance]) -> list[Load]:
    """
    The table of each instance, or those of the task if it has no instance.

    :param successes: earlier instances, newest first. Only a success reports its table in full.
    """
    candidates: Sequence[Instance | None] = instances or [None]
    earlier = [Load(place, None, success) for success in successes if (place := _reported(task, success))]
    return [load._replace(instance=instance) for instance in candidates for load in _find(task, instance, earlier)]


def _find(task: ModelTask, instance: Instance | None, earlier: list[Load]) -> list[Load]:
    if place := _fixed(task):
        return [Load(place, None, None)]
    if instance and (place := _reported(task, instance)):
        return [Load(place, None, instance)]
    if place := (instance and _written(instance.rendered)) or _written(task.arguments):
        return [
            next((load for load in earlier if load.place and load.place.is_like(place)), Load(place, None, instance))
        ]
    named = [(load, load.named_by) for load in earlier if load.named_by]
    if instance and instance.map_index >= 0:
        found = [load for load, success in named if success.map_index == instance.map_index][:1]
    else:
        # A mapped task that was not expanded stands for all that it loaded last time.
        found = [load for load, success in named if success.run_id == named[0][1].run_id]
    return found or [Load(None, None, instance)]


def _fixed(task: ModelTask) -> Place | None:
    return _with_schema(_written(task.arguments))


def _reported(task: ModelTask, instance: Instance) -> Place | None:
    conn_id = _plain(task.arguments.get("conn_id")) or _plain(instance.rendered.get("conn_id"))
    return _place(conn_id, instance.result.get("target"), None) or _with_schema(_written(instance.rendered))


def _with_schema(place: Place | None) -> Place | None:
    return place if place and place.schema else None


def _written(fields: Mapping[str, Any]) -> Place | None:
    place = _place(_plain(fields.get("conn_id")), _plain(fields.get("target")), _plain(fields.get("schema")))
    is_schema_to_come = place and not place.schema and fields.get("schema")
    return None if is_schema_to_come else place


def _place(conn_id: str | None, target: object, default_schema: str | None) -> Place | None:
    try:
        schema, table = split_table(target)
    except IncrementalError:
        return None
    return Place(conn_id, schema or default_schema, table) if conn_id else None


def _plain(value: object) -> str | None:
    return value if isinstance(value, str) and not _UNRESOLVED.search(value) else None
