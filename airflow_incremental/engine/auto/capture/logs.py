"""Counting and selecting the rows of a log that a model has yet to consume."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from airflow_incremental.engine.auto.capture.registry import Capture
from airflow_incremental.engine.auto.capture.trees import Attribute
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name, Relation, commas


class Instant(NamedTuple):
    """
    The moment at which a run read the logs.

    :param snapshot: as ``pg_current_snapshot`` prints it.
    :param own: the run's transaction, if it had written by then. It saw those of its rows that are marked early.
    """

    snapshot: str
    own: int | None

    @property
    def xmin(self) -> int:
        return int(self.snapshot.split(":")[0])

    @property
    def xmax(self) -> int:
        return int(self.snapshot.split(":")[1])

    def since(self, earlier: Instant) -> str:
        """
        SQL for the log rows that an earlier run did not see.

        It is ``not pg_visible_in_snapshot`` spelled out, so that the index skips what is kept for slower models.
        """
        condition = f"xid >= '{earlier.xmax}' and xid <= '{max(self.xmax, self.own or 0)}'"
        if running := commas(filter(None, [earlier.snapshot.split(":")[2], earlier.own])):
            condition = f"({condition} or xid = any('{{{running}}}'))"
        return f"{condition} and (xid <> '{earlier.own}' or is_early is null)" if earlier.own else condition


class Tally(NamedTuple):
    """
    What a log holds for a model.

    :param size: the number of rows that it would select.
    :param note: the kind of a write that logged no rows, if there was one.
    :param last_command: the last command by which this transaction wrote to the log.
    """

    size: int
    changes: int
    note: str | None
    last_command: int | None


def tally_sql(log: Relation, unseen: str, own: int | None) -> str:
    last = f"(select max(cmin::text::int8) from {log} where xid = '{own}')" if own else "null"
    return f"""(select json_build_array(coalesce(sum(size), 0), coalesce(sum(size) filter (where kind <> 'o'), 0),
        max(kind::text) filter (where size = 0), {last}) from {log} where {unseen})"""


def written_before(own: int | None, tally: Tally) -> str:
    """SQL for the rows that this transaction had logged when the tally was taken."""
    if tally.last_command is None:
        return "false"
    return f"xid = '{own}' and (is_early or cmin::text::int8 <= {tally.last_command})"


@dataclass(frozen=True)
class Pending:
    """The rows of a log that meet a condition, and how many rows of the source they hold."""

    capture: Capture
    log: Relation
    columns: dict[Name, Attribute]
    condition: str
    size: int


@dataclass(frozen=True)
class SourceLog:
    """
    One source since the model's last run.

    :param rows: the planner's estimate, children included.
    :param changes: rows inserted, deleted or updated. None if there is a gap or no earlier run.
    :param gap: why the changes are not all known, as a clause that follows "because".
    """

    relation: Relation
    rows: float
    changes: int | None = None
    gap: str | None = None
    pending: Pending | None = field(default=None, repr=False)

    def select(self, columns: Sequence[Name]) -> str:
        """A SELECT of the unconsumed rows: those columns, then a weight of 1 if added and -1 if removed."""
        pending = self.pending
        if pending is None:
            raise IncrementalError(f"the changes to {self.relation.label} are not known.")
        arrays, outputs = [], []
        for position, name in enumerate(columns):
            column = pending.columns.get(name)
            if not column or not (logged := pending.capture.logged(column.number)):
                raise IncrementalError(f"the column {name.label} of {self.relation.label} was not asked for.")
            arrays.append(f"unnest(c{logged.number}) as v{position}")
            collation = f" collate {column.collation}" if column.collation else ""
            outputs.append(f"v{position}::{column.declared}{collation} as v{position}")
        weight = "case when kind in ('i', 'n') then 1 else -1 end as weight"
        # The limit removes no row. It tells the planner how many there are, which it cannot see in the arrays.
        return f"""select {commas([*outputs, weight])} from (
            select {commas(["kind", "generate_series(1, size)", *arrays])}
            from {pending.log} where {pending.condition}) unpacked limit {pending.size}"""
