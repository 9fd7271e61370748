"""Keeping a test's failing rows as a table or a view."""

from __future__ import annotations

from functools import partial

from airflow_incremental.engine.history import run_schema_comments, store
from airflow_incremental.engine.project_sql import ProjectSql
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.adapter import check_database
from airflow_incremental.model.options import parse
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import MAX_NAME_BYTES, Name, Relation, literal, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables import metadata, views
from airflow_incremental.project.node import Node

# Holds a test's rows, or as a view its query, until they are stored.
STAGE = temporary("failures")


def prepare(sql: ProjectSql, test: Node) -> Relation:
    """Find the place for a test's rows, and make its schema."""
    session = sql.session
    check_database(test.config.get("database"), sql.render_context.warehouse, test.name)
    target = sql.render_context.locate(*sql.project.failures_of(test))
    history = store.table_for(target)
    if target == history or (store.exists(session, history) and store.last_success(session, target)):
        raise IncrementalError(
            f"its failures would replace {target.label}, which a model's runs have written.",
            "Give the test another alias or schema.",
        )
    if not catalog.schema_exists(session, target.schema):
        with session.transaction():
            # The lock under which a model's first run makes the schema.
            locks.lock_run(session, history, parse({}).lock_wait)
            session.execute(f"create schema if not exists {target.schema}")
    return target


def replace(session: Session, test: Node, target: Relation, kind: str, rows: str, run_schema: Name) -> None:
    """Make the ``table`` or ``view`` anew. The last one's grants, comments and views stay."""
    lock_wait, create = parse({}).lock_wait, f"create {kind} {target} as {rows}"
    locks.lock_run(session, target, lock_wait)
    old = catalog.inspect(session, target)
    comment = None
    if old is None:
        session.execute(create)
    else:
        saved, drop = metadata.read(session, old.oid), f"drop {'view' if old.is_view else 'table'} {target}"
        comment = saved.comments.get(None)
        run_schema_comments.check(target, comment, run_schema)
        if not run_schema_comments.is_noted(comment) and (sign := _unlike_dbt_s(session, old, test)):
            raise IncrementalError(
                f"its failures would replace {target.label}, which does not look like stored failures: {sign}.",
                f"Give the test another alias or schema. If the {old.keyword} is not needed, drop it.",
            )
        with views.set_aside(session, old, partial(views.dependents, session, old), drop, lock_wait):
            session.execute(create)
            metadata.restore(session, target, saved)
    session.execute(f"comment on {kind} {target} is {literal(run_schema_comments.noted(comment, run_schema))}")


def _unlike_dbt_s(session: Session, old: Table, test: Node) -> str | None:
    """dbt leaves no mark, but makes the table anew on each run, with a bare CREATE TABLE AS."""
    if old.kind not in ("r", "v"):
        return "it is no plain table or view"
    if old.indexes or old.has_triggers or any(each.not_null or each.self_filling for each in old.columns.values()):
        return "it has an index, a constraint, a default or a trigger"
    # The test or its model may have been edited since. That is believed where nobody else would choose the name.
    has_own_name = test.config.get("alias") and len(test.name) <= MAX_NAME_BYTES
    if not has_own_name and old.relation.schema.text.endswith("dbt_test__audit"):
        return None
    is_generated = test.generic and not has_own_name and f"{test.generic.macro.rpartition('.')[2]}_" in test.name
    columns = set(catalog.columns_of(session, STAGE))
    is_alike = columns & set(old.columns) if is_generated else columns == set(old.columns)
    return None if is_alike else "its columns are not the test's"
