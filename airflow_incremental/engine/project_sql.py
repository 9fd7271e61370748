"""A connection for the SQL of a project that builds no model, and its on-run-start and on-run-end hooks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from airflow_incremental.engine.history import run_schema_comments, store
from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.sources.warehouse import SessionWarehouse
from airflow_incremental.errors import IncrementalError, about, prefaced
from airflow_incremental.model.jinja.rendering import RenderContext, Rendered
from airflow_incremental.model.options import parse
from airflow_incremental.model.options.values import hook_item
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.project import functions
from airflow_incremental.project.node import Node
from airflow_incremental.project.project import Project
from airflow_incremental.sql import lexer

_IN_USE = "2BP01"


@dataclass(frozen=True)
class ProjectSql:
    project: Project
    session: Session
    render_context: RenderContext
    log: RunLog

    @property
    def committing(self) -> RenderContext:
        """The context for a data test or a hook, whose template may commit what it writes, as in dbt."""
        warehouse = SessionWarehouse(self.session, self.render_context.connection["name"], may_commit=True)
        return replace(self.render_context, warehouse=warehouse)

    @property
    def run_schema(self) -> Name:
        """The schema that the run was given."""
        return self.render_context.locate(self.project.schema, "-").schema

    def define(self, function: Node) -> None:
        """Create or replace a function. Postgres fails one of two sessions that do so at once, hence the lock."""
        name, lock_wait = self.render_context.locate(function.schema, function.table), parse({}).lock_wait
        store.ensure(self.session, name, lock_wait)
        with self.session.transaction():
            locks.lock_run(self.session, name, lock_wait)
            for _, comment, _ in self._overloads(name):
                run_schema_comments.check(name, comment, self.run_schema)
            statement = functions.definition(function, name, self.project.render(function, self.render_context).sql)
            self.log.sql(f"function {name.label}", statement)
            with prefaced(function.file.label):
                self.session.execute(statement)
            for arguments, comment, is_defined_now in self._overloads(name):
                if is_defined_now:
                    comment = literal(run_schema_comments.noted(comment, self.run_schema))
                    self.session.execute(f"comment on function {name}({arguments}) is {comment}")
                elif run_schema_comments.is_noted(comment):
                    self._drop_earlier(f"{name}({arguments})")

    def _overloads(self, name: Relation) -> list[Sequence[Any]]:
        """For each function of that name: its arguments, its comment, and whether this transaction has defined it."""
        return self.session.rows(f"""
            select pg_get_function_identity_arguments(p.oid), obj_description(p.oid, 'pg_proc'),
                p.xmin = pg_current_xact_id()::xid
            from pg_proc p join pg_namespace n on n.oid = pronamespace
            where nspname = {literal(name.schema.text)} and proname = {literal(name.name.text)}""")

    def _drop_earlier(self, signature: str) -> None:
        """With other arguments it is another function to Postgres, and models might go on calling it."""
        with self.session.attempt(lambda error: error.code == _IN_USE):
            self.session.execute(f"drop function {signature}")
            return
        raise IncrementalError(
            f"its arguments have changed, and {signature} is still in use, as by a view.",
            "Drop that function with CASCADE. The project's views come back with their tasks.",
        )

    def operate(self, key: str, models: Sequence[Node]) -> None:
        """
        Run the hooks under ``on-run-start`` or ``on-run-end``. As in dbt, each commits by itself.

        :param models: those that the run builds. The hooks may count on their schemas.
        """
        targets = [self.render_context.locate(*name) for name in {node.schema: node.table for node in models}.items()]
        for target in targets:
            store.ensure(self.session, target, parse({}).lock_wait)
        schemas = [target.schema.text for target in targets]
        pairs = [(self.render_context.connection["database"], schema) for schema in schemas]
        # At the end they are those in which something was built, which the template works out from the results.
        names = {"schemas": schemas, "database_schemas": pairs} if key == "on-run-start" else {}
        for node in self.project.operations(key):
            with about(key), self.log.step(key):
                hook = self.project.render(node, self.committing, **names)
                hook = replace(hook, sql=hook_item(hook.sql)["sql"])
                if lexer.statements(hook.sql):
                    self.log.sql(key, hook.sql)
                    with located(hook, 0):
                        self.session.execute(hook.sql)
                # It may have begun a transaction and left it open.
                self.session.execute("commit")


@contextmanager
def located(sql: Rendered, offset: int) -> Iterator[None]:
    """Show an error's place in the user's SQL, which stands at ``offset`` in the statement."""
    try:
        yield
    except DatabaseError as error:
        if error.position is not None and 0 <= error.position - offset <= len(sql.sql):
            error.cause = f"{error.primary}, at {sql.excerpt(error.position - offset)}"
        raise
