"""What the catalog says about a table, its partitions or inheritance children, and the triggers on them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from airflow_incremental.postgres.names import Name, Relation, literal
from airflow_incremental.postgres.session import Session

# The columns that a query needs of each table that it names, by the table's oid.
Needs = Mapping[int, Collection[Name]]


class Attribute(NamedTuple):
    """
    A column of a source.

    :param xmin: changes whenever the column is altered, even if a second change undoes the first.
    :param expression: that of a virtual generated column, which has no stored value.
    """

    number: int
    name: Name
    type_oid: int
    declared: str
    collation: str | None
    xmin: str
    is_readable: bool
    expression: str | None


class Trigger(NamedTuple):
    """One of our triggers. ``version`` is that of the capture's layout when the trigger was last made."""

    function: int
    enabled: str
    xmin: str
    version: int


@dataclass(frozen=True)
class Member:
    """
    One table of a tree.

    :param parents: the xmin of the link to each, which changes when the table is detached and attached again.
    :param reactions: a hash of each of the user's own triggers and rules.
    """

    oid: int
    relation: Relation
    kind: str
    is_temporary: bool
    is_partition: bool
    storage: int
    rows: float
    had_children: bool
    owner: Name
    is_owned: bool
    may_trigger: bool
    hides_rows: bool
    parents: dict[int, str]
    triggers: dict[str, Trigger]
    reactions: list[str]
    columns: dict[Name, Attribute]


@dataclass(frozen=True)
class Tree:
    """A table, and after it all of its descendants."""

    members: list[Member]

    @property
    def root(self) -> Member:
        return self.members[0]

    @property
    def label(self) -> str:
        return self.root.relation.label

    @property
    def oids(self) -> list[int]:
        return sorted(member.oid for member in self.members)

    @property
    def has_outer_parent(self) -> bool:
        """Whether a statement on a table outside the tree can write to it, which fires only its row triggers."""
        inside = set(self.oids)
        return any(member.parents.keys() - inside for member in self.members)


_COLUMNS = """
    select json_agg(json_build_array(
        attnum, attname, atttypid::int8, format_type(atttypid, atttypmod),
        nullif(attcollation, 0)::regcollation, a.xmin, has_column_privilege(attrelid, attnum, 'select'), attgenerated))
    from pg_attribute a where attrelid = c.oid and attnum > 0 and not attisdropped
"""

_TRIGGERS = """
    select json_agg(json_build_array(tgname, tgfoid::int8, tgenabled, t.xmin, encode(tgargs, 'escape')))
    from pg_trigger t where tgrelid = c.oid
"""

# By definition and not by xmin, since a post_hook may make the same trigger again in every run.
_REACTIONS = """
    select md5(row(tgname, tgfoid, tgtype, tgenabled, tgattr, tgargs, tgqual,
        (select prosrc from pg_proc where oid = tgfoid))::text)
    from pg_trigger where tgrelid = c.oid and not tgisinternal and not starts_with(tgname, '_incremental_')
    union all
    select md5(row(rulename, ev_type, ev_enabled, is_instead, ev_qual, ev_action)::text)
    from pg_rewrite where ev_class = c.oid
"""


def inspect(
    session: Session, oids: Collection[int], target: Relation | None = None
) -> tuple[dict[int, Tree], Tree | None]:
    """The trees of those tables that exist, and that of the target if it is a table."""
    chosen = oid_array(oids)
    if target:
        chosen += f""" || array(select oid from pg_class where relname = {literal(target.name.text)} and relnamespace =
            (select oid from pg_namespace where nspname = {literal(target.schema.text)}) and relkind in ('r', 'p'))"""
    roots = members(session, chosen, with_columns=True)
    trees = {root.oid: _grow(session, root) for root in roots}
    of_target = next((tree for tree in trees.values() if tree.root.relation == target and tree.root.kind in "rp"), None)
    return {oid: trees[oid] for oid in oids if oid in trees}, of_target


def members(session: Session, oids: str, *, with_columns: bool = False) -> list[Member]:
    """Read the tables whose oids are in an SQL array."""
    rows = session.rows(f"""
        select c.oid, (select nspname from pg_namespace where oid = relnamespace), relname, relkind,
            relpersistence = 't', relispartition, relfilenode, pg_relation_size(c.oid), current_setting('block_size'),
            relpages, reltuples, relhassubclass, pg_get_userbyid(relowner), pg_has_role(relowner, 'usage'),
            has_table_privilege(c.oid, 'trigger'), row_security_active(c.oid),
            (select json_object_agg(inhparent, i.xmin) from pg_inherits i where inhrelid = c.oid),
            ({_TRIGGERS}), array({_REACTIONS}), ({_COLUMNS if with_columns else "null"})
        from pg_class c where c.oid = any({oids})""")
    return sorted((_member(session, *row) for row in rows), key=lambda member: member.oid)


def oid_array(oids: Collection[int]) -> str:
    return f"'{{{','.join(str(int(oid)) for oid in oids)}}}'::oid[]"


def _grow(session: Session, root: Member) -> Tree:
    found, level = {root.oid: root}, [root]
    while parents := [member.oid for member in level if member.had_children]:
        level = members(session, f"array(select inhrelid from pg_inherits where inhparent = any({oid_array(parents)}))")
        found |= {member.oid: member for member in level}
    return Tree(list(found.values()))


def _member(session: Session, oid: int, schema: str, name: str, kind: str, is_temporary: bool, *rest: Any) -> Member:
    is_partition, storage, size, page_size, pages, tuples, had_children, owner, *others = rest
    is_owned, may_trigger, hides_rows, parents, triggers, reactions, columns = others
    # By today's size, since the count may be from when the table was far smaller.
    rows = (size or 0) / int(page_size) * (tuples / pages if pages > 0 and tuples >= 0 else 50)
    return Member(
        oid,
        Relation(Name(schema), Name(name)),
        kind,
        is_temporary,
        is_partition,
        storage,
        rows,
        had_children,
        Name(owner),
        is_owned,
        may_trigger,
        hides_rows,
        {int(parent): xmin for parent, xmin in (parents or {}).items()},
        {
            trigger: Trigger(function, enabled, xmin, _version(arguments))
            for trigger, function, enabled, xmin, arguments in triggers or []
        },
        sorted(reactions),
        {Name(column[1]): _attribute(session, oid, *column) for column in sorted(columns or [])},
    )


def _version(arguments: str) -> int:
    first = arguments.partition("\\")[0]
    return int(first) if first.isdecimal() else 0


def _attribute(session: Session, table: int, number: int, name: str, *rest: Any) -> Attribute:
    type_oid, declared, collation, xmin, is_readable, generated = rest
    expression = None
    if generated == "v":
        default = f"pg_attrdef where adrelid = {table} and adnum = {number}"
        expression = session.value(f"select pg_get_expr(adbin, adrelid) from {default}")
    return Attribute(number, Name(name), type_oid, declared, collation, xmin, is_readable, expression)
