"""dbt's macros that ask or change the database."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from airflow_incremental.model.jinja.dbt.adapter import Adapter, Statements
from airflow_incremental.model.jinja.dbt.builtin_macros import datediff
from airflow_incremental.model.jinja.dbt.relation_macros import get_empty_subquery_sql
from airflow_incremental.model.jinja.dbt.relations import Column, TableReference
from airflow_incremental.model.jinja.dbt.tables import ResultTable
from airflow_incremental.postgres.names import commas

# With one of these names, or of these attributes of `adapter` or `dbt`, the SQL can depend on what the database holds.
ASKING_NAMES = frozenset({"execute", "run_query", "load_result"})
ASKING_WORDS = frozenset(
    """load_relation load_cached_relation get_relation get_or_create_relation get_columns_in_relation
    get_columns_in_query get_missing_columns get_column_schema_from_query get_intervals_between check_schema_exists
    list_schemas list_relations list_relations_without_caching""".split()  # noqa: SIM905
)


def database_macros(adapter: Adapter, statements: Statements) -> dict[str, Callable[..., Any]]:
    def get_or_create_relation(database: Any, schema: str, identifier: str, type: str) -> tuple[bool, TableReference]:
        found = adapter.get_relation(database, schema, identifier)
        return bool(found), found or TableReference.create(database, schema, identifier, type)

    def get_columns_in_query(select_sql: str) -> list[str]:
        table = statements.run_query(get_empty_subquery_sql(select_sql))
        return [] if table is None else list(table.column_names)

    def get_column_schema_from_query(select_sql: str, select_sql_header: str | None = None) -> list[Column]:
        if select_sql_header:
            statements.execute(select_sql_header)
        return adapter.get_column_schema_from_query(select_sql)

    def get_intervals_between(start_date: str, end_date: str, datepart: str) -> int:
        table = statements.run_query(f"select {datediff(start_date, end_date, datepart)}")
        return int(table[0][0]) if table else 1

    def alter_relation_add_remove_columns(
        relation: TableReference,
        add_columns: Iterable[Column] | None = None,
        remove_columns: Iterable[Column] | None = None,
    ) -> str:
        changes = [f"add {column.quoted} {column.data_type}" for column in add_columns or ()]
        if changes := [*changes, *(f"drop {column.quoted}" for column in remove_columns or ())]:
            statements.execute(f"alter table {relation.render()} {commas(changes)}")
        return ""

    macros: list[Callable[..., Any]] = [
        *(statements.run_query, statements.statement, statements.load_result, statements.store_result),
        *(adapter.load_relation, adapter.get_columns_in_relation, adapter.create_schema, adapter.drop_schema),
        *(adapter.drop_relation, adapter.truncate_relation, adapter.rename_relation, adapter.alter_column_type),
        *(get_or_create_relation, get_columns_in_query, get_intervals_between, alter_relation_add_remove_columns),
        get_column_schema_from_query,
    ]
    return {
        **{macro.__name__: macro for macro in macros},
        "load_cached_relation": adapter.load_relation,
        "drop_relation_if_exists": lambda relation: adapter.drop_relation(relation) if relation else "",
        "list_schemas": lambda database: ResultTable(["nspname"], [[name] for name in adapter.list_schemas(database)]),
    }
