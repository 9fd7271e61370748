"""
Columns that a ``post_hook`` adds, which the query is not expected to return.

Unlike a hook's indexes, they are never dropped to be made again: views may read them, and Postgres counts dropped
columns towards a table's limit of 1,600. Where dbt would start from a bare table, they are emptied.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.table import hook_objects, hooks
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name
from airflow_incremental.sql import added_columns, created_objects, lexer


def find(run: Run, table: Table, returned: Collection[Name]) -> list[Column]:
    """List those of the table's columns that hooks have added, and that are not among the ``returned`` ones."""
    extra = [column for name, column in table.columns.items() if name not in returned]
    if not (extra and run.options.post_hook):
        return []
    # The history knows what a function or a DO block added. Only the text tells of a hook that has been edited, or
    # that runs after the commit.
    made = {name for names in hooks.made_earlier(run).values() for name in names}
    written = {column.name for sql in _texts(run) for column in added_columns.find(sql, run.target)}
    return [column for column in extra if column.name in written or f"column {column.name.text}" in made]


def others(run: Run, table: Table, returned: Collection[Name]) -> dict[Name, Column]:
    """The table's columns but for those that ``find`` lists."""
    added = find(run, table, returned)
    return {name: column for name, column in table.columns.items() if column not in added}


def are_filled(run: Run) -> bool:
    """Whether a hook may do more than to add them."""
    return not all(map(hooks.only_defines, _texts(run)))


def constraints_after_cleaning(run: Run, table: Table) -> tuple[list[Name], list[Name]]:
    """The constraints and the NOT NULL columns of hooks that also edit rows, and so may first make the rows fit."""
    texts = _texts(run)
    if not any(each[0].text.lower() in ("update", "delete", "with") for sql in texts for each in lexer.statements(sql)):
        return [], []
    if run.session.rows(f"select 1 from pg_constraint where confrelid = {table.oid}"):
        return [], []
    found = hook_objects.present(run, [column for sql in texts for column in added_columns.find(sql, run.target)])
    own = {name for names in hooks.made_earlier(run).values() for name in names if name in found}
    own |= {name for sql in texts for name in hook_objects.in_the_way(run, sql, found)}
    names = [
        name for name in sorted(own) if name.startswith("constraint ") or "CREATE UNIQUE" in found[name].definition
    ]
    required = {name for sql in texts for name in created_objects.required_columns(sql, run.target)}
    primary = [index for index in table.indexes if index.primary and f"constraint {index.name.text}" not in names]
    required -= {name for index in primary for name in index.columns}
    nullable = [
        name for name, each in table.columns.items() if name in required and each.not_null and not each.identity
    ]
    return [Name(name.partition(" ")[2]) for name in names], nullable


def _texts(run: Run) -> list[str]:
    found = []
    for hook in run.options.post_hook:
        for incremental in (False, True):
            # Without the database, a template may not render.
            with suppress(IncrementalError):
                found.append(run.model.preview_option("post_hook", hook.sql, incremental=incremental).sql)
    return found
