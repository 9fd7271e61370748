"""Whether the filter of a checkpoint or a batch reaches an index, by asking the planner."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import date
from functools import partial
from typing import Any

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.sources.selection import Selection, Span, typed
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import Name, Relation, literal
from airflow_incremental.postgres.session import Session

# This leaves bitmap scans, which use an index only for a condition. A table is then read whole only if none fits.
_OTHER_METHODS = ("enable_seqscan", "enable_indexscan", "enable_indexonlyscan", "enable_nestloop", "jit")
_CONDITIONS = ("Filter", "Join Filter", "Recheck Cond")


def warnings(run: Run, prepared: Prepared) -> list[str]:
    span = prepared.window if prepared.query.batched_by else prepared.start.span or _later_span(run, prepared)
    if span is None:
        return []
    selection = Selection(None if prepared.query.filters_itself else span)
    own_filter = "model.batch" if prepared.query.batched_by else "{{ checkpoint }}"
    return prepared.query.reader.examine(selection, partial(_explain, span, own_filter))


def _later_span(run: Run, prepared: Prepared) -> Span | None:
    """A filter like that of later runs, for one that has no checkpoint."""
    name = prepared.query.checkpoint
    if name is None or "checkpoint" in run.model.names or not run.options.keeps_rows:
        return None
    column = prepared.query.columns[name]
    if column.type.is_time:
        return Span(column, date.today().isoformat())
    # Unlike any number that the query itself is likely to compare with.
    return Span(column, "32123") if column.type.is_number else None


def _explain(span: Span, own_filter: str, session: Session, rows: str) -> list[str]:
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
