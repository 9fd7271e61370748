"""Asking the source for a query's columns, and finding those that the options name."""

from __future__ import annotations

from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.query import Query, find_column, time_column
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.table import freshness, key_expressions, sql_header
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.options import Options
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name


def describe(
    run: Run, rendered: Rendered, decision: Decision, strategy: Strategy, zone: str | None, event_time: str | None
) -> Query:
    """
    Open the query on its source, without reading it.

    :param zone: the time zone to run it in.
    :param event_time: the column that orders its rows, if it has no checkpoint.
    """
    options = run.options
    run.log.rendered(rendered.sql)
    try:
        sql_header.run_once(run)
        reader = run.source.open(rendered, "query", decision.kept_table, zone)
    except IncrementalError:
        run.log.compiled(rendered.sql)
        raise
    outputs = reader.columns
    if not outputs:
        raise IncrementalError("the query has no columns.", "Select at least one.")

    def find(option: str, written: str | None) -> Name | None:
        return find_column(option, written, outputs) if written else None

    key, expressions = key_expressions.read(options, decision, outputs)
    checkpoint, event_column = find("checkpoint_column", options.checkpoint_column), find("event_time", event_time)
    written = options.batch_timestamp_column
    stamp = time_column(written, outputs, decision.existing) if written else None
    if stamp and stamp.name in (*key, checkpoint, event_column):
        raise IncrementalError(
            f"batch_timestamp_column would overwrite {stamp.name.label}, which is the key or the checkpoint.",
            "Give batch_timestamp_column another name.",
        )
    # A column that the key only reads can change while the key stays.
    meta = strategy.meta_columns(run, outputs, [] if expressions else key, decision)
    columns = outputs | {column.name: column for column in (stamp, *meta.columns) if column}
    # A row that stayed in its old window would be deleted with it, and one that stayed marked would never be live.
    always_updated = [event_column, *(column.name for column in meta.columns)]
    flag = find("deleted_column", options.deleted_column)
    return Query(
        rendered=rendered,
        reader=reader,
        columns=columns,
        key=key,
        checkpoint=checkpoint,
        ordered_by=checkpoint or event_column,
        stamp=stamp.name if stamp else None,
        updatable=_updatable(options, columns, always_updated),
        partitioned_by=find("partition_by", options.partition_by.column if options.partition_by else None),
        flag=_checked_flag(outputs[flag]) if flag else None,
        meta=meta,
        dated_by=freshness.column_of(options, columns) if options.freshness else None,
        key_expressions=expressions,
    )


def _updatable(options: Options, columns: dict[Name, Column], always: list[Name | None]) -> list[Name]:
    listed = options.merge_update_columns
    chosen = columns if listed is None else [find_column("merge_update_columns", text, columns) for text in listed]
    excluded = [find_column("merge_exclude_columns", text, columns) for text in options.merge_exclude_columns]
    return [name for name in columns if name in always or (name in chosen and name not in excluded)]


def _checked_flag(column: Column) -> Column:
    if not (column.type.is_time or column.type.is_number or column.type.base == "boolean"):
        raise IncrementalError(
            f"deleted_column must be a boolean, a number or a time, and {column.name.label} is {column.type}.",
            "Turn it into a boolean in the query, as in: op = 'D' as is_deleted.",
        )
    return column
