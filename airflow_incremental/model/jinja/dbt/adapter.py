"""How a template asks the database: ``adapter``, ``run_query`` and ``statement``."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja import quoting
from airflow_incremental.model.jinja.dbt.relations import Column, TableReference
from airflow_incremental.postgres.names import Relation

log = logging.getLogger(__name__)

# While a DAG is parsed, this is how `target.database` and the like begin when they are printed.
PLACEHOLDER_PREFIX = "<target."


@dataclass(frozen=True)
class Answer:
    names: Sequence[str]
    rows: Sequence[Sequence[Any]]
    rows_affected: int


class Warehouse(Protocol):
    """The target's database, as a template sees it. ``connection`` is what ``target`` says of it."""

    connection: Mapping[str, Any]

    @property
    def database(self) -> str:
        """Its name on the server, which behind PgBouncer need not be the connection's."""

    def locate(self, schema: str | None, table: str) -> Relation:
        """The relation that a schema and a table name, as written, stand for."""

    def kind_of(self, relation: Relation) -> str | None:
        """``table``, ``view`` or ``materialized_view``, if it exists."""

    def columns_of(self, relation: Relation) -> list[Column]:
        """Its columns; an empty list if it does not exist."""

    def ask(self, sql: str) -> Answer:
        """Run a template's own SQL."""


class NamedSequence:
    """Values that can be reached by position or by name."""

    def __init__(self, values: Sequence[Any], names: Sequence[str] = (), name: str = "") -> None:
        self._values = tuple(values)
        self._names = tuple(names)
        self._name = name

    def __getitem__(self, key: int | slice | str) -> Any:
        if key == "name" and self._name:
            return self._name
        return self.dict()[key] if isinstance(key, str) else self._values[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def values(self) -> tuple[Any, ...]:
        return self._values

    def keys(self) -> tuple[str, ...]:
        return self._names

    def items(self) -> tuple[tuple[str, Any], ...]:
        return tuple(zip(self._names, self._values, strict=False))

    def get(self, key: str, default: Any = None) -> Any:
        return self.dict().get(key, default)

    def dict(self) -> Any:
        return dict(self.items())


class ResultTable(NamedSequence):
    """What ``run_query`` returns, in the shape of the agate table that dbt gives."""

    def __init__(self, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        plain = [
            [json.dumps(value, default=str) if isinstance(value, dict | list) else value for value in row]
            for row in rows
        ]
        super().__init__([NamedSequence(row, names) for row in plain])
        self.column_names = tuple(names)
        self.rows = NamedSequence(self._values)
        self.columns = NamedSequence(
            [NamedSequence([row[n] for row in plain], name=name) for n, name in enumerate(names)], names
        )

    def print_table(self, max_rows: int | None = 20, **layout: Any) -> str:
        log.info("%s", "\n".join(" | ".join(map(str, row)) for row in (self.column_names, *self.rows[:max_rows])))
        return ""


class Statements:
    """
    The SQL that one rendering runs. Without a warehouse it runs none, as when dbt parses.

    :param complete: adds the CTEs that the SQL mentions.
    """

    def __init__(self, warehouse: Warehouse | None, complete: Callable[[str], str]) -> None:
        self._warehouse = warehouse
        self._complete = complete
        self._results: dict[str | None, Any] = {}
        self.answers: dict[str, Answer] = {}
        self.is_replay = False

    def execute(self, sql: str, auto_begin: bool = False, fetch: bool = False) -> tuple[Any, ResultTable | None]:
        if self._warehouse is None:
            return None, None
        # A second rendering, which only looks for the line of an error, must not repeat a side effect.
        if not self.is_replay:
            self.answers[sql] = self._warehouse.ask(self._complete(str(sql)))
        answer = self.answers[sql]
        return {"rows_affected": answer.rows_affected}, ResultTable(answer.names, answer.rows)

    def run_query(self, sql: str) -> ResultTable | None:
        return self.execute(sql)[1]

    def statement(
        self, name: str | None = None, fetch_result: bool = False, auto_begin: bool = True, *, caller: Callable[[], str]
    ) -> str:
        if self._warehouse:
            response, table = self.execute(caller())
            self._results[name] = {"response": response, "table": table, "data": [tuple(row) for row in table or ()]}
        return ""

    def load_result(self, name: str) -> Any:
        return self._results.get(name)


class Adapter:
    def __init__(self, warehouse: Warehouse | None, statements: Statements, dispatch: Callable[..., Any]) -> None:
        self._warehouse = warehouse
        self.execute = statements.execute
        self.dispatch = dispatch

    def __getitem__(self, name: str) -> Any:
        raise IncrementalError(f"adapter.{name} is not supported.", "Write it as SQL, in run_query() or a hook.")

    def type(self) -> str:
        return "postgres"

    def quote(self, identifier: str) -> str:
        return quoting.identifier(identifier)

    def get_relation(self, database: Any, schema: str | None, identifier: str) -> TableReference | None:
        if self._warehouse is None:
            return None
        check_database(database, self._warehouse, f"{schema}.{identifier}")
        relation = self._warehouse.locate(schema, identifier)
        kind = self._warehouse.kind_of(relation)
        if not kind:
            return None
        return TableReference.create(self._warehouse.database, relation.schema.text, relation.name.text, kind)

    def load_relation(self, relation: TableReference) -> TableReference | None:
        return self.get_relation(relation.database, relation.schema, str(relation.identifier))

    def get_columns_in_relation(self, relation: TableReference) -> list[Column]:
        if self._warehouse is None:
            return []
        if not isinstance(relation, TableReference):
            raise IncrementalError(f"{relation!r} is text, not a relation.", "Pass a ref(), a source() or this.")
        return self._warehouse.columns_of(self._warehouse.locate(relation.schema, str(relation.identifier)))

    def get_missing_columns(self, from_relation: TableReference, to_relation: TableReference) -> list[Column]:
        present = {column.name for column in self.get_columns_in_relation(to_relation)}
        return [column for column in self.get_columns_in_relation(from_relation) if column.name not in present]


def check_database(database: Any, warehouse: Warehouse | None, what: str) -> None:
    """Refuse a table of another database, which would otherwise silently be read from this one."""
    if warehouse is None or not isinstance(database, str) or str(database).startswith(PLACEHOLDER_PREFIX):
        return
    own = warehouse.connection["database"]
    if database.strip('"').lower() not in ("", own.lower()) and database != warehouse.database:
        raise IncrementalError(
            f"{what} is in the database {database!r}, but the connection leads to {own!r}.",
            "Postgres reads one database at a time: correct the database setting, or use source_conn_id.",
        )
