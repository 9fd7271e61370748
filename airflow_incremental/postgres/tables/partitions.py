"""The range partitions of a table that is partitioned by a time."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from itertools import count

from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, literal, suffixed
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables import metadata
from airflow_incremental.postgres.tables.metadata import Metadata
from airflow_incremental.postgres.types import TIMESTAMPTZ

Range = tuple[datetime, datetime]


@dataclass(frozen=True)
class Layout:
    """A table's ranges in order, zoneless bounds as UTC, and SQL for the name of its default partition."""

    ranges: list[Range]
    default: str | None


def layout(session: Session, table: Table, column: Column) -> Layout:
    # Through the column's own type, since that is how Postgres printed the bound.
    zone = "" if column.type.family == TIMESTAMPTZ.family else "::timestamp at time zone 'UTC'"
    first, last = "'0002-01-01 00:00+00'", "'9999-01-01 00:00+00'"

    def bound(word: str, unbounded: str) -> str:
        value = f"substring(bounds from {literal(f'{word} [(].([^)]*).[)]')})"
        is_open = f"bounds ~ '{word} [(]M'"
        return f"""case when {is_open} then {unbounded}
            else least({last}, greatest({first}, {value}::{column.type.unconstrained}{zone})) end"""

    rows = session.rows(f"""
        select bounds = 'DEFAULT', c.oid::regclass::text, {bound("FROM", first)}, {bound("TO", last)}
        from pg_inherits join pg_class c on c.oid = inhrelid, pg_get_expr(c.relpartbound, c.oid) bounds
        where inhparent = {table.oid} order by 3""")
    ranges = [
        (start.astimezone(timezone.utc), end.astimezone(timezone.utc))
        for is_default, _, start, end in rows
        if not is_default
    ]
    return Layout(ranges, next((name for is_default, name, *_ in rows if is_default), None))


def add(session: Session, table: Table, stem: str, new: dict[str, Range | None], lock_wait: timedelta) -> None:
    """Add partitions, given the range of each by the end of its name, or None for the default."""
    parent = metadata.read(session, table.oid)
    # Rows are reached through the table. A grant from default privileges would be a way round its own.
    private = Metadata(parent.owner, [g for g in parent.grants if g.grantee == parent.owner and not g.column], {})
    for suffix, bounds in new.items():
        partition = _free_name(session, table.relation.schema, stem, suffix)
        values = f"for values from ({literal(str(bounds[0]))}) to ({literal(str(bounds[1]))})" if bounds else "default"
        session.execute(f"""
            create table {partition} (like {table.relation} including defaults including constraints
                including generated including storage including compression)""")
        if not any(index.primary for index in table.indexes):
            # Otherwise its rows could not be changed once it is published. Until then this costs nothing.
            session.later(f"alter table {partition} replica identity full")
        metadata.restore(session, partition, private)
        # Unlike PARTITION OF, this lets readers carry on, but for those of the default partition.
        locks.run_exclusively(
            session, f"alter table {table.relation} attach partition {partition} {values}", table, lock_wait
        )


def _free_name(session: Session, schema: Name, stem: str, suffix: str) -> Relation:
    if suffixed(stem, f"_{suffix}").text != f"{stem}_{suffix}":
        # The end that is cut off may be all that tells it from a table that is being built at the same time.
        suffix = f"{zlib.crc32(stem.encode()):08x}_{suffix}"
    names = (Relation(schema, suffixed(stem, f"_{suffix}" + f"_{n}" * (n > 1))) for n in count(1))
    return next(name for name in names if not catalog.exists(session, name))
