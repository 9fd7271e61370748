"""What the next ordinary run would bring, as far as that tells a write since the last run from a fault."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from airflow_incremental.engine import scopes
from airflow_incremental.engine.auto.method import Choice
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.history import reader, store
from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.planning import mode
from airflow_incremental.engine.scopes import read_range
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.scopes.margin import collated
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS
from airflow_incremental.engine.sources.watermarks import highest, ordering
from airflow_incremental.engine.strategies.snapshot_columns import Versions
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.engine.verify import last_run
from airflow_incremental.engine.verify.edits import Edits
from airflow_incremental.engine.verify.whole_query import WholeQuery
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas, temporary

_SILENT = logging.Logger(__name__, logging.CRITICAL)


@dataclass(frozen=True)
class NextRun:
    """
    Which rows the next run reads. The conditions are SQL on the columns of a row.

    :param is_new: no run has seen the row, so whatever differs for its key is pending.
    :param is_due: the run reads the row, which an earlier one may have done too.
    :param is_usual: it would do so even if the table lacked no row behind its checkpoint.
    :param is_replaced: the run replaces the window of this stored row.
    :param rows: holds the rows that it reads, if a filter in the query picks them.
    :param dated_by: the run takes up a row only if this column has changed.
    :param is_all_pending: the table is known to be as its last run left it, and its sources to have changed.
    :param reads_all: it reads the whole query, as the last one did.
    :param doubt: why a write since the last run cannot be told from a fault, if it cannot.
    """

    is_new: str = "false"
    is_due: str = "false"
    is_usual: str = "true"
    is_replaced: str = "false"
    rows: Relation | None = None
    dated_by: Name | None = None
    is_all_pending: bool = False
    reads_all: bool = False
    doubt: str | None = None


def next_run(scope: WholeQuery, table: Table, edits: Edits) -> NextRun:
    """:param scope: that of the whole query, whose reader is closed."""
    options, meta = scope.run.options, scope.query.meta
    if options.materialized == "view":
        return NextRun()
    if not options.keeps_rows or (options.strategy == "auto" and scope.run.model.source_conn_id):
        return _whole(scope, table, edits)
    if options.strategy == "auto":
        return _by_capture(scope, table, edits)
    if options.strategy == "microbatch":
        return _by_windows(scope, table, edits)
    if isinstance(meta, Versions):
        if meta.dated_by and meta.watched is None:
            return _by_dates(scope.run, meta.dated_by, table, edits)
        return _whole(scope, table, edits)
    if scope.query.checkpoint:
        return _by_checkpoint(scope, table, edits)
    return _by_filter(scope, table) if filters_by_hand(scope.run) else _whole(scope, table, edits)


def filters_by_hand(run: Run) -> bool:
    """Whether the query of a later run is another than that of the first, or looks at the table."""
    rendered = run.model.render(incremental=True)
    return rendered.sql != run.model.render(incremental=False).sql or run.is_read_by(rendered)


@contextmanager
def _ordinary(scope: Scope) -> Iterator[Scope]:
    """The scope that the next run would have. What it logs and notes is not this run's."""
    run = replace(scope.run, log=RunLog(scope.run.target.label, _SILENT, scope.run.log.redact))
    ordinary = scopes.choose(run, mode.decide(run), scope.lock)
    with closing(ordinary.query.reader):
        yield ordinary


def _whole(scope: Scope, table: Table, edits: Edits) -> NextRun:
    if doubt := last_run.why_in_doubt(scope, table, edits):
        return NextRun(doubt=doubt)
    return NextRun(is_due="true", is_replaced="true", reads_all=True)


