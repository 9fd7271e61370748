"""Whether the checkpoint's filter reaches an index, by asking the planner."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.sources.selection import Selection, Span, typed
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import Name, Relation, literal

# This leaves bitmap scans, which use an index only for a condition. A table is then read whole only if none fits.
_OTHER_METHODS = ("enable_seqscan", "enable_indexscan", "enable_indexonlyscan", "enable_nestloop", "jit")


def warnings(run: Run, prepared: Prepared) -> list[str]:
    span = prepared.start.span or _later_span(run, prepared)
    if span is None or run.remote:
        return []
    rows = prepared.query.reader.peek(Selection(None if prepared.query.filters_itself else span))
    with planner.without(run.session, _OTHER_METHODS):
        plan = run.session.value(f"explain (verbose, format json) select * from {rows} as model")[0]["Plan"]
    bound = re.compile(rf">=? \(*'?{re.escape(span.lowest)}(?![\w.])")
    nodes, name = list(_nodes(plan)), span.column.name.label
    filtering = [node for node in nodes if bound.search(node.get("Filter", "") + node.get("Join Filter", ""))]
    # The partitions of one table would each get the same advice.
    unindexed = dict.fromkeys(_root(run, node) for node in filtering if node["Node Type"] == "Seq Scan")
    found = [
        f"No index of {table.label} serves the filter on {name}, so every run reads that whole table. "
        f"Index the column that {name} comes from."
        for table in unindexed
    ]
    if any("Relation Name" not in node for node in filtering):
        found.append(
            f"Postgres can apply the filter on {name} only to the query's result, so every run computes all of it. "
            "Filter inside the query, with {{ checkpoint }}."
        )
    return found


def _later_span(run: Run, prepared: Prepared) -> Span | None:
    """A filter like that of later runs, for one that reads everything."""
    name = prepared.query.checkpoint
    if name is None or "checkpoint" in run.model.template.names or not run.options.keeps_rows:
        return None
    column = prepared.query.columns[name]
    if not (column.type.is_time or column.type.is_number):
        return None
    value = typed("now" if column.type.is_time else "32123", column)
    return Span(column, run.session.value(f"select {value}::text"))


def _nodes(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)


def _root(run: Run, scan: dict[str, Any]) -> Relation:
    table = Relation(Name(scan["Schema"]), Name(scan["Relation Name"]))
    found = run.session.rows(f"""
        select nspname, relname from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where c.oid = pg_partition_root({literal(str(table))})""")
    return Relation(*map(Name, found[0])) if found else table
