"""
Signs that something other than a run has written to the table.

A row that the table lacks just behind its checkpoint has either come late or been deleted by hand. The next run brings
it in both cases, but only in the first was the table right. Nothing is stored for this: Postgres notes in each row the
transaction that wrote it, and the history counts the rows that runs have added.
"""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.history import store, verifications
from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Relation, literal
from airflow_incremental.postgres.session import Session

# Transaction ids wrap around, so a very old row can seem to lie far ahead. One of a moment ago lies just ahead.
_AHEAD = 1_000_000


@dataclass(frozen=True)
class Edits:
    """
    :param is_edited: SQL for whether a row of the table was written after the last run.
    :param least_rows: how many live rows the runs have left in it, at least.
    """

    is_edited: str = "false"
    least_rows: int = 0


def read(session: Session, target: Relation) -> Edits:
    if not catalog.exists(session, history := store.table_for(target)):
        return Edits()
    runs = f"{history} where target = {literal(target.name.text)} and status in ('success', 'progress')"
    age = session.value(f"select age(xmin) from {history} where id = {verifications.position(session, target)}")
    if age is None:
        return Edits()
    return Edits(f"(age(xmin) between {-_AHEAD} and {age - 1})", _least_rows(session, target, runs))


def _least_rows(session: Session, target: Relation, runs: str) -> int:
    """Count on from the last build, or from a later verify that found the table right."""
    built = session.value(f"select max(id) from {runs} and mode in ('create', 'full_refresh')") or 0
    verified = verifications.latest(session, [target], Audience())[target]
    rows, first = 0, built
    if verified and verified.found.matches and verified.after >= built:
        rows, first = verified.found.rows, verified.after + 1
    # A repair mostly undoes what was never counted.
    added = session.value(f"""
        select sum(case mode when 'repair' then 0 when 'full_refresh' then rows_inserted
            else rows_inserted - rows_deleted end)
        from {runs} and id >= {first}""")
    return rows + int(added or 0)
