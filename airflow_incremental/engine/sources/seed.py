"""A seed's file as a source: COPY brings its rows into a temporary table, which the seed's query reads."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.sources.base import Reader
from airflow_incremental.engine.sources.local import Local
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.seeds.file import SEED_ROWS, SeedFile
from airflow_incremental.model.seeds.values import SeedColumn
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.errors import DatabaseError, explained
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.session import Session


class Seed(Local):
    def __init__(self, session: Session, file: SeedFile, log: RunLog) -> None:
        super().__init__(session)
        self._file = file
        self._log = log

    def open(self, query: Rendered, name: str, stored: Table | None = None, zone: str | None = None) -> Reader:
        session, file = self._session, self._file
        with self._log.step("read file"):
            # A statement now and then keeps the transaction from idling out, and raises if the run is cancelled.
            found = file.columns(self._log.warn, lambda: session.execute("select"))
            columns = [(file.name_of(column), column) for column in found]
            definitions = commas(f"{name} {'text' if each.has_zones else each.type}\n" for name, each in columns)
            with explained(f"{file.label} cannot be a table", "Correct its header, or its column_types."):
                session.execute(f"""drop table if exists {SEED_ROWS};
                    create temporary table {SEED_ROWS} ({definitions}) on commit drop""")
            self._copy([name for name, _ in columns], found)
            if zoned := commas(_in_session_zone(name) for name, column in columns if column.has_zones):
                session.execute(f"alter table {SEED_ROWS} {zoned}")
        return super().open(query, name, stored, zone)

    def _copy(self, names: list[Name], columns: list[SeedColumn]) -> None:
        pieces = self._file.as_csv(columns)

        def copy(cursor: Any) -> None:
            statement = f"copy {SEED_ROWS} from stdin (format csv, header, force_null ({commas(names)}))"
            cursor.copy_expert(statement, SimpleNamespace(read=lambda size: next(pieces, ""), readline=None))

        try:
            self._session.call(copy)
        except DatabaseError as error:
            if error.is_about_values and error.line:
                error.cause, error.is_located = f"line {error.line} of {self._file.label}: {error.cause}", True
                error.remedy = "Correct the value, or its column's type in column_types."
            raise


def _in_session_zone(name: Name) -> str:
    """As in dbt, a time with a zone becomes the session's local time. A plain cast would drop the zone."""
    return f"""alter {name} type timestamp
        using case when {name} like '% %' then {name}::timestamptz::timestamp else {name}::timestamp end"""
