"""Each key in the batch has all its rows replaced, so a key may be shared by many rows."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.strategies import by_value, keys
from airflow_incremental.engine.strategies.batch import DEST, SOURCE, STAGE, Batch, Counts, Strategy, predicates


class DeleteInsert(Strategy):
    def rows_to_read(self, query: Query, is_recent: str) -> str:
        # Replacing a key with only its recent rows would lose its older ones.
        return keys.rows_sharing_a_key(query, is_recent)

    def apply(self, run: Run, batch: Batch) -> Counts:
        shapes = keys.shapes(run.session, STAGE, batch.query.key)

        def places(limits: list[str]) -> str:
            # As in dbt, a column with no alias is the table's, so a predicate stays outside the subquery if it can.
            inner = "".join(f" and {limit}" for limit in limits if SOURCE in limit.lower())
            outer = "".join(f" and {limit}" for limit in limits if SOURCE not in limit.lower())
            return " union all ".join(
                f"""select tableoid, ctid from {batch.table.relation} {DEST} where exists (
                    select from {STAGE} {SOURCE} where {shape.of(SOURCE)} and {shape.joins(SOURCE, DEST)} {inner})
                    {outer}"""
                for shape in shapes
            )

        # Predicates limit what is deleted. Rows beyond them still take part in the matching, so none is added twice.
        limits = predicates(run)
        deletable = places(limits) if limits else None
        return by_value.replace_rows(run, batch, f"(tableoid, ctid) in ({places([])})", deletable)
