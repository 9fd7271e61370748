"""First loads and full refreshes of a table."""

from __future__ import annotations

from collections.abc import Callable

from airflow_incremental.engine import indexes, load, refill, strategies
from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.strategies import keys
from airflow_incremental.engine.strategies.batch import STAGE, Counts
from airflow_incremental.engine.view import replacing
from airflow_incremental.postgres import catalog, locks, planner, swap
from airflow_incremental.postgres.catalog import Index, Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Relation, suffixed
from airflow_incremental.postgres.session import Session


def build(run: Run, prepared: Prepared, turn: Turn) -> tuple[Counts, Relation]:
    """Also returns the table that holds the rows that were read."""
    session, old = run.session, prepared.plan.existing
    run.report.schema_changes(prepared.changes)
    if old and old.is_table:
        if old.owned:
            locks.hold_definition(session, old)
            old = catalog.existing(session, run.target)
        if obstacle := swap.obstacle(session, old):
            run.report.say(f"Refilling the table in place, to keep {obstacle}")
            return refill.refill(run, prepared, old, turn), STAGE
        run.report.say("Building a new table to swap in")
        return _swap(run, prepared, old, turn), run.target
    new = _create(run, prepared, turn, _aside(run) if old else run.target, bool(run.options.unlogged))
    counts = _complete(run, prepared.query, new, [], lambda: None)
    if old:
        with run.report.step("swap"), replacing(run, old):
            session.execute(f"alter table {new.relation} rename to {run.target.name}")
    return counts, run.target


def _swap(run: Run, prepared: Prepared, old: Table, turn: Turn) -> Counts:
    session, described = run.session, prepared.query
    unlogged = old.unlogged if run.options.unlogged is None else run.options.unlogged
    new = _create(run, prepared, turn, _aside(run), unlogged, swap.storage_clause(session, old))
    outdated = {index.name for index in indexes.outdated(run, described, old)}
    carried = [fixture for fixture in swap.fixtures(session, old, new) if fixture.name not in outdated]
    present = [index for index in old.indexes if any(index.name == fixture.name for fixture in carried)]
    counts = _complete(run, described, new, present, lambda: swap.carry_over(session, old, new, carried))
    with run.report.step("swap"):
        swap.exchange(session, old, new, carried, run.options.lock_wait)
    return counts


def _create(run: Run, prepared: Prepared, turn: Turn, relation: Relation, unlogged: bool, storage: str = "") -> Table:
    load.read(run, prepared, turn, Into(relation, f"create {'unlogged ' * unlogged}table {relation} {storage}"))
    return catalog.existing(run.session, relation)


def _complete(run: Run, described: Query, table: Table, present: list[Index], carry_over: Callable[[], None]) -> Counts:
    """Index the new table and leave one row per key in it, if the strategy asks for that."""
    session, strategy, key = run.session, strategies.of(run), described.key
    wanted = indexes.missing(run, described, table.columns, present, is_new=True)

    def index() -> None:
        with run.report.step("index"):
            carry_over()
        indexes.create(run, table, wanted)

    def tidy(*, is_unique: bool) -> int:
        with run.report.step("check rows"):
            if not (
                strategy.one_row_per_key
                and keys.survey(session, table.relation, described.named(key), is_unique=is_unique).has_duplicates
            ):
                return 0
            load.allow_changes(run, table)
            return strategy.tidy(run, table.relation, described, list(table.columns.values()))

    # Looking for duplicates takes as long as building an index, and a unique index finds them on the way.
    is_unique = indexes.keep_unique([*present, *(each.as_built for each in wanted)], key)
    if strategy.one_row_per_key and is_unique and _succeeds(session, index):
        removed = tidy(is_unique=True)
    else:
        removed = tidy(is_unique=False)
        index()
    with run.report.step("analyze"):
        planner.sample(session, table.relation, described.indexed)
    return Counts(inserted=run.report.result.rows_read - removed)


def _succeeds(session: Session, work: Callable[[], None]) -> bool:
    try:
        with session.savepoint():
            work()
    except DatabaseError as error:
        if not error.is_about_values:
            raise
        return False
    return True


def _aside(run: Run) -> Relation:
    # Never committed under this name, and no two live sessions share a pid.
    pid = run.session.value("select pg_backend_pid()")
    return Relation(run.target.schema, suffixed(run.target.name.text, f"_incremental_{pid}"))
