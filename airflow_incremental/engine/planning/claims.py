"""Keeping a schema's copy, whose targets nobody has named one by one, off the tables that are not its own."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.model import Claim
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import literal


def is_taken_over(run: Run, claim: Claim, existing: Table) -> bool:
    """Whether the target is somebody else's. Raises if it may not be replaced, or is newer than what the run reads."""
    is_own, is_newer = _by_history(run, claim)
    if is_newer:
        raise IncrementalError(
            "another run has loaded the table since this task took its snapshot of the source.",
            "Run it again, and make sure that only one task loads each table.",
            retryable=True,
        )
    if is_own or (is_own is None and existing.is_table and catalog.is_empty(run.session, run.target)):
        return False
    if run.options.take_over:
        return True
    raise IncrementalError(
        "the target exists, and no recorded run built it."
        if is_own is None
        else "the target was built by another model, or copied from another table or connection.",
        "To replace it, list the table in take_over for one run. Or exclude it, or set its target in overrides.",
    )


def _by_history(run: Run, claim: Claim) -> tuple[bool | None, bool]:
    """Whether the last success was this copy's, None if none built this table. And whether it is after the snapshot."""
    history = store.table_for(run.target)
    if not catalog.exists(run.session, history):
        return None, False
    runs = f"{history} where target = {literal(run.target.name.text)}"
    is_marked = f"strpos(compiled_sql, {literal(claim.mark)}) > 0"
    as_of = literal(claim.as_of.isoformat() if claim.as_of else "infinity")
    is_replaced = store.is_replaced(run.target)
    if found := run.session.rows(f"""
        select case when not {is_replaced} then ({is_marked}) is true end, finished_at > {as_of}
        from {runs} and status = 'success' order by id desc limit 1"""):
        return found[0][0], found[0][1]
    # A first load in batches that failed halfway has left rows, but no success.
    began = f"exists (select from {runs} and status = 'progress') and exists (select from {runs} and {is_marked})"
    return run.session.value(f"select {began} and not {is_replaced}") or None, False
