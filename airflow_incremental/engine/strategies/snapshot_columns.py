"""The columns in which a snapshot dates the versions of a row. They are dbt's, so either tool can carry a table on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import MetaColumns, find_value
from airflow_incremental.engine.sources.filters import SOURCE
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import MetaColumn
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.errors import explained
from airflow_incremental.postgres.names import Name, check_length, commas, match, readings
from airflow_incremental.postgres.types import TEXT, TIMESTAMP, TIMESTAMPTZ, ColumnType
from airflow_incremental.sql.row_expressions import RowExpression


@dataclass(frozen=True)
class Versions(MetaColumns):
    """
    A snapshot's own columns, and those of the query by which it tells that a row has changed.

    :param is_deleted: there only if the table has, or is to get, rows that stand for a deletion.
    :param dated_by: the query's ``updated_at`` column, or a stand-in for an expression.
    :param dated_sql: SQL for its value in the row ``SOURCE``.
    :param watched: the columns that the ``check`` strategy compares. None under ``timestamp``.
    :param watched_expressions: what it compares besides.
    :param open_end: SQL for a current row's ``valid_to``.
    """

    scd_id: Column
    updated_at: Column
    valid_from: Column
    valid_to: Column
    is_deleted: Column | None
    dated_by: Column | None
    dated_sql: str
    watched: list[Name] | None
    watched_expressions: Sequence[RowExpression]
    open_end: str | None

    @property
    def columns(self) -> list[Column]:
        return [self.scd_id, self.updated_at, self.valid_from, self.valid_to, *filter(None, [self.is_deleted])]

    def is_current(self, alias: str) -> str:
        end = f"{alias}.{self.valid_to.name}"
        if self.open_end is None:
            return f"{end} is null"
        # A day's slack, because the same date is another instant in another session's time zone.
        return f"({end} is null or {end} >= {self.open_end} - interval '1 day')"

    def is_live(self, alias: str, present: Collection[Name]) -> str:
        if self.is_deleted is None or self.is_deleted.name not in present:
            return self.is_current(alias)
        return f"{self.is_current(alias)} and {alias}.{self.is_deleted.name} is distinct from 'True'"


def describe(run: Run, columns: Mapping[Name, Column], key: list[Name], table: Table | None) -> Versions:
    """Find the snapshot's columns, given those of the query."""
    options = run.options
    dated_by, dated_sql = _dating(run, options.updated_at, columns) if options.updated_at else (None, "")
    if [text.lower() for text in options.check_cols] == ["all"]:
        checked: list[Name | RowExpression] = [name for name in columns if name not in key]
    else:
        checked = [_checked(text, columns) for text in options.check_cols]
    watched = [each for each in checked if isinstance(each, Name)] if checked else None
    stored = table.columns if table else {}

    def column(role: MetaColumn, kind: ColumnType) -> Column:
        written = options.snapshot_meta_column_names.get(role) or role
        name = match(written, stored) or readings(written)[-1]
        check_length(name)
        if name in columns:
            raise IncrementalError(
                f"the query returns {name.label}, which the snapshot itself fills.",
                "Rename it in the query, or set snapshot_meta_column_names.",
            )
        if table and name not in stored and role != "dbt_is_deleted":
            raise IncrementalError(
                f"the target is not a snapshot: it has no column {name.label}.",
                "Choose another target, or set snapshot_meta_column_names to the names that it has.",
            )
        return Column(name, _time_type(stored[name]) if name in stored and kind != TEXT else kind)

    time = _time_type(dated_by) if dated_by else TIMESTAMP
    scd_id, updated_at = column("dbt_scd_id", TEXT), column("dbt_updated_at", time)
    valid_from, valid_to = column("dbt_valid_from", time), column("dbt_valid_to", time)
    is_deleted = column("dbt_is_deleted", TEXT)
    has_deletions = options.on_hard_delete == "new_record" or is_deleted.name in stored
    open_end = options.dbt_valid_to_current and f"({options.dbt_valid_to_current}\n)::{valid_to.type}"
    return Versions(
        *(scd_id, updated_at, valid_from, valid_to, is_deleted if has_deletions else None),
        dated_by=dated_by,
        dated_sql=dated_sql,
        watched=watched,
        watched_expressions=[each for each in checked if isinstance(each, RowExpression)],
        open_end=open_end,
    )


def as_type_of(value: object, column: Column, other: Column) -> str:
    """A time from one column as another holds it. Zoneless times are in UTC, whatever the session's zone is."""
    own = _time_type(column)
    return f"{value}::{own}" if own == other.type else f"({value}::{own} at time zone 'UTC')"


def _dating(run: Run, written: str, columns: Mapping[Name, Column]) -> tuple[Column, str]:
    found = find_value("updated_at", written, columns)
    if isinstance(found, Name):
        return columns[found], f"{SOURCE}.{found}"
    row = commas(f"null::{column.type} as {name}" for name, column in columns.items())
    with explained("updated_at is not valid", "Fix it, or select it as a column."):
        kind = run.session.value(f"select pg_typeof((select {found} from (select {row}) model limit 0))::text")
    return Column(Name(written), ColumnType.of(kind)), found.of(SOURCE)


def _checked(written: str, columns: Mapping[Name, Column]) -> Name | RowExpression:
    found = find_value("check_cols", written, columns)
    # dbt compares the column that Postgres names the expression after.
    return found.columns[0] if isinstance(found, RowExpression) and found.is_cast else found


def _time_type(column: Column) -> ColumnType:
    if not column.type.is_time:
        raise IncrementalError(
            f"a snapshot cannot be dated by {column.name.label}, which is {column.type}.", "Cast it to a timestamp."
        )
    return TIMESTAMPTZ if column.type.family == TIMESTAMPTZ.family else TIMESTAMP