def _by_checkpoint(scope: Scope, table: Table, edits: Edits) -> NextRun:
    run = scope.run
    found = read_range.find(run, table)
    stored, name = found.stored, scope.query.checkpoint
    if not (stored and name) or (stored.fingerprint, stored.storage) != (run.model.fingerprint, table.storage):
        return NextRun(doubt=found.why_all)
    if ordering(table.columns[name]) != ordering(scope.query.columns[name]):
        return NextRun(doubt="the checkpoint column sorts differently in the table and in the query")
    with _ordinary(scope) as ordinary:
        is_due, is_usual = (span.condition() if span else "true" for span in (ordinary.span, found.span))
    seen = [stored.point, *(value for value, _ in stored.pending)]
    return NextRun(_is_above(run, table, table.columns[name], edits, seen, is_due), is_due, is_usual)


def _by_windows(scope: WholeQuery, table: Table, edits: Edits) -> NextRun:
    run, name = scope.run, scope.query.ordered_by
    assert name
    last = (store.last_progress(run.session, run.target) or {}).get("batches")
    if last is None:
        return NextRun(doubt="no run has recorded which windows it loaded")
    with _ordinary(scope) as ordinary:
        windows = ordinary.later.windows if ordinary.later else None
    if windows is None:
        return NextRun(doubt="the next run rebuilds the table")
    if scope.has_strays:
        stage = Stage(run, scope.query, Into.temporary(temporary("next_rows")), scope.lock.clock, scope.zone)
        scope.read_batches(stage, windows)
        return NextRun(rows=stage.rows)
    spans: list[list[datetime]] = []
    for window in windows:
        if spans and spans[-1][1] == window.start:
            spans[-1][1] = window.end
        else:
            spans.append([window.start, window.end])
    column = table.columns[name]
    is_due = f"({' or '.join(time_ranges.between(column, *span).condition() for span in spans)})"
    return NextRun(_is_above(run, table, column, edits, [last["highest"]], is_due), is_due, is_replaced=is_due)


def _by_dates(run: Run, column: Column, table: Table, edits: Edits) -> NextRun:
    runs = reader.latest(run.session, [run.target], reader.Audience(), 1, statuses=["success"])[run.target]
    if column.name not in table.columns:
        return NextRun(doubt="updated_at is not a column of the table")
    if not (runs and table.columns[column.name].type.is_time):
        return NextRun(doubt="no run has recorded when it read the source")
    ended = runs[0].finished_at.astimezone(timezone.utc).isoformat()
    is_new = _is_above(run, table, table.columns[column.name], edits, [ended], "true")
    return NextRun(is_new, "true", dated_by=column.name)


def _is_above(run: Run, table: Table, column: Column, edits: Edits, seen: list[str | None], is_due: str) -> str:
    """SQL for whether a row that is due lies above all that runs have loaded."""
    top = highest(run.session, table.relation, column, f"{column.name} is not null and not {edits.is_edited}")
    values = [collated(value, column) for value in (*seen, top and top.text) if value is not None]
    return f"({is_due} and {column.name} > greatest({commas(values)}))" if values else "false"


def _by_filter(scope: Scope, table: Table) -> NextRun:
    run, query = scope.run, scope.query
    rendered = run.model.render(incremental=mode.decide(run).is_incremental)
    into = Into.temporary(temporary("next_rows"))
    with closing(run.source.open(rendered, "other", table)) as later:
        if later.columns.keys() != query.reader.columns.keys():
            return NextRun(doubt="the query's columns depend on is_incremental()")
        later.copy(ALL_ROWS, list(later.columns.values()), {}, into)
    return NextRun(rows=into.relation)


def _by_capture(scope: Scope, table: Table, edits: Edits) -> NextRun:
    run, decision = scope.run, mode.decide(scope.run)
    query = Scope(run, decision, scope.lock).query
    with closing(query.reader):
        choice = Choice(run, decision, query, temporary("query"), scope.lock.write_counts)
        if choice.needs and not choice.why_unknown():
            return NextRun(is_all_pending=not choice.is_idle)
        if choice.needs and choice.why_unknown() == choice.reading.edited:
            return NextRun(doubt=choice.reading.edited)
    return _whole(scope, table, edits)
