"""INSERT. With a checkpoint, rows that are read a second time are recognised by their values."""

from __future__ import annotations

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.strategies import by_value
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.strategies.by_value import IS_UNMATCHED, UNMATCHED, UNMATCHED_STORED
from airflow_incremental.engine.strategies.rows import extreme
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, commas, literal


class Append(Strategy):
    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        checkpoint, session, table = changes.query.checkpoint, run.session, changes.table
        if changes.window:
            return by_value.replace(run, changes, changes.window.condition())
        if checkpoint is None:
            return Counts(inserted=session.execute(changes.insert("true")))
        if checkpoint not in table.columns:
            raise IncrementalError(
                f"the stored rows have no {checkpoint.label}, so they cannot be told apart from new ones.",
                "Rebuild the table with full_refresh.",
            )
        # As a literal, so that the planner can tell how few rows that is.
        lowest = session.value(f"select {extreme(changes.rows, checkpoint, 'asc')}::text")
        stored = f"({checkpoint} >= {literal(lowest)} or {checkpoint} is null)"
        maybe_stored = by_value.maybe_stored(run, changes)
        by_value.find_unmatched(run, changes, stored, maybe_stored, changes.compared)
        compared = changes.compared
        if changes.own_columns:
            # A stored row keeps what a joined table said at the time.
            compared = [column for column in compared if column.name in changes.own_columns]
            by_value.find_unmatched(run, changes, f"(tableoid, ctid) in ({UNMATCHED_STORED})", IS_UNMATCHED, compared)
        if changes.read_before not in (None, lowest):
            _pass_over_changed_rows(run, changes.read_before)
        _refuse_changed_rows(run, changes, checkpoint, compared)
        return Counts(inserted=session.execute(by_value.insert_new(changes, maybe_stored)))


def _pass_over_changed_rows(run: Run, before: str | None) -> None:
    """Behind the checkpoint an append keeps what it loaded. A row is missing there only if the source has more."""
    run.session.later(f"""
        delete from {UNMATCHED} where checkpoint in (
            select checkpoint from {UNMATCHED} where checkpoint < {literal(before)}
            group by 1 having count(*) filter (where not stored) <= count(*) filter (where stored))""")


def _refuse_changed_rows(run: Run, changes: ChangeSet, checkpoint: Name, compared: list[Column]) -> None:
    """Raise if a row left and one came at the same checkpoint value: they may well be one row that changed."""
    disputed = f"""(
        select *, bool_or(not stored) over (partition by checkpoint) as has_rival from {UNMATCHED}
        ) u where stored and has_rival"""
    is_disputed = f"(tableoid, ctid) in (select table_oid, row_ctid from {disputed})"
    optional = [column for column in compared if column.name not in (checkpoint, *changes.always_loaded)]
    ignored: list[Column] = []
    while sample := run.session.rows(f"select checkpoint::text from {disputed} limit 1"):
        # Or the stored rows are older than some of the columns: match them again on the others.
        counts = commas(f"count({column.name})" for column in optional)
        filled = run.session.row(f"select {counts} from {changes.table.relation} where {is_disputed}") if counts else ()
        lacking = [column for column, count in zip(optional, filled, strict=True) if count == 0]
        if lacking == ignored:
            raise IncrementalError(
                f"rows that were already loaded now have other values at the same {checkpoint.label}, "
                "and appending could double them.",
                "Set unique_key so that they are updated, or rebuild the table with full_refresh, or backfill them. "
                "If the source's numbers have started over, set its sequence past the table's highest value. "
                "If the query stamps rows with the time, use batch_timestamp_column instead.",
                sample=f"For example at {checkpoint.label}={sample[0][0] or 'NULL'}.",
            )
        ignored = lacking
        by_value.find_unmatched(run, changes, is_disputed, IS_UNMATCHED, [c for c in compared if c not in ignored])
