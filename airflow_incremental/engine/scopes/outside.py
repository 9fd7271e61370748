"""
Sparing the rows outside a backfill's window, which a key would otherwise draw in.

Only a row that has moved across the window's edge changes on both sides of it: else it would be lost, or doubled.
"""

from __future__ import annotations

from airflow_incremental.engine import strategies
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.sources.filters import DEST, SOURCE, ColumnRange
from airflow_incremental.engine.table import keys
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.postgres.catalog import Table


def spare_merged(stage: Stage, table: Table, window: ColumnRange) -> None:
    """With one row for each key: take out of the stage each key whose row is to stay outside."""
    run, query, session = stage.run, stage.query, stage.run.session
    if window.column.name in query.key or not stage.size:
        return
    is_outside = f"{window.condition()} is not true"
    beyond = f"select {stage.key} from {stage.rows} where {is_outside}"
    stored_inside = f"select {stage.key} from {table.relation} where {window.condition()}"
    if session.value(f"select exists ({beyond})"):
        stage.size -= strategies.choose(run.options).deduplicate(run, stage.rows, query, list(query.columns.values()))
        if staying := stage.list_keys("staying", f"{beyond} except {stored_inside}"):
            _unstage(stage, staying.rows_in(stage.rows, "ctid"))
    if (name := query.checkpoint) and name in table.columns:
        is_later = f"{DEST}.{name} > {SOURCE}.{name}"
        stays = f"{window.condition(f'{DEST}.')} is not true and {query.is_live(DEST, table)} and {is_later}"
        outdone = " union all ".join(
            f"""select ctid from {stage.rows} {SOURCE} where {pattern.of(SOURCE)}
                and exists (select from {table.relation} {DEST} where {pattern.joins(SOURCE, DEST)} and {stays})"""
            for pattern in _staged(stage).null_patterns
        )
        if outdone and (count := _unstage(stage, outdone)):
            run.log.warn(
                f"{count:,} of the rows read are not written, since the table has their keys outside the window, with "
                f"a later {name.label}. To replace those rows too, backfill a window that holds them."
            )


def spare_shared(stage: Stage, table: Table, window: ColumnRange, also: KeyList | None) -> str:
    """
    With many rows for each key: unstage those outside, and return the condition for stored rows that may be replaced.

    Nothing tells which of a key's rows has moved, so such a key is replaced whole, as ``also`` these are.
    """
    can_move = stage.size and window.column.name not in stage.query.key
    moved = stage.list_keys("moved", _moved_keys(stage, table, window)) if can_move else None
    whole = [condition for listed in (moved, also) if listed for condition in listed.conditions()]
    replaceable = f"(({' or '.join([window.condition(f'{DEST}.'), *whole])}) is true)"
    stage.size -= stage.run.session.execute(f"delete from {stage.rows} {DEST} where not {replaceable}")
    return replaceable


def _moved_keys(stage: Stage, table: Table, window: ColumnRange) -> str:
    """A query for the keys that lose a row on one side of the edge, and gain one on the other."""
    key, name = stage.key, window.column.name
    outputs = f"{key}, {name} as _incremental_at, {window.condition()} is true as _incremental_inside"
    stored = _staged(stage).rows_in(table.relation, f"{outputs}, -1")
    return f"""
        select {key} from (
            select {key}, sign(sum(_incremental_weight)) * case when _incremental_inside then 1 else -1 end
                as _incremental_inward, _incremental_inside
            from (select {outputs}, 1 as _incremental_weight from {stage.rows} union all {stored}) pool
            group by {key}, _incremental_at, _incremental_inside
        ) differences where _incremental_inward <> 0
        group by {key}, _incremental_inward having count(distinct _incremental_inside) = 2"""


def _staged(stage: Stage) -> KeyList:
    return keys.listed(stage.run.session, stage.rows, stage.query.named(stage.query.key))


def _unstage(stage: Stage, ctids: str) -> int:
    removed = stage.run.session.execute(f"delete from {stage.rows} where ctid in ({ctids})")
    stage.size -= removed
    return removed
