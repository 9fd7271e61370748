"""INSERT. With a checkpoint, rows that are read a second time are recognised by their values."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.strategies import by_value
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts, Strategy
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name


class Append(Strategy):
    def apply(self, run: Run, batch: Batch) -> Counts:
        checkpoint, session, table = batch.query.checkpoint, run.session, batch.table
        if checkpoint is None:
            return Counts(inserted=session.execute(batch.insert()))
        if checkpoint not in table.columns:
            raise IncrementalError(
                f"the stored rows have no {checkpoint.label}, so they cannot be told from new ones.",
                "Rebuild the table with full_refresh.",
            )

        def end(rows: object, direction: str) -> str:
            return f"(select {checkpoint} from {rows} where {checkpoint} is not null order by 1 {direction} limit 1)"

        stored = f"({checkpoint} >= {end(STAGE, 'asc')} or {checkpoint} is null)"
        # Rows above all stored ones are surely new, and are usually most of the batch.
        contested = f"({checkpoint} <= {end(table.relation, 'desc')} or {checkpoint} is null)"
        added_since = [
            column
            for column in batch.compared
            if column.name != checkpoint and (column.added_later or column.name not in table.columns)
        ]
        by_value.find_unmatched(run, batch, stored, contested, added_since)
        _refuse_changed_rows(run, checkpoint)
        inserted = session.execute(batch.insert(f"{contested} is not true"))
        return Counts(inserted=inserted + session.execute(batch.insert(by_value.IS_UNMATCHED)))


def _refuse_changed_rows(run: Run, checkpoint: Name) -> None:
    """A row that left and one that came, at the same checkpoint value, may well be one row that changed."""
    found = run.session.rows(f"""
        select checkpoint::text from {by_value.UNMATCHED} u
        group by u.checkpoint having bool_or(stored) and bool_or(not stored) limit 1""")
    if found:
        raise IncrementalError(
            f"rows that were already loaded now have other values at the same {checkpoint.label}, "
            "and appending could double them.",
            "Set unique_key so that they are updated, or rebuild the table with full_refresh. "
            "If the query stamps rows with the time, use batch_timestamp_column instead.",
            sample=f"For example at {checkpoint.label}={found[0][0] or 'NULL'}.",
        )
