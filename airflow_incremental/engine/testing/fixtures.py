"""A unit test's fixtures as temporary tables, which the rollback of its transaction removes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from itertools import count
from typing import Any

from airflow_incremental.engine.sources import user_sql
from airflow_incremental.errors import IncrementalError, did_you_mean, prefaced
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation, commas, cut, literal, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import ColumnType
from airflow_incremental.project.compiling.unit_test import UnitTest
from airflow_incremental.project.reading.fixtures import Fixture

Columns = Mapping[Name, Column]


class Fixtures:
    """Makes each table when it is first asked for, since the types of an input that is not read may be unknown."""

    def __init__(self, session: Session, test: UnitTest) -> None:
        self._session = session
        self._test = test
        self._numbers = count()
        self._made: dict[TableReference, TableReference] = {}

    def stand_in(self, table: TableReference) -> TableReference:
        fixture = self._test.given[table]
        if fixture.rows is None and fixture.sql is None:
            return table
        if table not in self._made:
            made = self.load(fixture, {} if fixture.rows is None else self._columns_of(table, fixture), table.name)
            # Under its real name, a macro finds the table's columns in the catalog.
            schema = self._session.value("select pg_my_temp_schema()::regnamespace::text")
            self._made[table] = TableReference(table.database, schema, made.name.text, "table")
        return self._made[table]

    def load(self, fixture: Fixture, columns: Columns, name: object) -> Relation:
        """Make a table of a fixture's SQL, or of its rows with NULL in the ``columns`` that they leave out."""
        with prefaced(fixture.label), values_shown():
            if fixture.rows is None:
                return self.create("table", self._test.sql_of(fixture), name)
            table, typed = self._new_name(name), {each.name: _unlimited(each) for each in columns.values()}
            definitions = commas(f"{name} {column.type_sql}" for name, column in typed.items())
            self._session.execute(f"create temporary table {table} ({definitions})")
            rows = [{column_named(key, columns): value for key, value in row.items()} for row in fixture.rows]
            values = (commas(_value(row.get(name), column.type) for name, column in typed.items()) for row in rows)
            if rows:
                self._session.execute(f"insert into {table} values {commas(f'({each})' for each in values)}")
            return table

    def create(self, kind: str, query: Rendered, name: object = "query") -> Relation:
        relation = self._new_name(name)
        with user_sql.ending_with(query, f"create temporary {kind} {relation} as") as statement:
            self._session.execute(statement)
        return relation

    def _columns_of(self, table: TableReference, fixture: Fixture) -> Columns:
        session, test = self._session, self._test
        relation = Relation(Name(str(table.schema)), Name(str(table.identifier)))
        stored = {} if table.is_cte or not catalog.exists(session, relation) else catalog.columns_of(session, relation)
        if table == test.this:
            # The table is not there before the first build, and behind its query before a rebuild.
            return stored | catalog.columns_of(session, self.create("view", test.first_load(self.stand_in)))
        if table.is_cte:
            with prefaced(f"the columns of {fixture.label} are unknown"):
                return catalog.columns_of(session, self.create("view", test.all_of(table)))
        if not stored:
            raise IncrementalError(
                f"{fixture.label} takes its column types from {relation.label}, which does not exist.",
                "Build it first, or give the rows with format: sql.",
            )
        return stored

    def _new_name(self, name: object) -> Relation:
        """A name by which a reader of the logged SQL can tell the input."""
        whole = temporary(f"{next(self._numbers)}_{name}")
        return replace(whole, name=cut(whole.name))


def column_named(written: object, columns: Columns) -> Name:
    """As in dbt, a fixture may write a column's name in any letter case."""
    name = cut(Name(str(written)))
    found = (
        name if name in columns else next((each for each in columns if each.text.lower() == name.text.lower()), None)
    )
    if found is None:
        raise IncrementalError(
            f"there is no column {written!r}.", did_you_mean(name.text, (each.text for each in columns))
        )
    return found


@contextmanager
def values_shown() -> Iterator[None]:
    """Let an error quote a value, which elsewhere could be somebody's data, and here is the test's own."""
    try:
        yield
    except DatabaseError as error:
        if error.is_about_values and not error.is_located:
            error.cause = f"{error.primary}."
        raise


def _unlimited(column: Column) -> Column:
    """The column without a domain's constraints, and without the length to which a cast would cut text in silence."""
    is_text = column.type.family in ("character varying", "bpchar")
    return replace(column, type=column.type.unconstrained if is_text else ColumnType.of(column.type.base))


def _value(value: Any, type: ColumnType) -> str:
    if isinstance(value, list) and type.is_array:
        element = ColumnType.of(type.base.removesuffix("[]"))
        written = f"array[{commas(_value(each, type if isinstance(each, list) else element) for each in value)}]"
    elif value is None:
        written = "null"
    elif isinstance(value, list | dict) or (type.family in ("json", "jsonb") and isinstance(value, int | float)):
        written = literal(json.dumps(value, default=str))
    elif isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        written = repr(value)
    else:
        written = literal(value.isoformat() if isinstance(value, date) else str(value))
    return f"cast({written} as {type})"
