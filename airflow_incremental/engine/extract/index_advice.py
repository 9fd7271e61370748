"""Whether the filter of a checkpoint or a batch reaches an index, by asking the planner."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.filters import ColumnRange, RowFilter, typed
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import Name, Relation, literal
from airflow_incremental.postgres.session import Session

# This leaves bitmap scans, which use an index only for a condition. A table is then read whole only if none fits.
_OTHER_METHODS = ("enable_seqscan", "enable_indexscan", "enable_indexonlyscan", "enable_nestloop", "jit")
_CONDITIONS = ("Filter", "Join Filter", "Recheck Cond")


def warnings(query: Query, span: ColumnRange, own_filter: str) -> list[str]:
    """Say what keeps a read of the range from using an index. ``own_filter`` is how the query could filter itself."""
    row_filter = RowFilter(None if query.rendered.filters_itself else span)
    return query.reader.examine(row_filter, partial(_explain, span, own_filter)) or []


def _explain(span: ColumnRange, own_filter: str, session: Session, rows: str) -> list[str]:
    with planner.without(session, _OTHER_METHODS):
        plan = session.value(f"explain (verbose, format json) select * from {rows} as model")[0]["Plan"]
    printed = session.value(f"select {typed(span.lowest, span.column)}::text")
    bound, name = re.compile(rf">=? \(*'?{re.escape(printed)}(?![\w.])"), span.column.name.label
    filtering = [node for node in _nodes(plan) if any(bound.search(node.get(key, "")) for key in _CONDITIONS)]
    if filtering and not any("Relation Name" in node for node in filtering):
        return [
            f"Postgres can apply the filter on {name} only to the query's result, so every run computes all of it. "
            f"Filter inside the query, with {own_filter}."
        ]
    # The partitions of one table would each get the same advice.
    unindexed = dict.fromkeys(_root(session, node) for node in filtering if node["Node Type"] == "Seq Scan")
    return [
        f"No index of {table.label} serves the filter on {name}, so every run reads that whole table. "
        f"Index the column that {name} comes from."
        for table in unindexed
    ]


def _nodes(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)


def _root(session: Session, scan: dict[str, Any]) -> Relation:
    table = Relation(Name(scan["Schema"]), Name(scan["Relation Name"]))
    found = session.rows(f"""
        select nspname, relname from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where c.oid = pg_partition_root({literal(str(table))})""")
    return Relation(*map(Name, found[0])) if found else table
