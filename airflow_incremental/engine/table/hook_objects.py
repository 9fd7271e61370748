"""What a ``post_hook`` can put on the target, and which of it the hook would make a second time."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from airflow_incremental.engine.context import Run
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.names import commas, literal
from airflow_incremental.sql import created_objects
from airflow_incremental.sql.added_columns import AddedColumn

_NAMED_BY_POSTGRES = re.compile(r"_(idx|key|fkey|check|excl)\d*$")


class Found(NamedTuple):
    """A column, or an object such as an index or a trigger. Only a column has no SQL to ``drop`` it."""

    drop: str
    definition: str

    @property
    def is_valid(self) -> bool:
        return not self.definition.endswith("NOT VALID")


def present(run: Run, added: Sequence[AddedColumn]) -> dict[str, Found]:
    """
    What the target has, by kind and name. A hook may also have dropped the target.

    :param added: the constraints in these columns' definitions are left out, since they would not be made again.
    """
    inline = commas(literal(f"{kind} {column.name.text}") for column in added for kind in column.constraints)
    rows = run.session.rows(f"""
        select found.* from to_regclass({literal(str(run.target))}) target(name), lateral (
            select 'column ' || attname, '', case when attnotnull then 'NOT NULL' else '' end
            from pg_attribute where attrelid = name and attnum > 0 and not attisdropped
            union all
            select 'constraint ' || conname, format('alter table %s drop constraint %I', name, conname),
                pg_get_constraintdef(oid)
            from pg_constraint where conrelid = name and contype in ('c', 'f', 'p', 'u', 'x')
                and not exists (
                    select from pg_attribute where attrelid = name and attnum = any (conkey)
                        and concat(contype, ' ', attname) = any (array[{inline}]::text[]))
            union all
            select 'index ' || relname, 'drop index ' || c.oid::regclass,
                replace(pg_get_indexdef(c.oid), format('INDEX %I ', relname), '')
            from pg_index join pg_class c on c.oid = indexrelid
            where indrelid = name
                and not exists (select from pg_constraint where conrelid = name and conindid = c.oid)
            union all
            select 'trigger ' || tgname, format('drop trigger %I on %s', tgname, name), ''
            from pg_trigger where tgrelid = name and not tgisinternal
            union all
            select 'rule ' || rulename, format('drop rule %I on %s', rulename, name), ''
            from pg_rewrite where ev_class = name and rulename <> '_RETURN'
            union all
            select 'statistics ' || stxname, format('drop statistics %s.%I', stxnamespace::regnamespace, stxname), ''
            from pg_statistic_ext where stxrelid = name
            union all
            select 'policy ' || polname, format('drop policy %I on %s', polname, name), ''
            from pg_policy where polrelid = name) found""")
    return {name: Found(drop, definition) for name, drop, definition in rows}


def in_the_way(run: Run, sql: str, found: Mapping[str, Found]) -> set[str]:
    """Those of the ``found`` objects that have a name, or the place of a primary key, which the SQL wants."""
    wanted = created_objects.named(sql, run.target)
    has_key = created_objects.PRIMARY_KEY in wanted
    return {
        name for name, each in found.items() if name in wanted or (has_key and each.definition.startswith("PRIMARY"))
    }


def twins(before: Mapping[str, Found], after: Mapping[str, Found]) -> set[str]:
    """The older objects that were given no name, and that are just like a new one."""
    new = {after[name].definition for name in after.keys() - before.keys()} - {""}
    older = after.keys() & before.keys()
    return {name for name in older if after[name].definition in new and _NAMED_BY_POSTGRES.search(name)}


def drop(run: Run, names: Collection[str], found: Mapping[str, Found]) -> bool:
    """Drop them all, or none if a foreign key relies on one. Returns whether they are gone."""
    if not (drops := ";".join(found[name].drop for name in sorted(names) if found[name].drop)):
        return True
    table = catalog.existing(run.session, run.target)
    return locks.drop_unless_needed(run.session, drops, table, run.options.lock_wait)
