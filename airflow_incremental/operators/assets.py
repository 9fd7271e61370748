"""
A model's target as an Airflow asset, named ``conn_id/schema.table``.

An event cannot commit with the rows. So each event says up to when it covers the table's history, and the next task
that succeeds announces whatever has changed since: no change is lost with a task that fails after its commit.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow.sdk import Asset, AssetAlias, BaseOperator
from airflow.sdk.exceptions import AirflowRuntimeError

from airflow_incremental.engine.result import COUNTS, Result
from airflow_incremental.internals import InletEventsAccessor
from airflow_incremental.postgres.names import Relation, readings, split_table

if TYPE_CHECKING:
    from airflow_incremental.engine.history.changes import Changes
    from airflow_incremental.engine.task import Task
    from airflow_incremental.hooks.incremental import IncrementalHook

_UNTIL = "committed_at"
# Events that were added by hand do not say what they cover, and those of mapped tasks can arrive out of order.
_EVENTS_TO_READ = 20


class Outlet:
    """One task's own outlet: its asset if the arguments tell that without rendering, else an alias that stands in."""

    def __init__(self, conn_id: Any, target: Any, schema: Any) -> None:
        self._asset = _asset_at_parse_time(conn_id, target, schema)
        self._is_declared = False

    def declare(self, task: BaseOperator) -> None:
        if self._is_declared:
            return
        self._is_declared = True
        alias = _alias_of(task.dag_id, task.task_id)
        # A mapped task has the alias from partial(). An asset that the user listed fires on every success.
        if alias in task.outlets or any(_is_same(outlet, self._asset) for outlet in task.outlets):
            self._asset = None
        else:
            task.outlets = [*task.outlets, self._asset or alias]

    def announce(
        self,
        task: BaseOperator,
        context: Mapping[str, Any],
        hook: IncrementalHook,
        identity: Task,
        result: Result,
        table: Relation,
    ) -> None:
        """Send an asset event if the table changed. Airflow sends one for each outlet left when the task succeeds."""
        asset, events = _asset_of(hook.conn_id, table), context["outlet_events"]
        listed = next((outlet for outlet in task.outlets if _is_same(outlet, asset)), None)
        try:
            until = _announced_until(listed or asset)
        except AirflowRuntimeError:
            # Airflow 3.2 cannot list an event whose DAG run is still queued. That must not fail a load.
            task.log.warning("Could not read the asset's events, so only changes during this DAG run count")
            until = context["dag_run"].start_date
        changes = hook.changes_since(until, identity, table)
        task.log.info("Asset %s: %s", asset.name, "changed" if changes else "not changed")
        if self._asset and not (changes and self._asset == asset):
            task.outlets = [outlet for outlet in task.outlets if not _is_same(outlet, self._asset)]
        extra = _describe(result, changes, until)
        if listed:
            events[listed].extra = {**extra, **events[listed].extra}
        elif changes:
            alias = _alias_of(task.dag_id, task.task_id)
            if alias not in task.outlets:
                task.outlets = [*task.outlets, alias]
            events[alias].add(asset, extra)


def declare_mapped(arguments: dict[str, Any]) -> None:
    """Add the alias to the outlets in ``partial()``'s arguments. What the task expands over can replace any of them."""
    listed = arguments.get("outlets") or []
    alias = _alias_of(arguments["dag"].dag_id, arguments["task_id"])
    arguments["outlets"] = [*(listed if isinstance(listed, Collection) else [listed]), alias]


def _asset_of(conn_id: str, table: Relation) -> Asset:
    # The name is also the URI, where a colon would start a scheme. Airflow on MySQL takes only ASCII.
    return Asset(quote(f"{conn_id}/{table.label}", safe='/"'))


def _alias_of(dag_id: str, task_id: str) -> AssetAlias:
    return AssetAlias(quote(f"{dag_id}/{task_id}"))


def _is_same(outlet: Any, asset: Asset | None) -> bool:
    return asset is not None and isinstance(outlet, Asset) and outlet.name == asset.name


def _asset_at_parse_time(conn_id: Any, target: Any, schema: Any) -> Asset | None:
    if not (_is_literal(conn_id) and _is_literal(target)):
        return None
    own_schema, table = split_table(target)
    if not _is_literal(own_schema or schema):
        return None
    # Only the database knows whether a name with capitals is meant as written.
    schemas, tables = readings(own_schema or schema), readings(table)
    return _asset_of(conn_id, Relation(schemas[0], tables[0])) if len(schemas) == len(tables) == 1 else None


def _is_literal(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and "{" not in value


def _announced_until(asset: Asset) -> datetime | None:
    # Not among the task's inlets, which would draw the task as reading its own table.
    events = InletEventsAccessor(asset_name=asset.name, asset_uri=asset.uri).ascending(False).limit(_EVENTS_TO_READ)
    times = [(event.extra or {}).get(_UNTIL) for event in events if event.source_task_id]
    return max(filter(None, map(_parse_time, times)), default=None)


def _parse_time(value: object) -> datetime | None:
    """Parse a ``committed_at``, if it is valid. Any task can send an event for the asset with one of its own making."""
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return moment if moment.tzinfo else None


def _describe(result: Result, changes: Changes | None, announced: datetime | None) -> dict[str, Any]:
    """An event's extra. One without changes passes on how far the history is announced, or many would bury that."""
    run, until = result.to_json(), changes.until if changes else announced
    return {
        **{name: run[name] for name in ("target", "mode", "method", "checkpoint_before", "checkpoint_after")},
        **(changes.counts if changes else dict.fromkeys(COUNTS, 0)),
        "schema_changes": changes.schema_changes if changes else [],
        _UNTIL: until.isoformat() if until else None,
    }
