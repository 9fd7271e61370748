"""First loads and full refreshes of a table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from airflow_incremental.engine import checks, indexes, load, partitions, refill, staging, strategies
from airflow_incremental.engine.checks import Subject
from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.selection import is_set
from airflow_incremental.engine.strategies import keys
from airflow_incremental.engine.strategies.batch import STAGE, Counts
from airflow_incremental.engine.strategies.keys import SOURCE
from airflow_incremental.engine.view import replacing
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog, locks, planner
from airflow_incremental.postgres.catalog import Index, Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Relation, commas, suffixed
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables import swap


def build(run: Run, prepared: Prepared, turn: Turn) -> tuple[Counts, Relation]:
    """Also returns the table that holds the rows that were read."""
    session, old = run.session, prepared.plan.existing
    run.report.schema_changes(prepared.changes)
    if old and old.is_table:
        if old.owned:
            locks.hold_definition(session, old)
            old = catalog.existing(session, run.target)
        if obstacle := obstacle_to_swap(run, prepared.query, old):
            run.report.say(f"Refilling the table in place, to keep {obstacle}")
            return refill.refill(run, prepared, old, turn), STAGE
        run.report.say("Building a new table to swap in")
        counts = _swap(run, prepared, old, turn)
    else:
        new = _create(run, prepared, turn, _aside(run) if old else run.target, bool(run.options.unlogged))
        counts = _complete(run, prepared.query, new, [], lambda: None)
        if old:
            with run.report.step("swap"), replacing(run, old):
                session.execute(f"alter table {new.table.relation} rename to {run.target.name}")
    checks.verify(run, Subject(run.target, prepared.query.columns, prepared.query), checks.reads_tables)
    return counts, run.target


def obstacle_to_swap(run: Run, described: Query, old: Table) -> str | None:
    """What makes a rebuild refill the table in place, if anything does."""
    gains_partitions = _gains_partitions(described, old)
    obstacle = swap.obstacle(run.session, old, moves_views=gains_partitions)
    if obstacle and gains_partitions:
        raise IncrementalError(
            f"to get partitions the table must be made anew, which would lose {obstacle}.",
            "Drop that, rebuild the table and create it again, or remove partition_by.",
        )
    return obstacle


@dataclass(frozen=True)
class _New:
    """:param removed: how many of the rows that were read it does not hold. None until it has been tidied."""

    table: Table
    removed: int | None


def _gains_partitions(described: Query, old: Table) -> bool:
    return described.partitioned_by is not None and old.kind != "p"


def _swap(run: Run, prepared: Prepared, old: Table, turn: Turn) -> Counts:
    session, described = run.session, prepared.query
    unlogged = old.unlogged if run.options.unlogged is None else run.options.unlogged
    new = _create(run, prepared, turn, _aside(run), unlogged, swap.storage_clause(session, old))
    outdated = {index.name for index in indexes.outdated(run, described, old)}
    carried = [fixture for fixture in swap.fixtures(session, old, new.table) if fixture.name not in outdated]
    present = [index for index in old.indexes if any(index.name == fixture.name for fixture in carried)]
    counts = _complete(run, described, new, present, lambda: swap.carry_over(session, old, new.table, carried))
    with run.report.step("swap"):
        moves_views = _gains_partitions(described, old)
        swap.exchange(session, old, new.table, carried, run.options.lock_wait, moves_views=moves_views)
    return counts


def _create(run: Run, prepared: Prepared, turn: Turn, relation: Relation, unlogged: bool, storage: str = "") -> _New:
    session, described = run.session, prepared.query
    into = Into(relation, f"create {'unlogged ' * unlogged}table {relation} {storage}")
    values = strategies.of(run).first_values(described, turn.clock)
    if not (values or described.partitioned_by):
        staging.read(run, prepared, turn, into)
        return _New(catalog.existing(session, relation), None)
    # The rows must be seen before they can be dated or given partitions.
    staging.stage(run, prepared, turn)
    removed = _tidy(run, described, catalog.existing(session, STAGE), is_unique=False)
    if described.partitioned_by:
        session.execute(f"create table {relation} (like {STAGE}) partition by range ({described.partitioned_by})")
        empty, into = catalog.existing(session, relation), Into(relation)
        partitions.add(run, empty, partitions.lacking(run, described, empty, STAGE))
    outputs = commas(f"{values.get(name, name)} as {name}" for name in described.columns)
    with run.report.step("apply"):
        session.execute(into.filled_by(f"select {outputs} from {STAGE} {SOURCE}"))
    return _New(catalog.existing(session, relation), removed)


def _complete(run: Run, described: Query, new: _New, present: list[Index], carry_over: Callable[[], None]) -> Counts:
    """Index the new table, tidy it and check it."""
    session, table, removed = run.session, new.table, new.removed
    wanted = indexes.missing(run, described, table.columns, present, is_new=True)

    def index() -> None:
        with run.report.step("index"):
            carry_over()
        indexes.create(run, table, wanted)

    # Looking for duplicates takes as long as building an index, and a unique index finds them on the way.
    is_unique = indexes.keep_unique([*present, *(each.as_built for each in wanted)], described.key)
    if removed is None and strategies.of(run).one_row_per_key and is_unique and _succeeds(session, index):
        removed = _tidy(run, described, table, is_unique=True)
    else:
        removed = _tidy(run, described, table, is_unique=False) if removed is None else removed
        index()
    with run.report.step("analyze"):
        planner.sample(session, table.relation, described.indexed)
    checks.verify(run, Subject(table.relation, table.columns, described), lambda check: not checks.reads_tables(check))
    return Counts(inserted=run.report.result.rows_read - removed)


def _tidy(run: Run, described: Query, table: Table, *, is_unique: bool) -> int:
    """Leave one row per key, if the strategy asks for that, and none that is flagged. Returns how many went."""
    session, strategy, key, removed = run.session, strategies.of(run), described.named(described.key), 0
    with run.report.step("check rows"):
        repeats = (
            strategy.one_row_per_key and keys.survey(session, table.relation, key, is_unique=is_unique).has_duplicates
        )
        if repeats or described.flag:
            load.allow_changes(run, table)
        if repeats:
            removed += strategy.tidy(run, table.relation, described, list(table.columns.values()))
        if described.flag:
            removed += session.execute(f"delete from {table.relation} where {is_set(described.flag)}")
    return removed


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
