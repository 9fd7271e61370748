"""First loads and full refreshes of a table."""

from __future__ import annotations

from airflow_incremental.engine import indexes, load, query, refill, strategies
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.strategies.batch import STAGE, Counts
from airflow_incremental.engine.view import replacing
from airflow_incremental.postgres import catalog, locks, swap
from airflow_incremental.postgres.catalog import Index, Table
from airflow_incremental.postgres.names import Relation, suffixed


def build(run: Run, prepared: Prepared, select: str) -> tuple[Counts, Relation]:
    """Also returns the table that holds the rows that were read."""
    session, old = run.session, prepared.plan.existing
    run.report.schema_changes(prepared.changes)
    if old and old.is_table:
        if old.owned:
            locks.hold_definition(session, old)
            old = catalog.existing(session, run.target)
        if obstacle := swap.obstacle(session, old):
            run.report.say(f"Refilling the table in place, to keep {obstacle}")
            return refill.refill(run, prepared.query, old, select), STAGE
        run.report.say("Building a new table to swap in")
        return _swap(run, prepared.query, old, select), run.target
    new, counts = _create(run, prepared.query, _aside(run) if old else run.target, select, bool(run.options.unlogged))
    _index(run, prepared.query, new, [])
    if old:
        with run.report.step("swap"), replacing(run, old):
            session.execute(f"alter table {new.relation} rename to {run.target.name}")
    return counts, run.target


def _swap(run: Run, described: Query, old: Table, select: str) -> Counts:
    session = run.session
    unlogged = old.unlogged if run.options.unlogged is None else run.options.unlogged
    new, counts = _create(run, described, _aside(run), select, unlogged, swap.storage_clause(session, old))
    carried = swap.fixtures(session, old, new)
    with run.report.step("index"):
        swap.carry_over(session, old, new, carried)
    names = {fixture.name for fixture in carried}
    _index(run, described, new, [index for index in old.indexes if index.name in names])
    with run.report.step("swap"):
        swap.exchange(session, old, new, carried, run.options.lock_wait)
    return counts


def _create(
    run: Run, described: Query, relation: Relation, select: str, unlogged: bool, storage: str = ""
) -> tuple[Table, Counts]:
    with run.report.step("read"):
        read = run.session.execute(f"create {'unlogged ' * unlogged}table {relation} {storage} as {select}")
        query.forget(run.session)
    run.report.result.rows_read = read
    table = catalog.existing(run.session, relation)
    with run.report.step("check rows"):
        if run.options.strategy == "merge":
            load.allow_changes(run, table)
        removed = strategies.of(run).tidy(run, relation, described, list(table.columns.values()))
    return table, Counts(inserted=read - removed)


def _index(run: Run, described: Query, table: Table, present: list[Index]) -> None:
    indexes.create(run, table, indexes.missing(run, described, table.columns, present))
    with run.report.step("analyze"):
        run.session.execute(f"analyze {table.relation}")


def _aside(run: Run) -> Relation:
    # Never committed under this name, and no two live sessions share a pid.
    pid = run.session.value("select pg_backend_pid()")
    return Relation(run.target.schema, suffixed(run.target.name.text, f"_incremental_{pid}"))
