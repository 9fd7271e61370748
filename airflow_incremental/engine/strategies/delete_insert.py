"""Each key in the batch has all its rows replaced, so a key may be shared by many rows."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import VIEW, Query
from airflow_incremental.engine.strategies import by_value, keys
from airflow_incremental.engine.strategies.batch import DEST, SOURCE, STAGE, Batch, Counts, Strategy, predicates
from airflow_incremental.postgres.names import commas


class DeleteInsert(Strategy):
    def rows_to_read(self, query: Query, is_recent: str) -> str:
        """Every row of each key that has a recent row, or replacing the key would lose its older ones."""
        key = commas(query.key)
        has_null = f"num_nulls({key}) > 0"
        image = by_value.image(query.columns[name] for name in query.key)
        return f"""
            with recent as materialized (select distinct {key} from {VIEW} where {is_recent})
            select * from {VIEW} where ({key}) in (select {key} from recent)
            union all
            select * from {VIEW} where exists (select from recent where {has_null})
                and ({" or ".join(f"{name} is null" for name in query.key)})
                and {image} in (select {image} from recent where {has_null})"""

    def apply(self, run: Run, batch: Batch) -> Counts:
        shapes = keys.shapes(run.session, STAGE, batch.query.key)

        def places(limits: list[str]) -> str:
            return " union all ".join(
                f"""select tableoid, ctid from {batch.table.relation} {DEST} where exists (
                    select from {STAGE} {SOURCE}
                    where {" and ".join([shape.of(SOURCE), shape.joins(SOURCE, DEST), *limits])})"""
                for shape in shapes
            )

        # Predicates limit what is deleted. Rows beyond them still take part in the matching, so none is added twice.
        limits = predicates(run)
        return by_value.replace_rows(
            run, batch, f"(tableoid, ctid) in ({places([])})", places(limits) if limits else None
        )
