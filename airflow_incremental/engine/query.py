"""The model's query as Postgres understands it: its columns, and which of them the options name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone

from airflow_incremental.engine import versions
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan
from airflow_incremental.engine.sources.base import Into, Reader, Source
from airflow_incremental.engine.sources.local import Local
from airflow_incremental.engine.sources.selection import Selection
from airflow_incremental.engine.versions import Versions
from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.model import Rendered
from airflow_incremental.model.options import Options
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, check_length, commas, literal, match, readings
from airflow_incremental.postgres.types import TIMESTAMP, TIMESTAMPTZ

_DELETED_AT = "_deleted_at"


@dataclass(frozen=True)
class Query:
    """
    :param columns: its output, and after that the columns that the provider fills.
    :param stamp: the ``batch_timestamp_column``.
    :param updatable: the columns that a merge may update.
    :param batched_by: the ``event_time`` of a microbatch model.
    :param flag: the ``deleted_column``.
    :param deleted_at: the column in which ``hard_deletes`` marks rows.
    """

    reader: Reader
    columns: dict[Name, Column]
    key: list[Name]
    checkpoint: Name | None
    stamp: Name | None
    updatable: list[Name]
    filters_itself: bool
    batched_by: Name | None
    partitioned_by: Name | None
    flag: Column | None
    deleted_at: Name | None
    versions: Versions | None

    def named(self, names: list[Name]) -> list[Column]:
        return [self.columns[name] for name in names]

    @property
    def ordered_by(self) -> Name | None:
        """The column that is read in ranges, and by which the newest row of a key wins."""
        return self.checkpoint or self.batched_by

    @property
    def indexed(self) -> list[Name]:
        return [*self.key, *filter(None, [self.ordered_by])]

    @property
    def blank(self) -> list[Name]:
        """The provider's columns that are NULL in rows as they are read."""
        return [name for name in self.columns if name not in self.reader.columns and name != self.stamp]

    @property
    def key_in_words(self) -> str:
        return f"by {commas(name.label for name in self.key)}" if self.key else "with no key"

    def is_live(self, alias: str, table: Table | None = None) -> str:
        """
        SQL for whether a stored row stands for one that the source has now.

        :param table: the target, if it may not have been given the provider's columns yet.
        """
        present, history = table.columns if table else self.columns, self.versions
        if history:
            has_deletions = history.is_deleted and history.is_deleted.name in present
            return history.is_live(alias) if has_deletions else history.is_current(alias)
        return f"{alias}.{self.deleted_at} is null" if self.deleted_at in present else "true"

    def copy(self, selection: Selection, into: Into, clock: datetime, reader: Reader | None = None) -> int:
        """
        Put the selected rows in a table, stamped.

        :param reader: another rendering of the query to take them from.
        """
        if reader and _types(reader) != _types(self.reader):
            raise IncrementalError(
                "the query's columns depend on is_incremental() or on the batch.",
                "Make it return the same columns, with the same types, however it is rendered.",
            )
        return (reader or self.reader).copy(selection, list(self.columns.values()), self.constants(clock), into)

    def constants(self, clock: datetime) -> dict[Name, str | None]:
        """What the provider's columns hold in rows as they are read."""
        return {**dict.fromkeys(self.blank), **({self.stamp: _in_utc(clock)} if self.stamp else {})}


def source_of(run: Run) -> Source:
    return run.remote or Local(run.session)


def moment(clock: datetime, column: Column) -> str:
    """SQL for a time as the column holds it: read as a zoneless timestamp, the literal gives the time in UTC."""
    return f"{literal(_in_utc(clock))}::{column.type}"


