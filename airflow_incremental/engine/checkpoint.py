"""
Where a run starts reading, and where the next one may.

A transaction can stamp a row and commit it long after rows with later stamps were loaded. So before reading, a run
fixes a *mark* and lists the open transactions: any row below the mark that is not yet visible is theirs. The mark
becomes a resume point only with a read that began after they had all ended. Until then it is kept as *pending*.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.sources.selection import Span, typed
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import activity
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, commas, match
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TEXT, TIMESTAMP, ColumnType


class Point(NamedTuple):
    """A checkpoint value for Python, and as Postgres prints it, which loses nothing."""

    value: Any
    text: str


@dataclass(frozen=True)
class Stored:
    """
    The ``resume`` value of a history row.

    :param storage: that of the table, to notice when something else has filled it anew.
    :param always_loaded: the columns that every run since the first has loaded.
    :param pending: marks that wait for transactions to end, each as [value, transaction ids], oldest first.
    """

    column: str
    ordering: str
    fingerprint: str
    storage: int
    always_loaded: list[str]
    point: str | None
    pending: list[tuple[str, list[str]]]


@dataclass(frozen=True)
class Start:
    """
    :param note: for the log: why everything is read, if it is.
    :param span: what to read: all from the point less the lookback.
    :param always_loaded: None if the table's past is unknown.
    """

    note: str
    point: Point | None = None
    span: Span | None = None
    pending: list[tuple[str, list[str]]] = field(default_factory=list)
    always_loaded: list[Name] | None = None

    def from_scratch(self, note: str) -> Start:
        return Start(note, always_loaded=self.always_loaded)


@dataclass(frozen=True)
class Mark:
    """
    :param limit: SQL for the mark, None if the query has nothing to mark.
    :param awaited: the transactions that may still commit a row below it.
    """

    limit: str | None
    awaited: frozenset[str]
    open_now: list[activity.Transaction]


def ordering(column: Column) -> str:
    """Equal for two columns whose values sort alike."""
    for wide in (ColumnType.of("numeric"), TEXT, TIMESTAMP):
        if wide.holds(column.type):
            return f"{wide} {column.collation}".strip()
    return str(column.type.unconstrained)


def current(session: Session, table: Table, written: str) -> Point | None:
    """The resume point, for a model that has not changed since its last run."""
    found = _stored_for(session, table, written)
    if found is None or found[0].storage != table.storage:
        return None
    return _highest(session, table.relation, found[1], [found[0].point])


def find_start(run: Run, table: Table, written: str) -> Start:
    found = _stored_for(run.session, table, written)
    if found is None:
        return Start("no resume point is stored for this column")
    stored, column = found
    start = Start("", pending=stored.pending, always_loaded=[Name(name) for name in stored.always_loaded])
    if stored.fingerprint != run.model.fingerprint:
        return start.from_scratch("the query or its key changed since the last run")
    if stored.storage != table.storage:
        return start.from_scratch("something else has rebuilt, restored or rewritten the table")
    # The target is the truth: if its newest rows are gone, this is lower than the stored point.
    point = _highest(run.session, table.relation, column, [stored.point])
    if point is None:
        return replace(start, note="no row of the target is safe to resume from yet")
    return replace(start, point=point, span=Span(column, _lowest(run.session, point, column, run.options.lookback)))


def keep(run: Run, table: Table) -> dict[str, Any] | None:
    """
    The resume point as it stands, for a backfill to pass on.

    Call this before the rows change: they could hide that the target's newest rows are gone.
    """
    written = run.options.checkpoint_column or ""
    found, point = _stored_for(run.session, table, written), find_start(run, table, written).point
    if found is None or point is None:
        return None
    run.report.result.checkpoint_before = run.report.result.checkpoint_after = point.value
    return asdict(replace(found[0], point=point.text, pending=[]))


def check_lookback(column: Column, lookback: timedelta | Decimal | None) -> None:
    if lookback is None or (column.type.is_time if isinstance(lookback, timedelta) else column.type.is_number):
        return
    remedy = "Use a number." if column.type.is_number else "Remove lookback."
    raise IncrementalError(
        f"a lookback of {lookback} cannot be taken from {column.name.label}, which is {column.type}.",
        "Use a time span such as '3 days'." if column.type.is_time else remedy,
    )


def advance(
    run: Run, start: Start, mark: Mark, batch: object, table: Table, column: Column, loaded: list[Name]
) -> dict[str, Any]:
    """
    Work out the next resume point, once the rows are in the target.

    :param batch: the table that holds the rows that were read.
    :param table: the target as it now is; ``column`` is its checkpoint column.
    :param loaded: the columns that every run so far has loaded.
    """
    marks = [(value, activity.still_open(transactions, mark.open_now)) for value, transactions in start.pending]
    # For times the mark is the clock, so this passes over rows dated in the future.
    if mark.limit and (reached := top_of(run.session, batch, column, f"{column.name} <= {mark.limit}")):
        marks.append((reached.text, mark.awaited))
    safe = [start.point and start.point.text, *(value for value, awaited in marks if not awaited)]
    point = _highest(run.session, run.target, column, safe)
    latest_by_awaited = {awaited: value for value, awaited in marks if awaited}
    if latest_by_awaited:
        run.report.say("The checkpoint is held back by open transactions, so the next run reads some rows again")
    run.report.result.checkpoint_after = point and point.value
    pending = [(value, sorted(awaited)) for awaited, value in latest_by_awaited.items()]
    names, text = [name.text for name in loaded], point.text if point else None
    return asdict(
        Stored(column.name.text, ordering(column), run.model.fingerprint, table.storage, names, text, pending)
    )


def _stored_for(session: Session, table: Table, written: str) -> tuple[Stored, Column] | None:
    name, last = match(written, table.columns), store.last_success(session, table.relation)
    if name is None or last is None or last.resume is None or "point" not in last.resume:
        return None
    stored, column = Stored(**last.resume), table.columns[name]
    return (stored, column) if (stored.column, stored.ordering) == (name.text, ordering(column)) else None


def _lowest(session: Session, point: Point, column: Column, lookback: timedelta | Decimal | None) -> str:
    if not lookback:
        return point.text
    check_lookback(column, lookback)
    lowest = typed(point.text, column)
    if isinstance(lookback, timedelta):
        lowered = f"{lowest} - interval '{lookback.total_seconds():f} seconds'"
    else:
        lowered = f"{lowest} - {lookback:f}"
    return str(session.value(f"select ({lowered})::{column.type.unconstrained}::text"))


def _highest(session: Session, table: object, column: Column, limits: list[str | None]) -> Point | None:
    """The highest value in the table that is not above all of the limits."""
    values = [typed(limit, column) for limit in limits if limit is not None]
    return top_of(session, table, column, f"{column.name} <= greatest({commas(values)})") if values else None


def top_of(session: Session, rows: object, column: Column, condition: str) -> Point | None:
    native = "top" if column.type.is_number else "null"
    if column.type.is_time:
        native = "case when top between '0001-01-02' and '9999-12-30' then top end"  # what Python can hold
    # Not max(), which some types that sort (uuid) do not have.
    found = session.rows(f"""
        select {native}, top::text
        from (select {column.name} as top from {rows} as r where {condition} order by 1 desc limit 1) t""")
    if not found:
        return None
    value, text = found[0]
    return Point(text if value is None else value, text)
