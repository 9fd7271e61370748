"""The model's query as Postgres understands it: its columns, and which of them the options name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan
from airflow_incremental.engine.sources.base import Into, Reader, Source
from airflow_incremental.engine.sources.local import Local
from airflow_incremental.engine.sources.selection import Selection
from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.model import Rendered
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, check_length, match, readings
from airflow_incremental.postgres.types import TIMESTAMP, TIMESTAMPTZ


@dataclass(frozen=True)
class Query:
    """
    :param columns: its output, with the stamp.
    :param stamp: the ``batch_timestamp_column``.
    :param updatable: the columns that a merge may update.
    """

    reader: Reader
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

    def copy(self, selection: Selection, into: Into, clock: datetime) -> int:
        """Put the selected rows in a table, stamped."""
        constants = {self.stamp: clock.astimezone(timezone.utc).isoformat()} if self.stamp else {}
        return self.reader.copy(selection, list(self.columns.values()), constants, into)


def source_of(run: Run) -> Source:
    return run.remote or Local(run.session)


def describe(run: Run, rendered: Rendered, plan: Plan) -> Query:
    options = run.options
    try:
        reader = source_of(run).open(rendered, "query", plan.kept_table)
    except IncrementalError:
        run.report.compiled(rendered.sql)
        raise
    columns = reader.columns
    if not columns:
        raise IncrementalError("the query has no columns.", "Select at least one.")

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
    return Query(reader, columns, key, checkpoint, stamp.name if stamp else None, updatable, rendered.filters_itself)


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
