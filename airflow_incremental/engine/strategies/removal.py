"""Taking the rows of some keys out of a table, or marking them as gone."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query, moment
from airflow_incremental.engine.sources.selection import is_set
from airflow_incremental.engine.strategies import joins, keys, snapshot
from airflow_incremental.engine.strategies.batch import STAGE, Batch
from airflow_incremental.engine.strategies.keys import DEST, KeyList
from airflow_incremental.postgres.names import commas, temporary
from airflow_incremental.postgres.tables import deletes

_FLAGGED = temporary("deleted")


def take_flagged(run: Run, query: Query) -> tuple[int, KeyList | None]:
    """Take flagged rows out of the stage. Returns how many, and the keys that are left without a row."""
    if query.flag is None:
        return 0, None
    key, is_flagged = commas(query.key), is_set(query.flag)
    taken = run.session.execute(f"""
        create temporary table {_FLAGGED} on commit drop as
        select {key} from {STAGE} where {is_flagged} except select {key} from {STAGE} where not {is_flagged};
        delete from {STAGE} where {is_flagged}""")
    return taken, keys.listed(run.session, _FLAGGED, query.named(query.key)) if taken else None


def delete(run: Run, batch: Batch, doomed: KeyList | None) -> int:
    if not (doomed and doomed.shapes):
        return 0
    with joins.steered(run, batch, doomed.shapes, doomed.size):
        return deletes.delete_rows(run.session, batch.table, doomed.rows_in(batch.table.relation, "tableoid, ctid"))


def remove(run: Run, batch: Batch, gone: KeyList | None) -> int:
    """Deal with keys that the source no longer has, as the model asks."""
    if gone and batch.query.versions:
        return snapshot.end(run, batch, gone)
    return _mark(run, batch, gone) if gone and batch.query.deleted_at else delete(run, batch, gone)


def _mark(run: Run, batch: Batch, gone: KeyList) -> int:
    query, table = batch.query, batch.table.relation
    dated = query.named([name for name in (query.deleted_at, query.stamp) if name])
    assignments = commas(f"{column.name} = {moment(batch.clock, column)}" for column in dated)
    with joins.steered(run, batch, gone.shapes, gone.size):
        return sum(
            run.session.execute(f"update {table} {DEST} set {assignments} where {query.is_live(DEST)} and {condition}")
            for condition in gone.conditions()
        )
