"""Each key in the batch has all its rows replaced, so a key may be shared by many rows."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.selection import Selection, Span
from airflow_incremental.engine.strategies import by_value, joins
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts, Strategy, predicates
from airflow_incremental.engine.strategies.keys import DEST, SOURCE
from airflow_incremental.postgres.tables import deletes


class DeleteInsert(Strategy):
    def selection(self, query: Query, span: Span) -> Selection:
        # Replacing a key with only its recent rows would lose its older ones.
        return Selection(span, query.key, "any")

    def apply(self, run: Run, batch: Batch) -> Counts:
        session, contested = run.session, by_value.contested(run, batch)
        # Rows beyond the predicates are not deleted but still take part in the matching, so none is added twice.
        rivals = _places(batch, contested, [])
        with joins.steered(run, batch, batch.shapes):
            by_value.find_unmatched(run, batch, f"(tableoid, ctid) in ({rivals})", contested, batch.compared)
            replaced = _places(batch, "true", predicates(run, batch))
            doomed = f"({replaced}) except ({rivals} except {by_value.UNMATCHED_STORED})"
            deleted = deletes.delete_rows(session, batch.table, doomed)
            return Counts(inserted=session.execute(by_value.insert_new(batch, contested)), deleted=deleted)


def _places(batch: Batch, picked: str, limits: list[str]) -> str:
    """A query for where the stored rows lie that share a key with the picked rows of the batch."""
    # As in dbt, a column with no alias is the table's, so a predicate stays outside the subquery if it can.
    inner = "".join(f" and {limit}" for limit in limits if SOURCE in limit.lower())
    outer = "".join(f" and {limit}" for limit in limits if SOURCE not in limit.lower())
    return " union all ".join(
        f"""select tableoid, ctid from {batch.table.relation} {DEST} where exists (
            select from {STAGE} {SOURCE} where {picked} and {shape.of(SOURCE)} and {shape.joins(SOURCE, DEST)} {inner})
            {outer}"""
        for shape in batch.shapes
    )
