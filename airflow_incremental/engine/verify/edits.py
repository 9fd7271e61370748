"""
Signs that something other than a run has written to the table.

A row that the table lacks just behind its checkpoint has either come late or been deleted by hand. The next run brings
it in both cases, but only in the first was the table right. Nothing is stored for this: Postgres notes in each row the
transaction that wrote it, and the history counts the rows that runs have added.
"""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.history import row_counts, store, verifications
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.session import Session

# Transaction ids wrap around, so a very old row can seem to lie far ahead. One of a moment ago lies just ahead.
_AHEAD = 1_000_000


@dataclass(frozen=True)
class Edits:
    """
    :param is_edited: SQL for whether a row of the table was written after the last run.
    :param least_rows: how many live rows the runs have left in it, at least.
    :param is_altered: it was made or renamed after the last run, or a column was changed.
    """

    is_edited: str = "false"
    least_rows: int = 0
    is_altered: bool = False


def read(session: Session, table: Table) -> Edits:
    target = table.relation
    if not catalog.exists(session, history := store.table_for(target)):
        return Edits()
    age = session.value(f"select age(xmin) from {history} where id = {verifications.position(session, target)}")
    if age is None:
        return Edits()
    is_later = f"(age(xmin) between {-_AHEAD} and {age - 1})"
    # The row type has the table's name. Unlike the table's own entry, it is not rewritten by a GRANT.
    is_altered = session.value(f"""
        select exists (select from pg_type where typrelid = {table.oid} and {is_later})
            or exists (select from pg_attribute where attrelid = {table.oid} and {is_later})""")
    return Edits(is_later, row_counts.expected(session, target), is_altered)
