"""How a template asks the database: ``adapter``, ``run_query`` and ``statement``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja import quoting
from airflow_incremental.model.jinja.dbt.relation_macros import (
    diff_columns,
    get_drop_sql,
    get_empty_subquery_sql,
    get_rename_sql,
)
from airflow_incremental.model.jinja.dbt.relations import Column, TableReference
from airflow_incremental.model.jinja.dbt.tables import ResultTable
from airflow_incremental.postgres.names import Name, Relation, literal

# While a DAG is parsed, this is how `target.database` and the like begin when they are printed.
PLACEHOLDER_PREFIX = "<target."
TEMPORARY = Name("pg_temp")


@dataclass(frozen=True)
class Answer:
    names: Sequence[str]
    rows: Sequence[Sequence[Any]]
    rows_affected: int
    code: str = ""
    type_ids: Sequence[int] = ()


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
        self.answers: dict[str, Answer] = {}
        self.is_replay = False

    def execute(
        self, sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None
    ) -> tuple[Any, ResultTable | None]:
        if self._warehouse is None:
            return None, None
        # A second rendering, which only looks for the line of an error, must not repeat a side effect.
        if not self.is_replay:
            self.answers[sql] = self._warehouse.ask(self._complete(str(sql)))
        answer = self.answers[sql]
        return {"code": answer.code, "rows_affected": answer.rows_affected}, ResultTable(
            answer.names, answer.rows[:limit]
        )

    def run_query(self, sql: str) -> ResultTable | None:
        return self.execute(sql)[1]

    def statement(
        self,
        name: str | None = None,
        fetch_result: bool = False,
        auto_begin: bool = True,
        language: str = "sql",
        *,
        caller: Callable[[], str],
    ) -> str:
        if self._warehouse:
            self.store_result(name, *self.execute(caller()))
        return ""

    def store_result(self, name: str | None, response: Any, agate_table: ResultTable | None = None) -> str:
        table = ResultTable((), ()) if agate_table is None else agate_table
        self._results[name] = {"response": response, "table": table, "data": [tuple(row) for row in table]}
        return ""

    def load_result(self, name: str) -> Any:
        return self._results.get(name)


class Adapter:
    """dbt's ``adapter``. Whatever it changes, it changes through the rendering's ``statements``."""

    def __init__(self, warehouse: Warehouse | None, statements: Statements, dispatch: Callable[..., Any]) -> None:
        self._warehouse = warehouse
        self._statements = statements
        self.execute = statements.execute
        self.dispatch = dispatch
        self.config: Any = None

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
        relation = self._locate(schema, identifier)
        kind = self._warehouse.kind_of(relation)
        if not kind:
            return None
        return TableReference.create(self._warehouse.database, relation.schema.text, relation.name.text, kind)

    def load_relation(self, relation: TableReference) -> TableReference | None:
        if self._warehouse is None:
            return None
        return self.get_relation(relation.database, relation.schema, str(relation.identifier))

    def get_columns_in_relation(self, relation: TableReference) -> list[Column]:
        if self._warehouse is None:
            return []
        if not isinstance(relation, TableReference):
            raise IncrementalError(
                f"{relation!r} is text, not a relation.", "Pass ref(...), source(...) or the variable `this`."
            )
        return self._warehouse.columns_of(self._locate(relation.schema, str(relation.identifier)))

    def get_missing_columns(self, from_relation: TableReference, to_relation: TableReference) -> list[Column]:
        return diff_columns(self.get_columns_in_relation(from_relation), self.get_columns_in_relation(to_relation))

    def get_column_schema_from_query(self, sql: str) -> list[Column]:
        described = get_empty_subquery_sql(sql)
        if self._statements.run_query(described) is None:
            return []
        answer = self._statements.answers[described]
        types = self._values(f"select format_type(unnest(array{list(answer.type_ids)}::oid[]), null)")
        return [Column(*column) for column in zip(answer.names, types, strict=True)]

    def list_schemas(self, database: Any) -> list[str]:
        check_database(database, self._warehouse, "the list of schemas")
        return self._values("select nspname from pg_namespace order by 1")

    def check_schema_exists(self, database: Any, schema: str) -> bool:
        return schema in self.list_schemas(database)

    def list_relations(self, database: Any, schema: str) -> list[TableReference | None]:
        names = self._values(f"""
            select relname from pg_class join pg_namespace n on n.oid = relnamespace
            where nspname = {literal(schema)} and relkind in ('r', 'p', 'v', 'm') order by 1""")
        return [self.get_relation(database, Name(schema).label, Name(name).label) for name in names]

    def list_relations_without_caching(self, schema_relation: TableReference) -> list[TableReference | None]:
        return self.list_relations(schema_relation.database, str(schema_relation.schema))

    def create_schema(self, relation: TableReference) -> str:
        # Postgres asks for the right to create schemas even if this one exists.
        exists = self.check_schema_exists(relation.database, str(relation.schema))
        return "" if exists else self._change(relation, f"create schema if not exists {Name(str(relation.schema))}")

    def drop_schema(self, relation: TableReference) -> str:
        return self._change(relation, f"drop schema if exists {Name(str(relation.schema))} cascade")

    def drop_relation(self, relation: TableReference) -> str:
        # What ref() and `this` give has no type.
        found = self.load_relation(relation)
        return self._change(found, get_drop_sql(found)) if found else ""

    def truncate_relation(self, relation: TableReference) -> str:
        return self._change(relation, f"truncate table {relation.render()}")

    def rename_relation(self, from_relation: TableReference, to_relation: TableReference) -> str:
        return self._change(from_relation, get_rename_sql(from_relation, str(Name(str(to_relation.identifier)))))

    def alter_column_type(self, relation: TableReference, column_name: str, new_column_type: str) -> str:
        column = Name(column_name)
        change = f"alter {column} type {new_column_type} using {column}::{new_column_type}"
        return self._change(relation, f"alter table {relation.render()} {change}")

    def expand_target_column_types(self, from_relation: TableReference, to_relation: TableReference) -> str:
        wanted = {column.name: column for column in self.get_columns_in_relation(from_relation)}
        for column in self.get_columns_in_relation(to_relation):
            if column.name in wanted and column.can_expand_to(wanted[column.name]):
                self.alter_column_type(to_relation, column.name, wanted[column.name].data_type)
        return ""

    def commit(self) -> str:
        self.execute("commit")
        return ""

    def _change(self, relation: TableReference, sql: str) -> str:
        check_database(relation.database, self._warehouse, str(relation))
        self.execute(sql)
        return ""

    def _values(self, sql: str) -> list[Any]:
        return [row[0] for row in self._warehouse.ask(sql).rows] if self._warehouse else []

    def _locate(self, schema: str | None, identifier: str) -> Relation:
        assert self._warehouse
        if schema is None and self._warehouse.kind_of(found := Relation(TEMPORARY, Name(identifier))):
            return found
        return self._warehouse.locate(schema, identifier)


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
