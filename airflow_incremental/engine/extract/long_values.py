"""
Values that are too long for a btree, which takes no entry of over some 2,700 bytes.

Measuring them would slow every run, so a unit does it only after an index has refused one, and then plans again.
"""

from __future__ import annotations

from collections.abc import Iterable

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import ValueStats
from airflow_incremental.engine.table import checks
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Name, Relation, commas


def measure(run: Run, changes: ChangeSet, kept: Table | None) -> dict[Name, ValueStats]:
    """Measure the columns that are indexed or about to be, in the staged rows and in the table that stays."""
    query = changes.query
    checked = checks.unique_columns(run, [*query.columns, *(kept.columns if kept else ())])
    stored = [index.columns for index in kept.indexes] if kept else []
    names = [name for name in query.columns if any(name in each for each in (query.indexed, *checked, *stored))]
    found = _measure(run, changes.rows, names)
    if kept:
        for name, stats in _measure(run, kept.relation, (name for name in names if name in kept.columns)).items():
            found[name] = ValueStats(*map(max, found[name], stats))
    return found


def _measure(run: Run, table: Relation, names: Iterable[Name]) -> dict[Name, ValueStats]:
    # As stored, since an index compresses values too. By way of text, since not every type sorts.
    figures = {
        name: f"array[coalesce(max(pg_column_size({name})), 0), count(distinct md5({name}::text))]" for name in names
    }
    row = run.session.row(f"select {commas(figures.values())} from {table}") if figures else ()
    return {name: ValueStats(*values) for name, values in zip(figures, row, strict=True)}
