"""How many live rows a table should have by its history. By that a verify tells that some were deleted by hand."""

from __future__ import annotations

from typing import Any

from airflow_incremental.engine.history import store, verifications
from airflow_incremental.engine.history.store import LIVE
from airflow_incremental.postgres.names import Relation, literal
from airflow_incremental.postgres.session import Session

_VERSION = 1


def noted(rows: int) -> dict[str, Any]:
    """The part of ``resume`` for a run that knows the count, and whose figures do not add up to it."""
    return {LIVE: {"version": _VERSION, "rows": rows}}


def expected(session: Session, target: Relation) -> int:
    """Count on from the last run or verify that knew. The table may have more, if the history has been pruned."""
    runs = f"{store.table_for(target)} where target = {literal(target.name.text)} and status in ('success', 'progress')"
    count = f"""case when resume->'{LIVE}'->>'version' = '{_VERSION}' then (resume->'{LIVE}'->>'rows')::bigint
        when resume->>'method' = 'full' then rows_read
        when mode = 'full_refresh' then rows_inserted
        when mode = 'create' then rows_inserted - rows_deleted end"""
    known = session.rows(f"select id, {count} from {runs} and {count} is not null order by id desc limit 1")
    after, rows = max([verifications.last_count(session, target), *known], key=lambda found: found[0])
    return int(rows + (session.value(f"select sum(rows_inserted - rows_deleted) from {runs} and id > {after}") or 0))
