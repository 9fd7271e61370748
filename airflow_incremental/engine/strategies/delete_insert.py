"""Each staged key has all its rows replaced, so a key may be shared by many rows."""

from __future__ import annotations

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.sources.filters import DEST, SOURCE, WholeKeys
from airflow_incremental.engine.strategies import by_value, joins
from airflow_incremental.engine.strategies.base import Strategy, delete_namesakes, predicates
from airflow_incremental.postgres.tables import deletes


class DeleteInsert(Strategy):
    def whole_keys(self, query: Query) -> WholeKeys:
        # Replacing a key with only its recent rows would lose its older ones.
        return "any"

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        namesakes = delete_namesakes(run, changes)
        session, maybe_stored = run.session, by_value.maybe_stored(run, changes)
        # Rows beyond the predicates are not deleted but still take part in the matching, so none is added twice.
        rivals = _ctids(changes, maybe_stored, [])
        with joins.steered(run, changes, changes.null_patterns):
            by_value.find_unmatched(run, changes, f"(tableoid, ctid) in ({rivals})", maybe_stored, changes.compared)
            replaced = _ctids(changes, "true", predicates(run, changes))
            deleting = f"({replaced}) except ({rivals} except {by_value.UNMATCHED_STORED})"
            deleted = deletes.delete_rows(session, changes.table, deleting)
            inserted = session.execute(by_value.insert_new(changes, maybe_stored))
        return namesakes + Counts(inserted=inserted, deleted=deleted)


def _ctids(changes: ChangeSet, picked: str, limits: list[str]) -> str:
    """A query for where the stored rows lie that share a key with the picked ones of the stage."""
    # As in dbt, a column with no alias is the table's, so a predicate stays outside the subquery if it can.
    inner = "".join(f" and {limit}" for limit in limits if SOURCE in limit.lower())
    outer = "".join(f" and {limit}" for limit in limits if SOURCE not in limit.lower())
    return " union all ".join(
        f"""select tableoid, ctid from {changes.table.relation} {DEST}
            where {pattern.found_in(changes.rows, picked + inner)} and {changes.replaceable} {outer}"""
        for pattern in changes.null_patterns
    )