def describe(run: Run, rendered: Rendered, plan: Plan) -> Query:
    options, table, has_batches = run.options, plan.kept_table, run.options.strategy == "microbatch"
    run.report.compiled_sql = run.report.redact(rendered.sql.strip())
    try:
        # In any other zone, the days of a query's own casts would straddle the windows.
        reader = source_of(run).open(rendered, "query", table, options.batch_timezone if has_batches else None)
    except IncrementalError:
        run.report.compiled(rendered.sql)
        raise
    outputs = reader.columns
    if not outputs:
        raise IncrementalError("the query has no columns.", "Select at least one.")

    def find(option: str, written: str | None) -> Name | None:
        return find_column(option, written, outputs) if written else None

    # dbt also takes "a, b" as one string.
    key_parts = ([text] if match(text, outputs) else map(str.strip, text.split(",")) for text in options.unique_key)
    key = list(dict.fromkeys(find_column("unique_key", text, outputs) for parts in key_parts for text in parts))
    checkpoint = find("checkpoint_column", options.checkpoint_column)
    batched_by = find("event_time", options.event_time if has_batches else None)
    stamp = _stamp(options.batch_timestamp_column, outputs, plan.existing) if options.batch_timestamp_column else None
    if stamp and stamp.name in (*key, checkpoint, batched_by):
        raise IncrementalError(
            f"batch_timestamp_column would overwrite {stamp.name.label}, which is the key or the checkpoint.",
            "Give batch_timestamp_column another name.",
        )
    deleted_at = _deleted_at(outputs, plan.existing) if options.on_hard_delete == "mark" else None
    history = _versions(options, outputs, table, key) if options.materialized == "snapshot" else None
    own = [*filter(None, [stamp, deleted_at]), *(history.columns if history else [])]
    columns = {**outputs, **{column.name: column for column in own}}
    # A row that stayed in its old window would be deleted with it, and one that stayed marked would never be live.
    always_updated = [batched_by, deleted_at.name if deleted_at else None]
    flag = find("deleted_column", options.deleted_column)
    return Query(
        reader=reader,
        columns=columns,
        key=key,
        checkpoint=checkpoint,
        stamp=stamp.name if stamp else None,
        updatable=_updatable(options, columns, always_updated),
        filters_itself=rendered.filters_itself,
        batched_by=batched_by,
        partitioned_by=find("partition_by", options.partition_by.column if options.partition_by else None),
        flag=_checked_flag(outputs[flag]) if flag else None,
        deleted_at=deleted_at.name if deleted_at else None,
        versions=history,
    )


def find_column(option: str, written: str, columns: Iterable[Name], lack: str = "the query does not return") -> Name:
    found = match(written, columns)
    if found is None:
        raise IncrementalError(
            f"{option} names the column {written!r}, which {lack}.",
            did_you_mean(written, (name.text for name in columns)),
        )
    return found


def _updatable(options: Options, columns: dict[Name, Column], always: list[Name | None]) -> list[Name]:
    listed = options.merge_update_columns
    chosen = columns if listed is None else [find_column("merge_update_columns", text, columns) for text in listed]
    excluded = [find_column("merge_exclude_columns", text, columns) for text in options.merge_exclude_columns]
    return [name for name in columns if name in always or (name in chosen and name not in excluded)]


def _stamp(written: str, columns: dict[Name, Column], table: Table | None) -> Column:
    stored = table.columns if table else {}
    name = match(written, [*columns, *stored]) or readings(written)[-1]
    check_length(name)
    is_zoneless = name in stored and stored[name].type.family == TIMESTAMP.family
    return Column(name, TIMESTAMP if is_zoneless else TIMESTAMPTZ)


def _deleted_at(columns: dict[Name, Column], table: Table | None) -> Column:
    if Name(_DELETED_AT) in columns:
        raise IncrementalError(
            f"the query returns {_DELETED_AT}, in which hard_deletes marks rows.", "Rename it in the query."
        )
    return _stamp(_DELETED_AT, columns, table)


def _checked_flag(column: Column) -> Column:
    if not (column.type.is_time or column.type.is_number or column.type.base == "boolean"):
        raise IncrementalError(
            f"deleted_column must be a boolean, a number or a time, and {column.name.label} is {column.type}.",
            "Make a boolean of it in the query, as in: op = 'D' as is_deleted.",
        )
    return column


def _versions(options: Options, columns: dict[Name, Column], table: Table | None, key: list[Name]) -> Versions:
    dated_by = columns[find_column("updated_at", options.updated_at, columns)] if options.updated_at else None
    if [text.lower() for text in options.check_cols] == ["all"]:
        watched = [name for name in columns if name not in key]
    else:
        watched = [find_column("check_cols", text, columns) for text in options.check_cols]
    return versions.describe(options, columns, table, dated_by, watched if options.check_cols else None)


def _types(reader: Reader) -> dict[Name, str]:
    return {name: column.type_sql for name, column in reader.columns.items()}


def _in_utc(clock: datetime) -> str:
    return clock.astimezone(timezone.utc).isoformat()
