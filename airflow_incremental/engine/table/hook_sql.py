"""
Rendering hooks, and running their SQL.

In dbt a hook may COMMIT, mostly so that a VACUUM can follow. Here that would commit half a run. So BEGIN and COMMIT are
passed over, and only a later statement that Postgres refuses in a transaction waits for the run's own commit.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from psycopg2 import errorcodes

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources import user_sql
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.options import HookOption
from airflow_incremental.model.options.values import hook_item
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.sql import added_columns, lexer, scripts, transactions

ALREADY_THERE = {errorcodes.DUPLICATE_TABLE, errorcodes.DUPLICATE_OBJECT, errorcodes.INVALID_TABLE_DEFINITION}

_NEEDS_NO_TRANSACTION = {errorcodes.ACTIVE_SQL_TRANSACTION, errorcodes.INVALID_TRANSACTION_TERMINATION}
_GUARD = "if not exists "


@dataclass
class Hooks:
    """The hooks under one option that belong inside the transaction, or those that belong outside."""

    run: Run
    option: str
    incremental: bool
    in_transaction: bool
    _has_committed: bool = False
    _is_rest_postponed: bool = False

    def __iter__(self) -> Iterator[tuple[HookOption, Rendered]]:
        """Render and log each hook when its time comes, so that its template sees what the one before it did."""
        run, option = self.run, self.option
        if self.in_transaction:
            # A unit that starts over runs its hooks again.
            run.postponed[option] = []
        for hook in (hook for hook in getattr(run.options, option) if hook.transaction == self.in_transaction):
            rendered = run.model.render_option(option, hook.sql, incremental=self.incremental)
            printed = hook_item(rendered.sql)
            rendered = replace(rendered, sql=printed["sql"])
            if lexer.statements(rendered.sql):
                run.log.sql(option, rendered.sql)
            if self.in_transaction:
                self._has_committed |= not printed.get("transaction", True)
                rendered = self._without_commits(rendered)
            if lexer.statements(rendered.sql):
                yield hook, rendered

    def execute(self, hook: Rendered) -> None:
        if not self._has_committed:
            execute(self.run, hook)
            return
        for sql in scripts.one_by_one(hook.sql):
            statement = replace(hook, sql=sql)
            # Nothing depends on when a VACUUM runs.
            is_vacuum = next(lexer.tokens(sql)).text.lower() == "vacuum"
            if is_vacuum or self._is_rest_postponed or not self._try(statement):
                self.run.postponed[self.option].append(statement)
                self._is_rest_postponed |= not is_vacuum

    def _try(self, statement: Rendered) -> bool:
        can_wait = self.option == "post_hook"
        with self.run.session.attempt(lambda error: can_wait and error.code in _NEEDS_NO_TRANSACTION):
            execute(self.run, statement)
            return True
        return False

    def _without_commits(self, hook: Rendered) -> Rendered:
        sql = transactions.without_brackets(hook.sql)
        if word := transactions.first_control(sql):
            raise IncrementalError(
                f"a hook would end the run's transaction at {hook.excerpt(word.start)}",
                "Remove that statement, or write the hook as {'sql': ..., 'transaction': False}.",
            )
        self._has_committed |= sql != hook.sql
        return replace(hook, sql=sql)


def execute(run: Run, hook: Rendered) -> None:
    """Run a hook, whose ADD COLUMN passes over a column that is there."""
    sql, starts = hook.sql, [each.start for each in added_columns.find(hook.sql, run.target) if not each.is_guarded]
    for start in reversed(starts):
        sql = sql[:start] + _GUARD + sql[start:]
    try:
        run.session.execute(sql)
    except DatabaseError as error:
        for start in starts:
            if error.position is not None and error.position > start:
                error.position -= len(_GUARD)
        if error.code in _NEEDS_NO_TRANSACTION:
            error.remedy = "Write the hook as {'sql': ..., 'transaction': False}."
        elif error.code in ALREADY_THERE:
            error.remedy = "An earlier run created it. Drop it, or make the hook safe to run twice."
        user_sql.point_at(error, hook, 0, len(hook.sql))
        raise
