"""How a template asks the database: ``adapter``, ``run_query`` and ``statement``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja import quoting
from airflow_incremental.model.jinja.dbt.relations import Column, TableReference
from airflow_incremental.model.jinja.dbt.results import ResultTable
from airflow_incremental.postgres.names import Relation

# While a DAG is parsed, this is how `target.database` and the like begin when they are printed.
UNKNOWN_FACT = "<target."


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


class Statements:
    """
    The SQL that one rendering runs. Without a warehouse it runs none, as when dbt parses.

    :param complete: adds the CTEs that the SQL mentions.
    """

    def __init__(self, warehouse: Warehouse | None, complete: Callable[[str], str]) -> None:
        self._warehouse = warehouse
        self._complete = complete
        self._results: dict[str | None, Any] = {}
        self._answers: dict[str, Answer] = {}
        self.is_replay = False

    def execute(self, sql: str, auto_begin: bool = False, fetch: bool = False) -> tuple[Any, ResultTable | None]:
        if self._warehouse is None:
            return None, None
        # A second rendering, which only looks for the line of an error, must not repeat a side effect.
        if not self.is_replay:
            self._answers[sql] = self._warehouse.ask(self._complete(str(sql)))
        answer = self._answers[sql]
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
        return (
            TableReference.create(self._warehouse.database, relation.schema.text, relation.name.text, kind)
            if kind
            else None
        )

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
    if warehouse is None or not isinstance(database, str) or str(database).startswith(UNKNOWN_FACT):
        return
    own = warehouse.connection["database"]
    if database.strip('"').lower() not in ("", own.lower()) and database != warehouse.database:
        raise IncrementalError(
            f"{what} is in the database {database!r}, but the connection leads to {own!r}.",
            "Postgres reads one database at a time: correct the database setting, or use source_conn_id.",
        )
