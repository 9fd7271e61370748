"""dbt's macros that name a relation or spell a statement about one. None of them runs anything."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from secrets import token_hex
from typing import Any

from airflow_incremental.model.jinja.dbt.relations import Column, TableReference
from airflow_incremental.postgres.names import Name, commas, literal, suffixed


def make_intermediate_relation(base_relation: TableReference, suffix: str = "__dbt_tmp") -> TableReference:
    return base_relation.replace_path(identifier=suffixed(str(base_relation.identifier), suffix).text)


def make_temp_relation(base_relation: TableReference, suffix: str = "__dbt_tmp") -> TableReference:
    # A template may be rendered twice on one connection, so each call gives another name.
    return make_intermediate_relation(base_relation, suffix + token_hex(6)).replace_path(database=None, schema=None)


def make_backup_relation(
    base_relation: TableReference, backup_relation_type: str, suffix: str = "__dbt_backup"
) -> TableReference:
    return make_intermediate_relation(base_relation, suffix).incorporate(type=backup_relation_type)


def create_table_as(temporary: bool, relation: TableReference, sql: str) -> str:
    return f"create {'temporary ' * bool(temporary)}table {relation} as (\n{sql}\n);"


def create_view_as(relation: TableReference, sql: str) -> str:
    return f"create view {relation} as (\n{sql}\n);"


def get_drop_sql(relation: TableReference) -> str:
    return f"drop {(relation.type or 'table').replace('_', ' ')} if exists {relation.render()} cascade"


def get_rename_sql(relation: TableReference, new_name: str) -> str:
    # ALTER TABLE renames either kind of view too.
    return f"alter table {relation.render()} rename to {new_name}"


def get_create_index_sql(relation: TableReference, index_dict: Mapping[str, Any]) -> str:
    method = f"using {index_dict['type']} " if index_dict.get("type") else ""
    unique = "unique " * bool(index_dict.get("unique"))
    return f"create {unique}index on {relation.render()} {method}({commas(index_dict['columns'])})"


def get_show_indexes_sql(relation: TableReference) -> str:
    return f"""
        select c.relname as name, amname as method, indisunique as "unique", (
            select string_agg(attname, ',' order by attname) from pg_attribute
            where attrelid = indrelid and attnum = any (indkey)) as column_names
        from pg_index join pg_class c on c.oid = indexrelid join pg_am am on am.oid = relam
        where indrelid = to_regclass({literal(relation.render())}) order by 1"""


def get_insert_into_sql(target_relation: object, temp_relation: object, dest_columns: Iterable[Column]) -> str:
    columns = commas(column.quoted for column in dest_columns)
    return f"insert into {target_relation} ({columns}) (select {columns} from {temp_relation})"


def get_empty_subquery_sql(select_sql: str, select_sql_header: str | None = None) -> str:
    return f"{select_sql_header or ''} select * from ({select_sql}\n) described limit 0"


def diff_columns(source_columns: Iterable[Column], target_columns: Iterable[Column]) -> list[Column]:
    present = {column.name for column in target_columns}
    return [column for column in source_columns if column.name not in present]


def diff_column_data_types(source_columns: Iterable[Column], target_columns: Sequence[Column]) -> list[dict[str, str]]:
    return [
        {"column_name": column.name, "new_type": column.data_type}
        for column in source_columns
        for other in target_columns
        if other.name == column.name and other.data_type != column.data_type and not column.can_expand_to(other)
    ]


RELATION_MACROS: dict[str, Callable[..., Any]] = {
    **{macro.__name__: macro for macro in (make_intermediate_relation, make_temp_relation, make_backup_relation)},
    **{macro.__name__: macro for macro in (create_table_as, create_view_as, get_drop_sql, get_rename_sql)},
    **{macro.__name__: macro for macro in (get_create_index_sql, get_show_indexes_sql, get_insert_into_sql)},
    **{macro.__name__: macro for macro in (get_empty_subquery_sql, diff_columns, diff_column_data_types)},
    "get_create_table_as_sql": create_table_as,
    "get_create_view_as_sql": create_view_as,
    "drop_table": lambda relation: get_drop_sql(relation.incorporate(type="table")),
    "drop_view": lambda relation: get_drop_sql(relation.incorporate(type="view")),
    "drop_materialized_view": lambda relation: get_drop_sql(relation.incorporate(type="materialized_view")),
    "refresh_materialized_view": lambda relation: f"refresh materialized view {relation}",
    "get_quoted_csv": lambda column_names: commas(Name(name) for name in column_names),
    "information_schema_name": lambda database: "information_schema",
}
