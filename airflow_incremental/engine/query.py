"""The model's query as Postgres understands it: its columns, and which of them the options name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from airflow_incremental.engine import user_sql
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan
from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.model import Rendered
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, check_length, commas, literal, match, readings, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TEXT, TIMESTAMP, TIMESTAMPTZ

# The user's query becomes this view, so that the statements that read it are ours alone.
VIEW = temporary("query")


@dataclass(frozen=True)
class Query:
    """
    :param columns: its output, with the stamp.
    :param stamp: the ``batch_timestamp_column``.
    :param updatable: the columns that a merge may update.
    """

    columns: dict[Name, Column]
    key: list[Name]
    checkpoint: Name | None
    stamp: Name | None
    updatable: list[Name]
    filters_itself: bool

    def named(self, names: list[Name]) -> list[Column]:
        return [self.columns[name] for name in names]

    @property
    def indexed(self) -> list[Name]:
        return [*self.key, *([self.checkpoint] if self.checkpoint else [])]

    @property
    def outputs(self) -> str:
        """The columns to read from the view."""
        return commas(name for name in self.columns if name != self.stamp)

    def select(self, rows: str, clock: datetime) -> str:
        """The given rows of the view, stamped."""
        moment = literal(clock.astimezone(timezone.utc).isoformat())
        outputs = (
            f"{moment}::{column.type} as {name}" if name == self.stamp else name
            for name, column in self.columns.items()
        )
        return f"select {commas(outputs)} from {rows} as model"


def describe(run: Run, rendered: Rendered, plan: Plan) -> Query:
    options = run.options
    try:
        user_sql.run_query(run.session, f"create temporary view {VIEW} as", rendered)
    except IncrementalError:
        run.report.compiled(rendered.sql)
        raise
    columns = catalog.existing(run.session, VIEW).columns
    if not columns:
        raise IncrementalError("the query has no columns.", "Select at least one.")
    if table := plan.kept_table:
        columns = {
            name: _noting_untyped(run.session, rendered, column, columns, table) for name, column in columns.items()
        }

    def find(option: str, written: Iterable[str]) -> list[Name]:
        return [find_column(option, text, columns) for text in written]

    # dbt also takes "a, b" as one string.
    key_parts = ([text] if match(text, columns) else map(str.strip, text.split(",")) for text in options.unique_key)
    key = list(dict.fromkeys(name for parts in key_parts for name in find("unique_key", parts)))
    checkpoint = find("checkpoint_column", [options.checkpoint_column])[0] if options.checkpoint_column else None
    stamp = _stamp(options.batch_timestamp_column, columns, plan.existing) if options.batch_timestamp_column else None
    if stamp:
        if stamp.name in (*key, checkpoint):
            raise IncrementalError(
                f"batch_timestamp_column would overwrite {stamp.name.label}, which is the key or the checkpoint.",
                "Give batch_timestamp_column another name.",
            )
        columns = {**columns, stamp.name: stamp}
    chosen = (
        columns if options.merge_update_columns is None else find("merge_update_columns", options.merge_update_columns)
    )
    excluded = find("merge_exclude_columns", options.merge_exclude_columns)
    updatable = [name for name in columns if name in chosen and name not in excluded]
    return Query(columns, key, checkpoint, stamp.name if stamp else None, updatable, rendered.filters_itself)


def forget(session: Session) -> None:
    """Drop the view, which would outlive the transaction and stand in the way of changes to the target."""
    session.later(f"drop view {VIEW}")


def find_column(option: str, written: str, columns: Iterable[Name], lack: str = "the query does not return") -> Name:
    found = match(written, columns)
    if found is None:
        raise IncrementalError(
            f"{option} names the column {written!r}, which {lack}.",
            did_you_mean(written, (name.text for name in columns)),
        )
    return found


def _stamp(written: str, columns: dict[Name, Column], table: Table | None) -> Column:
    stored = table.columns if table else {}
    name = match(written, [*columns, *stored]) or readings(written)[-1]
    check_length(name)
    # Read as a zoneless timestamp, the UTC literal gives the time in UTC.
    is_zoneless = name in stored and stored[name].type.family == TIMESTAMP.family
    return Column(name, TIMESTAMP if is_zoneless else TIMESTAMPTZ)


def _noting_untyped(session: Session, query: Rendered, column: Column, columns: Iterable[Name], table: Table) -> Column:
    stored = table.columns.get(column.name)
    if column.type != TEXT or stored is None or stored.type.holds(TEXT):
        return column
    # The catalog calls a bare literal text, but unlike real text it lets a UNION make it an integer.
    probe = commas("null::integer" if name == column.name else "null" for name in columns)
    try:
        with session.savepoint():
            session.execute(f"explain ({user_sql.query_text(query)}\n) union all select {probe}")
    except DatabaseError as error:
        if error.retryable:
            raise
        return replace(column, untyped=error.is_about_values)
    return replace(column, untyped=True)
