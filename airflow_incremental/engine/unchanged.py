"""
Leaving a snapshot's unchanged rows in the source.

Staging a million rows to find a few that changed takes twice as long as joining the source to the table directly, which
Postgres can also do in parallel. But the keys must then be counted in a second pass, so the query has to be cheap.
"""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.selection import EVERYTHING
from airflow_incremental.engine.strategies import keys, snapshot
from airflow_incremental.engine.strategies.keys import DEST, SOURCE, Shape
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.catalog import Table


@dataclass(frozen=True)
class Sifted:
    """:param rows: SQL, to stand after FROM, for those of the query's ``total`` rows that may have changed."""

    rows: str
    total: int


def sift(run: Run, query: Query, table: Table) -> Sifted | None:
    """None if all rows are to be staged."""
    stored = {name: column.type_sql for name, column in table.columns.items()}
    is_alike = all(stored.get(name) == column.type_sql for name, column in query.columns.items())
    if run.remote or not is_alike:
        return None
    rows = query.reader.peek(EVERYTHING)
    if not planner.is_one_scan(run.session, rows):
        return None
    planner.prepare_for_bulk_work(run.session)
    with run.report.step("check rows"):
        found = keys.survey(run.session, rows, query.named(query.key))
    if found.has_duplicates:
        return None
    # Keys with a NULL in them find no match here, and are compared once they are staged.
    same_key = Shape(dict.fromkeys(query.key, False)).joins(SOURCE, DEST)
    is_stored = (
        f"select from {table.relation} {DEST} where {same_key} and {snapshot.is_stored(query, query.columns.values())}"
    )
    return Sifted(f"(select * from {rows} {SOURCE} where not exists ({is_stored}))", sum(s.keys for s in found.shapes))
