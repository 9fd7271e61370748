"""Models that are views, and changes between view and table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg2 import errorcodes

from airflow_incremental.engine import checks, outdated_views, query
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan
from airflow_incremental.engine.sources import user_sql
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.tables import metadata, swap, views


def publish(run: Run, plan: Plan) -> None:
    session, old, rendered = run.session, plan.existing, run.model.render(incremental=False)
    # Checked aside first, so that a mistake in it locks nobody out.
    described = query.describe(run, rendered, plan)
    described.reader.close()
    outdated_views.drop(run, plan, described.columns)
    run.report.compiled(rendered.sql)
    options = old and old.is_view and swap.storage_clause(session, old)
    definition = f"view {run.target} {options or ''} as ({user_sql.query_text(rendered)}\n)"
    with run.report.step("apply"):
        if old is None:
            session.execute(f"create {definition}")
        elif not (old.is_view and _replace_in_place(run, old, definition)):
            with replacing(run, old):
                session.execute(f"create {definition}")
    checks.verify(run, checks.Subject(run.target, described.columns, described))


@contextmanager
def replacing(run: Run, old: Table) -> Iterator[None]:
    """Drop the old relation, and give the one that the block makes its owner, grants, comments and views."""
    if old.is_view:
        views.check_bare(run.session, old)
    saved, dependents = metadata.read(run.session, old.oid), views.dependents(run.session, old)
    drop = f"drop {'view' if old.is_view else 'table'} {old.relation}"
    with views.set_aside(run.session, old, dependents, drop, run.options.lock_wait):
        yield
        metadata.restore(run.session, old.relation, saved)


def _replace_in_place(run: Run, old: Table, definition: str) -> bool:
    try:
        locks.run_exclusively(run.session, f"create or replace {definition}", old, run.options.lock_wait)
    except DatabaseError as error:
        # Postgres replaces a view in place only if its columns stay.
        if error.code != errorcodes.INVALID_TABLE_DEFINITION:
            raise
        return False
    return True
