"""What a run would do, found in a transaction that is rolled back. It takes no turn and runs no hook."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from psycopg2 import errorcodes

from airflow_incremental.engine import failure, indexes, preview, query, source_index
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan, decide
from airflow_incremental.engine.prepare import Prepared, prepare
from airflow_incremental.engine.result import Mode, SchemaChange
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import swap, views
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import commas

# Only a lock that keeps every reader out can stand in the way.
_LOCK_WAIT = "1s"


@dataclass
class Forecast:
    """
    :param reads: which of the query's rows.
    :param rebuild: how the table or view would be replaced.
    :param in_the_way: the objects that decide that, or that would be dropped and made again.
    :param failure: why the run would fail, as far as can be told without loading.
    """

    target: str
    mode: Mode
    reason: str
    strategy: str | None = None
    checkpoint: str | None = None
    reads: str | None = None
    rebuild: str | None = None
    schema_changes: list[SchemaChange] = field(default_factory=list)
    in_the_way: list[str] = field(default_factory=list)
    new_indexes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Compiled:
    """:param failure: why the database refuses the query, if it does."""

    target: str
    mode: Mode
    sql: str
    failure: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def compile_query(run: Run) -> Compiled:
    with _looking(run):
        plan = decide(run)
    try:
        with _looking(run):
            prepared = prepare(run, plan)
    except IncrementalError as error:
        # The SQL is wanted most when it is wrong, or when the tables that it reads are yet to be built.
        if error.retryable or not run.report.compiled_sql:
            raise
        return Compiled(run.target.label, plan.mode, run.report.compiled_sql, run.report.redact(str(error)))
    return Compiled(run.target.label, prepared.plan.mode, run.report.redact(prepared.rendered.sql.strip()))


def forecast(run: Run) -> Forecast:
    with _looking(run):
        plan = decide(run)
    found = Forecast(run.target.label, plan.mode, plan.reason)
    if run.options.pre_hook:
        found.warnings.append("pre_hook was not run, so whatever it makes or changes is not taken into account.")
    try:
        with _looking(run):
            if run.options.materialized == "view":
                _foresee_view(run, plan, found)
            else:
                _foresee_table(run, prepare(run, plan), found)
    except IncrementalError as error:
        if error.retryable:
            raise
        found.failure = run.report.redact(str(error))
    return found


@contextmanager
def _looking(run: Run) -> Iterator[None]:
    try:
        # Not read-only, since the query is described through a temporary view.
        with run.session.transaction(commit=False):
            run.session.later(f"set local lock_timeout = '{_LOCK_WAIT}'")
            yield
    except DatabaseError as error:
        failure.explain(run, error)
        if error.code == errorcodes.LOCK_NOT_AVAILABLE:
            error.remedy = "Try again when that work has finished."
        raise


def _foresee_view(run: Run, plan: Plan, found: Forecast) -> None:
    columns, old = query.describe(run, run.model.render(incremental=False), plan).columns, plan.existing
    if old is None:
        return
    before, after = ([(name, column.type_sql) for name, column in each.items()] for each in (old.columns, columns))
    # Postgres replaces a view in place if columns are at most added at its end.
    if old.is_view and after[: len(before)] == before:
        found.rebuild = "the view is replaced in place"
    else:
        _foresee_dropping(run, old, found)


def _foresee_table(run: Run, prepared: Prepared, found: Forecast) -> None:
    plan, described, old = prepared.plan, prepared.query, prepared.plan.existing
    found.mode, found.reason, found.schema_changes = plan.mode, plan.reason, prepared.changes
    _foresee_reading(run, prepared, found)
    columns, is_new = set(described.columns), True
    if table := plan.kept_table:
        found.schema_changes, moved = preview.foresee_changes(run, prepared, table)
        found.in_the_way, is_new = _made_again(moved), False
        columns |= table.columns.keys()
    elif old and old.is_view:
        _foresee_dropping(run, old, found)
    elif old and (obstacle := swap.obstacle(run.session, old)):
        found.rebuild, is_new = "the table is refilled in place", False
        found.in_the_way = [f"{obstacle}, which a swap would not keep"]
    elif old:
        found.rebuild = "a new table is built aside and swapped in"
    outdated = indexes.outdated(run, described, old) if old else []
    present = [index for index in old.indexes if index not in outdated] if old else []
    for index in indexes.missing(run, described, columns, present, is_new=is_new):
        parts = commas(getattr(part, "label", part) for part in index.parts)
        if old and not (old.owned or index.declared):
            found.warnings.append(f"This role does not own the table, so it cannot add the index on ({parts}).")
        else:
            found.new_indexes.append(f"{'unique ' * index.unique}{index.method} ({parts})")


def _foresee_reading(run: Run, prepared: Prepared, found: Forecast) -> None:
    start, described = prepared.start, prepared.query
    if run.options.keeps_rows:
        key = commas(name.label for name in described.key)
        found.strategy = f"{run.options.strategy}, {f'by {key}' if key else 'with no key'}"
    found.reads = "every row of the query"
    if described.checkpoint and start.point and start.span:
        found.checkpoint = start.point.text
        found.reads = f"{described.checkpoint.label} >= {start.span.lowest}, and NULLs"
    elif described.checkpoint:
        found.reads += f", because {start.note}"
    found.warnings += source_index.warnings(run, prepared)


def _foresee_dropping(run: Run, old: Table, found: Forecast) -> None:
    found.rebuild = f"the {'view' if old.is_view else 'table'} is dropped, and its replacement takes its name"
    dependents = views.dependents(run.session, old)
    found.in_the_way = _made_again(dependents)
    if old.is_view:
        views.check_bare(run.session, old)
    views.check_movable(dependents)


def _made_again(moved: list[views.View]) -> list[str]:
    return [f"{view.keyword} {view.relation.label}, which is dropped and made again" for view in moved]
