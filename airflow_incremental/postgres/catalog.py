"""What exists in the database. Reads the catalog directly, since ``to_regclass`` can answer from a stale cache."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name, Relation, commas, cut, literal, readings
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import ColumnType

# Whatever has a lower oid came with Postgres.
FIRST_USER_OID = 16384


@dataclass(frozen=True)
class Column:
    """
    A column of a table or a query.

    :param collation: SQL for its collation, empty for the default.
    :param self_filling: has a default, or is an identity or generated column.
    :param untyped: a bare NULL or quoted literal in a query, which Postgres calls text for want of better.
    """

    name: Name
    type: ColumnType
    collation: str = ""
    number: int = 0
    self_filling: bool = False
    generated: bool = False
    identity: bool = False
    not_null: bool = False
    untyped: bool = False

    @property
    def type_sql(self) -> str:
        return f"{self.type} collate {self.collation}" if self.collation else str(self.type)


@dataclass(frozen=True)
class Index:
    """An index. Among its key ``columns``, None stands for an expression or a column in an order of its own."""

    name: Name
    method: str
    columns: tuple[Name | None, ...]
    unique: bool
    primary: bool
    partial: bool

    def keeps_unique(self, key: Iterable[object]) -> bool:
        return self.unique and not self.partial and set(self.columns) <= set(key)


@dataclass(frozen=True)
class Table:
    """
    A table or anything else in ``pg_class``, as the current role sees it.

    :param storage: changes when the table is made anew, truncated or rewritten.
    :param refuses_changes: it is published and has no replica identity, so Postgres refuses UPDATE and DELETE.
    :param partitioned_by: the column, if it is partitioned by ranges of one.
    """

    relation: Relation
    columns: dict[Name, Column]
    indexes: list[Index]
    oid: int
    storage: int
    estimated_rows: float
    kind: str
    unlogged: bool
    owned: bool
    hides_rows: bool
    has_triggers: bool
    refuses_changes: bool
    partitions: int
    partitioned_by: Name | None

    @property
    def is_table(self) -> bool:
        return self.kind in ("r", "p")

    @property
    def is_view(self) -> bool:
        return self.kind == "v"

    @property
    def is_materialized_view(self) -> bool:
        return self.kind == "m"

    @property
    def keyword(self) -> str:
        """What SQL calls it."""
        return {"v": "view", "m": "materialized view"}.get(self.kind, "table")


# For a row of pg_trigger: it is one by which the auto strategy, under any role, logs writes to the table.
OWN_TRIGGER = "(tgname ~ '^_incremental_[0-9]+_[0-9]+_[a-z]+$' and tgfoid::regproc::text ~ 'capture_[0-9]+$')"

_COLUMNS = """
    select json_agg(json_build_object(
        'name', a.attname,
        'declared', format_type(a.atttypid, a.atttypmod),
        'base', (
            with recursive chain(oid, typmod, depth) as (
                select a.atttypid, a.atttypmod, 0
                union all
                select t.typbasetype, t.typtypmod, depth + 1
                from chain join pg_type t on t.oid = chain.oid and t.typtype = 'd')
            select format_type(oid, typmod) from chain order by depth desc limit 1),
        'collation', case when a.attcollation in (0, 100) then '' else a.attcollation::regcollation::text end,
        'number', a.attnum,
        'self_filling', a.atthasdef or a.attidentity <> '',
        'generated', a.attgenerated <> '',
        'identity', a.attidentity <> '',
        'not_null', a.attnotnull
    ) order by a.attnum)
    from pg_attribute a where a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
"""

_INDEXES = """
    select json_agg(json_build_object(
        'name', ic.relname,
        'method', (select amname from pg_am where oid = ic.relam),
        'columns', array(
            select (
                select attname from pg_attribute
                where attrelid = c.oid and attnum = i.indkey[n] and attcollation = i.indcollation[n]
                    and (select opcdefault from pg_opclass where oid = i.indclass[n]))
            from generate_series(0, i.indnkeyatts - 1) n order by n),
        'unique', i.indisunique, 'primary', i.indisprimary, 'partial', i.indpred is not null))
    from pg_index i join pg_class ic on ic.oid = i.indexrelid where i.indrelid = c.oid and i.indisvalid
"""


def _rows(alias: str) -> str:
    """As the planner reckons: by today's size, since the count may be from when the table was far smaller."""
    pages = f"pg_relation_size({alias}.oid) / current_setting('block_size')::int"
    return f"{pages} * case when {alias}.relpages > 0 then {alias}.reltuples / {alias}.relpages else 50 end"


