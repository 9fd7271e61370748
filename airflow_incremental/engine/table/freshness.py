"""``freshness``: finding the time of a table's newest row, and warning or failing if that is too long ago."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.query import Query, find_column
from airflow_incremental.engine.result import DryRun, FreshnessError
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.freshness import Freshness, in_words
from airflow_incremental.model.options import Options
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, literal
from airflow_incremental.postgres.session import Session

# A row that is this far ahead was stamped by a clock that runs fast. One that is further ahead says nothing of today.
_CLOCK_SKEW = timedelta(minutes=15)


def column_of(options: Options, columns: Mapping[Name, Column], lack: str = "the query does not return") -> Name:
    """The column that dates the rows: the checkpoint if it is a time, and otherwise ``event_time``."""
    for option in ("checkpoint_column", "event_time"):
        if written := getattr(options, option):
            column = columns[find_column(option, written, columns, lack)]
            if column.type.is_time:
                return column.name
    raise IncrementalError(
        f"freshness needs a date or a timestamp, and {column.name.label} is {column.type}.",
        "Set event_time to a column that is one, or cast it in the query.",
    )


def newest(session: Session, rows: object, column: object, zone: str, now: datetime) -> datetime | None:
    """
    The latest time in a column, passing over those in the future. A date lasts until the end of its day.

    :param zone: that of dates, and of timestamps that have none.
    """
    local = ZoneInfo(zone)
    # The literal takes the column's type, so a column without a zone reads it as a local time.
    limit = literal((now + _CLOCK_SKEW).astimezone(local).isoformat())
    found: date | None = session.value(f"""
        select max({column}) from {rows} as r where {column} between '0003-01-01' and {limit}""")
    if found is None:
        return None
    moment = found if isinstance(found, datetime) else datetime.combine(found + timedelta(days=1), time())
    return moment.replace(tzinfo=moment.tzinfo or local).astimezone(timezone.utc)


def measure(run: Run, decision: Decision) -> None:
    """Note in the result how fresh the table is, and warn if it is not. The rows must be in place."""
    options, limits = run.options, run.options.freshness
    if limits is None or decision.mode == "backfill":
        return
    with run.log.step("freshness"):
        table, now = catalog.existing(run.session, run.target), datetime.now(timezone.utc)
        name = column_of(options, table.columns, "the table does not have")
        top = newest(run.session, run.target, name, options.batch_timezone, now)
    run.log.result.freshness = found = Freshness(name.label, top, now, limits.warn_after, limits.error_after)
    (run.log.warn if found.status != "pass" and _is_due(run) else run.log.say)(f"Freshness: {found}")


def enforce(run: Run) -> None:
    """Fail a run that has committed, if its table is past ``error_after``."""
    result = run.log.result
    if result.freshness and result.freshness.status == "error" and _is_due(run):
        remedy = "Find out why no newer rows come, or raise error_after."
        error = FreshnessError(f"the rows are committed, but {result.freshness}.", remedy, retryable=True)
        error.result = result
        raise error


def describe(run: Run, query: Query, found: DryRun) -> None:
    if (limits := run.options.freshness) and query.dated_by and found.mode != "backfill":
        given = {"warns": limits.warn_after, "fails": limits.error_after}
        rules = " and ".join(f"{verb} at {in_words(limit)}" for verb, limit in given.items() if limit)
        found.also.append(f"the rows commit, and then the age of the newest {query.dated_by.label} {rules}")


def _is_due(run: Run) -> bool:
    """A repair and the runs of an Airflow backfill are about the past, so the table is not theirs to keep fresh."""
    return run.log.result.mode != "repair" and not (run.task and run.task.is_backfill)
