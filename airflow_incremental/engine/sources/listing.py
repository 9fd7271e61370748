"""The tables of a source's schema, with their primary keys and sizes."""

from __future__ import annotations

from collections import defaultdict

from airflow_incremental.engine.sources.base import Source
from airflow_incremental.engine.sources.dbapi.dialect import Connection, Dialect
from airflow_incremental.engine.sources.dbapi.source import DbapiSource
from airflow_incremental.engine.sources.dbapi.sqlite import SQLite
from airflow_incremental.engine.sources.postgres.source import Postgres
from airflow_incremental.engine.sources.remote import SourceContext
from airflow_incremental.errors import did_you_mean
from airflow_incremental.model.replication import SourceTable
from airflow_incremental.postgres.names import Name, Relation, literal, match
from airflow_incremental.postgres.session import Session

# The history, and whatever else runs keep beside their tables.
_OUR_PREFIX = "_incremental_"
# SQLite keeps no sizes, so rows are counted, but no further than this.
_COUNTED_ROWS = 1_000_000


def tables_of(source: Source, schema: str | None) -> list[SourceTable]:
    """List them, if there are any. With no schema, it is the connection's own."""
    assert isinstance(source, Postgres | DbapiSource)
    if isinstance(source, Postgres):
        with source.transaction() as session:
            found = _of_postgres(source.context, session, schema)
    else:
        with source.connection.use() as connection:
            found = (_of_sqlite if isinstance(source.dialect, SQLite) else _of_mysql)(
                connection, source.dialect, schema
            )
    if found := [table for table in found if not table.name.startswith(_OUR_PREFIX)]:
        return found
    raise source.context.error("the schema has no table that the user can see.", "Check source_schema and its grants.")


def _of_postgres(context: SourceContext, session: Session, written: str | None) -> list[SourceTable]:
    schemas = session.rows("select nspname from pg_namespace where nspname !~ '^pg_|^information_schema$'")
    schema = _schema(context, written, session.value("select current_schema()"), [name for (name,) in schemas])
    # Neither pg_partition_tree() nor pg_relation_size(), which would wait for any one table that is locked.
    rows = session.rows(f"""
        with recursive own as (
            select c.* from pg_class c join pg_namespace n on n.oid = relnamespace
            where nspname = {literal(schema)} and relkind in ('r', 'p')),
        tree(root, part) as (
            select oid, oid from own
            union all select root, inhrelid from tree join pg_inherits on inhparent = part
                join pg_class c on c.oid = inhrelid and c.relispartition),
        sizes as (
            select root, sum(greatest(c.relpages + coalesce(toast.relpages, 0), pg_stat_get_live_tuples(part) / 50))
            from tree join pg_class c on c.oid = part left join pg_class toast on toast.oid = c.reltoastrelid
            group by root)
        select relname, relkind = 'p', array(
                select attname::text
                from pg_constraint, unnest(conkey) with ordinality k(number, place), pg_attribute
                where conrelid = own.oid and contype = 'p' and attrelid = own.oid and attnum = number order by place),
            sum::bigint, row_security_active(own.oid)
        from own join sizes on root = own.oid where own.oid not in (select part from tree where part <> root)""")
    # A table that inherits is copied by itself, so its parent's copy goes without its rows.
    return [
        SourceTable(schema, name, f"{'' if is_split else 'only '}{Relation(Name(schema), Name(name))}", *facts)
        for name, is_split, *facts in rows
    ]


def _of_mysql(connection: Connection, dialect: Dialect, written: str | None) -> list[SourceTable]:
    schemas = [name for (name,) in connection.rows("select schema_name from information_schema.schemata")]
    schema = _schema(connection.context, written, connection.rows("select database()")[0][0], schemas)

    def rows(outputs: str, view: str, condition: str) -> list[list[str]]:
        # Some of these views compare names whatever their case, so the schema is compared again here.
        found = connection.rows(f"""select table_schema, table_name, {outputs} from information_schema.{view}
            where table_schema = {dialect.string(schema)} and {condition}""")
        return [values for own, *values in found if own == schema]

    keys = defaultdict(list)
    for table, column in rows("column_name", "statistics", "index_name = 'PRIMARY' order by seq_in_index"):
        keys[table].append(column)
    # SELECT * leaves out an invisible column, such as the key that MySQL adds to a table that has none.
    for table, column in rows("column_name", "columns", "lower(extra) like '%invisible%'"):
        if column in keys[table]:
            keys[table] = []
    return [
        SourceTable(schema, name, _qualified(dialect, schema, name), keys[name], int(size or 0))
        for name, size in rows("data_length", "tables", "table_type in ('BASE TABLE', 'SYSTEM VERSIONED')")
    ]


def _of_sqlite(connection: Connection, dialect: Dialect, written: str | None) -> list[SourceTable]:
    schema, found = _schema(connection.context, written, "main", ["main"]), []
    # These hold a virtual table's index. A SQLite older than 3.37 does not tell them, and gives no rows.
    shadows = {name for _, name, kind, *_ in connection.rows("pragma main.table_list") if kind == "shadow"}
    for (name,) in connection.rows("select name from main.sqlite_master where type = 'table' and rootpage > 0"):
        if name not in shadows and not name.startswith("sqlite_"):
            rows, columns = _qualified(dialect, schema, name), f"pragma_table_info({dialect.string(name)})"
            key = [column for (column,) in connection.rows(f"select name from {columns} where pk > 0 order by pk")]
            # SQLite lets any number of rows have NULL in a primary key, unless it says NOT NULL or is the rowid.
            nulls = " or ".join(f"{dialect.quote(Name(column))} is null" for column in key)
            if key and connection.rows(f"select 1 from {rows} where {nulls} limit 1"):
                key = []
            [(size,)] = connection.rows(f"select count(*) from (select 1 from {rows} limit {_COUNTED_ROWS})")
            found.append(SourceTable(schema, name, rows, key, size))
    return found


def _qualified(dialect: Dialect, schema: str, table: str) -> str:
    return f"{dialect.quote(Name(schema))}.{dialect.quote(Name(table))}"


def _schema(context: SourceContext, written: str | None, default: str | None, known: list[str]) -> str:
    if written is None:
        if default is None:
            raise context.error("the connection has no schema of its own.", "Set source_schema.")
        return default
    if found := match(written, map(Name, known)):
        return found.text
    raise context.error(f"there is no schema {written!r}.", did_you_mean(written, known))
