"""
Refusing a backfill that would empty its window, or a rebuild its table, unless the run has ``allow_empty``.

An incremental table often outlives its source's rows, and then nothing could bring them back.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.filters import DEST, ColumnRange, RowFilter, is_set
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres.session import Session

_REMEDY = (
    "Check the source. If it is right, set allow_empty for this run: as a DAG param, as an argument of the hook or the "
    "operator, or as --allow-empty."
)


def check(
    run: Run, decision: Decision, query: Query, window: ColumnRange | None, gives_rows: Callable[[], bool]
) -> None:
    """Raise if the table has rows that are to be replaced, all or those of a backfill's ``window``, by none."""
    options, table = run.options, decision.existing
    is_guarded = options.materialized == "incremental" and options.strategy != "auto" and not options.allow_empty
    if not (is_guarded and table and table.is_table and decision.mode in ("backfill", "full_refresh")):
        return
    window = window if decision.mode == "backfill" else None
    stored = f"{query.is_live(DEST, table)} and {window.condition()}" if window else "true"
    if not run.session.value(f"select exists (select from {table.relation} {DEST} where {stored})") or gives_rows():
        return
    if window is None:
        raise IncrementalError("the query gives no rows, so the rebuild would empty the table.", _REMEDY)
    raise IncrementalError(
        f"the query gives no rows with {window.column.name.label} from {window.lowest} up to {window.before}, so the "
        "backfill would empty a window that has rows.",
        _REMEDY,
    )


def check_staged(stage: Stage, decision: Decision, window: ColumnRange | None = None) -> None:
    """``check`` the rows that were just read."""
    run, query = stage.run, stage.query
    check(run, decision, query, window, lambda: _has_rows(run.session, stage.rows, query, window))


def source_has_rows(run: Run, query: Query, rendered: Rendered, window: ColumnRange | None, zone: str | None) -> bool:
    """For a dry run, which stages nothing. Postgres is asked for no more than one row."""
    with closing(run.source.open_another(rendered, zone)) as reader:
        row_filter = RowFilter(window)
        if answer := reader.examine(row_filter, lambda session, rows: [str(_has_rows(session, rows, query))]):
            return answer == [str(True)]
        return _has_rows(run.session, reader.peek(row_filter), query)


def _has_rows(session: Session, rows: object, query: Query, window: ColumnRange | None = None) -> bool:
    conditions = [window.condition() if window else "true", f"not {is_set(query.flag)}" if query.flag else "true"]
    return bool(session.value(f"select exists (select from {rows} model where {' and '.join(conditions)})"))
