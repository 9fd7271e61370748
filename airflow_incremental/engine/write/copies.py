"""Keys that a table holds twice although it is merged into, from earlier appends or by its predicates."""

from __future__ import annotations

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.strategies import joins
from airflow_incremental.engine.strategies.rows import row_hash
from airflow_incremental.engine.table import indexes, keys
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.engine.write.operations import Operation
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import commas, temporary
from airflow_incremental.postgres.tables import deletes

_COPIES = temporary("copies")


def may_exist(scope: Scope, table: Table) -> bool:
    """Whether to look for them. A model with a checkpoint reads everything when it gains its key, so once will do."""
    options = scope.run.options
    if options.strategy != "merge" or indexes.keep_unique(table.indexes, scope.query.key):
        return False
    return scope.span is None or bool(options.incremental_predicates)


class RemoveCopies(Operation):
    """Leave one row for each key that was read. It follows the merge, which has made a key's copies alike."""

    def apply(self, run: Run, changes: ChangeSet) -> Counts | None:
        session, table, key = run.session, changes.table, commas(changes.query.key)
        read = KeyList(changes.rows, changes.null_patterns)
        # Columns that the query does not fill count too, unless the table fills them itself.
        assert changes.alteration
        compared = [
            column
            for name, column in changes.alteration.columns.items()
            if name != changes.query.stamp and (name in changes.query.columns or not column.self_filling)
        ]
        copies = f"""
            select {key}, tableoid as _incremental_table, ctid as _incremental_row,
                row_number() over (partition by {key}, {row_hash(compared)} order by ctid) > 1 as _incremental_spare
            from {table.relation} where (tableoid, ctid) in (
                select tableoid, ctid from (
                    select tableoid, ctid, count(*) over (partition by {key}) as _incremental_copies
                    from ({read.rows_in(table.relation, f"tableoid, ctid, {key}")}) stored) counted
                where _incremental_copies > 1)"""
        with run.log.step("check rows"), joins.steered(run, changes, changes.null_patterns):
            if not session.execute(Into.temporary(_COPIES).filled_by(copies)):
                return None
        spare = f"select _incremental_table, _incremental_row from {_COPIES} where _incremental_spare"
        deleted = deletes.delete_rows(session, table, spare)
        session.execute(f"delete from {_COPIES} where _incremental_spare")
        if conflicts := keys.repeated(session, _COPIES, changes.query.key):
            raise _conflict(run, *conflicts)
        return Counts(deleted=deleted)


def _conflict(run: Run, occur: str, sample: str) -> IncrementalError:
    if run.options.incremental_predicates:
        return IncrementalError(
            f"{occur} more than once after the merge, since incremental_predicates hide a stored row from it.",
            "Widen or remove the predicates. If rows may share a key, use incremental_strategy='delete+insert'.",
            sample=sample,
        )
    return IncrementalError(
        f"{occur} more than once in the table, with different values that the merge does not update.",
        "Delete the rows that are outdated, or rebuild the table with full_refresh.",
        sample=sample,
    )