_PARTITIONS = f"""
    select count(p.oid), sum({_rows("p")}), (
        select attname from pg_partitioned_table join pg_attribute on attrelid = partrelid and attnum = partattrs[0]
        where partrelid = c.oid and partstrat = 'r' and partnatts = 1)
    from pg_inherits join pg_class p on p.oid = inhrelid where inhparent = c.oid and c.relkind = 'p'
"""

_REFUSES_CHANGES = """
    c.relkind = 'r' and c.relpersistence = 'p' and c.relreplident = 'd'
    and exists (
        select from pg_publication p where (p.pubupdate or p.pubdelete) and (p.puballtables
            or exists (select from pg_publication_rel where prpubid = p.oid and prrelid = c.oid)
            or exists (select from pg_publication_namespace where pnpubid = p.oid and pnnspid = c.relnamespace)))
    and not exists (select from pg_index where indrelid = c.oid and indisprimary)
"""


def inspect(session: Session, relation: Relation) -> Table | None:
    found = session.rows(f"""
        select c.oid, coalesce(pg_relation_filenode(c.oid), c.oid), coalesce(parts.rows, {_rows("c")}),
            c.relkind, c.relpersistence = 'u',
            pg_has_role(c.relowner, 'usage'), row_security_active(c.oid),
            exists (select from pg_trigger where tgrelid = c.oid and not tgisinternal and not {OWN_TRIGGER}),
            {_REFUSES_CHANGES}, parts.count, parts.key, ({_COLUMNS}), ({_INDEXES})
        from pg_class c left join lateral ({_PARTITIONS}) parts(count, rows, key) on true where {_is(relation)}""")
    if not found:
        return None
    *facts, partition_key, columns, indexes = found[0]
    facts.append(partition_key and Name(partition_key))
    return Table(relation, _by_name(columns), [_index(index) for index in indexes or []], *facts)


def existing(session: Session, relation: Relation) -> Table:
    """Inspect something that this transaction made or holds."""
    table = inspect(session, relation)
    if table is None:
        raise IncrementalError(f"{relation.label} was dropped during the run.", "Run it again.", retryable=True)
    return table


def columns_of(session: Session, relation: Relation) -> dict[Name, Column]:
    """Only the columns of something that exists. Planning the whole of ``inspect`` takes three times as long."""
    return _by_name(session.value(f"select ({_COLUMNS}) from pg_class c where {_is(relation)}"))


def exists(session: Session, relation: Relation) -> bool:
    return bool(session.rows(f"select 1 from pg_class c where {_is(relation)}"))


def is_empty(session: Session, relation: Relation) -> bool:
    return not session.rows(f"select 1 from {relation} limit 1")


def locate(session: Session, schema: str | None, table: str) -> Relation:
    """The relation that a user means: as written if that exists, else as Postgres would fold it."""
    schemas = list(map(cut, readings(schema))) if schema else [_default_schema(session)]
    if len(schemas) > 1 and not schema_exists(session, schemas[0]):
        del schemas[0]
    candidates = [Relation(schemas[0], cut(name)) for name in readings(table)]
    return candidates[0] if len(candidates) == 1 or exists(session, candidates[0]) else candidates[1]


def schema_exists(session: Session, schema: Name) -> bool:
    return bool(session.rows(f"select 1 from pg_namespace where nspname = {literal(schema.text)}"))


def role_names(session: Session, candidates: list[Name]) -> list[Name]:
    wanted = commas(literal(name.text) for name in candidates) or "null"
    return [Name(name) for (name,) in session.rows(f"select rolname from pg_roles where rolname in ({wanted})")]


def _default_schema(session: Session) -> Name:
    schema = session.value("select current_schema()")
    if schema is None:
        raise IncrementalError(
            "the target has no schema, and no schema in the connection's search_path exists.",
            "Write the target as schema.table, or set the schema option.",
        )
    return Name(schema)


def _is(relation: Relation) -> str:
    namespace = (
        "pg_my_temp_schema()"
        if relation.schema.text == "pg_temp"
        else f"(select oid from pg_namespace where nspname = {literal(relation.schema.text)})"
    )
    return f"c.relname = {literal(relation.name.text)} and c.relnamespace = {namespace}"


def _by_name(listed: list[dict[str, Any]] | None) -> dict[Name, Column]:
    return {column.name: column for column in map(_column, listed or [])}


def _column(facts: dict[str, Any]) -> Column:
    return Column(Name(facts.pop("name")), ColumnType(facts.pop("declared"), facts.pop("base")), **facts)


def _index(facts: dict[str, Any]) -> Index:
    columns = tuple(Name(name) if name else None for name in facts.pop("columns"))
    return Index(name=Name(facts.pop("name")), columns=columns, **facts)
