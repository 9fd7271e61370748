"""
A ``post_hook`` whose ADD COLUMN has changed.

The statement passes over a column that is there, which would keep its old type, default or expression for good. So the
run notes a hash of each definition, and where dbt would start from a bare table, the column follows the new one.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from airflow_incremental.engine.context import Run
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.names import Name
from airflow_incremental.sql.added_columns import AddedColumn

# What the keys of those notes start with, among the hooks' own in the history.
PREFIX = "column v1 "


def follow(
    run: Run, added: Sequence[AddedColumn], made: dict[str, list[str]], returned: Collection[Name] | None
) -> None:
    """
    Prepare the table for the hook that has these ADD COLUMNs, and note their definitions in ``made``.

    :param returned: the query's columns, which are not the hook's to change. None if the run keeps all as they are.
    """
    for column in added:
        key, hashes = PREFIX + column.name.text, column.hashes
        if (earlier := made.setdefault(key, hashes)) == hashes:
            continue
        if column.name in catalog.columns_of(run.session, run.target):
            if returned is None or column.name in returned:
                continue
            _change(run, column, only_default=earlier[0] == hashes[0])
        made[key] = hashes


def _change(run: Run, column: AddedColumn, *, only_default: bool) -> None:
    # A default may hold the run's date, and then changes too often to drop the column each time.
    action = f"alter {column.name} set default ({column.default_sql})" if only_default else f"drop {column.name}"
    table = catalog.existing(run.session, run.target)
    locks.run_exclusively(run.session, f"alter table {run.target} {action}", table, run.options.lock_wait)
    if only_default:
        run.session.execute(f"update {run.target} set {column.name} = default")
