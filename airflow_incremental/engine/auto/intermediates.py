"""The tables in which a model keeps the results of its inner groups, windows and subqueries."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_incremental.engine.auto import capture, stored
from airflow_incremental.engine.auto.stored import Stored
from airflow_incremental.model.fingerprint import digest
from airflow_incremental.postgres import catalog, planner
from airflow_incremental.postgres.names import Name, Relation, commas, hashed, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql.relational.layout import Layout
from airflow_incremental.sql.relational.nodes import Node
from airflow_incremental.sql.relational.operators import Scan

_FEW_ROWS = 1000


def place(session: Session, target: Relation, layout: Layout) -> str:
    """Have the tree read its segments from their tables, and return a hash of what they and the target then hold."""
    for number, segment in enumerate(layout.segments):
        segment.top.stored = capture.intermediate_name(session, target, number)
    return digest([layout.root.sql, *((segment.top.definition, segment.key) for segment in layout.segments)])


def build(session: Session, layout: Layout) -> list[list[str]]:
    """Compute the segments, and return the columns on whose hash each is indexed."""
    indexed, lookups = [], layout.lookups()
    for segment in layout.segments:
        node, table = segment.top, segment.top.stored
        assert table
        # A crash empties the logs too, and so calls for a full run anyway. Nor is such a table ever published.
        session.execute(f"create unlogged table {table} as {node.definition}")
        capture.make_private(session, table)
        indexed.append(stored.hashable(session, node.sql, segment.key)[: stored.MAX_HASHED] if segment.key else [])
        if indexed[-1]:
            session.execute(f"create index on {table} ({hashed(indexed[-1])})")
        for column in (column for each, column in lookups if each is node):
            # Its type may have no order, or a value may be too long. Refreshes then make do, or choose full.
            with session.attempt(lambda error: not error.retryable):
                session.execute(f"create index on {table} ({column})")
        planner.sample(session, table, None)
    return indexed


def files(session: Session, layout: Layout) -> list[int | None]:
    each = commas(f"pg_relation_filenode(to_regclass({literal(str(s.top.stored))}))" for s in layout.segments)
    return list(session.row(f"select {each}")) if each else []


def tables(layout: Layout, indexed: Sequence[Sequence[str]]) -> dict[Node, Stored]:
    return {
        segment.top: Stored(segment.top.stored, {name: name for name in segment.top.columns}, columns)
        for segment, columns in zip(layout.segments, indexed, strict=True)
        if segment.top.stored
    }


def missing_indexes(session: Session, layout: Layout) -> list[str]:
    """The statements that would index the sources' columns by which rows are looked up."""
    wanted: dict[Relation, dict[Name, None]] = {}
    for node, column in layout.lookups():
        if isinstance(node, Scan):
            wanted.setdefault(node.relation, {})[node.names[column]] = None
    found = []
    for relation, columns in wanted.items():
        table = catalog.existing(session, relation)
        served = {index.columns[0] for index in table.indexes if not index.partial}
        if table.estimated_rows > _FEW_ROWS:
            found += [f"CREATE INDEX ON {relation.label} ({name.label})" for name in columns if name not in served]
    return found
