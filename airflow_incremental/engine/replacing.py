"""Before a window is replaced: rows that have crossed its bounds, and filters that would clash with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from airflow_incremental.engine import batches, spans
from airflow_incremental.engine.refetch import FETCHED, GONE, Refetcher
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.selection import EVERYTHING, Span, typed
from airflow_incremental.engine.strategies import keys
from airflow_incremental.engine.strategies.batch import STAGE
from airflow_incremental.engine.strategies.keys import DEST, KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.model import Rendered
from airflow_incremental.model.windows import MAX_WINDOWS, Window
from airflow_incremental.postgres.names import temporary

_LATER, _UNFILTERED = temporary("later"), temporary("unfiltered")


def find(sides: Refetcher, window: Span, read: Callable[[], int]) -> KeyList | None:
    """Fill the stage, and return the keys stored in the window that are gone."""
    run, query = sides.run, sides.prepared.query
    spans.check_stored(window, sides.table)
    sides.check_key(query.columns)
    unfiltered = _count_unfiltered(sides, window) if query.batched_by else 0
    if read() < unfiltered:
        raise IncrementalError(
            "the query's is_incremental() branch leaves out rows of this window, which a batch would then delete.",
            "Remove that filter: microbatch reads only the windows that are due.",
        )
    unread = f"{sides.stored} and {window.condition()} except select {sides.key} from {STAGE}"
    with run.report.step("compare keys"):
        if query.key and query.batched_by:
            _fetch_later_versions(sides, window)
            if upcoming := sides.prepared.upcoming:
                sides.fetch(unread, _origins(sides, window, upcoming))
        elif query.key:
            sides.fetch(unread)
        if not (query.batched_by or query.checkpoint) and run.model.reads_this:
            _keep_up_with_filter(sides, window)
        return sides.list_keys(GONE, unread) if query.key else None


def _count_unfiltered(sides: Refetcher, window: Span) -> int:
    """How many rows a first load would put in the batch's window, if its query is another."""
    prepared = sides.prepared
    rendered = sides.run.model.render(incremental=False, window=prepared.batch)
    if rendered.sql == prepared.rendered.sql:
        return 0
    with sides.reader(rendered) as reader:
        return reader.copy(prepared.selection, [window.column], {}, Into.temporary(_UNFILTERED))


def _fetch_later_versions(sides: Refetcher, window: Span) -> None:
    """A key that is stored in a later window has either moved, or has a row in both, of which the later one wins."""
    session, query, table, name = sides.run.session, sides.prepared.query, sides.table.relation, window.column.name
    end = typed(window.before or "", window.column)
    if not session.value(f"select max({name}) >= {end} from {table}"):
        return
    staged = keys.listed(session, STAGE, query.named(query.key))
    outputs = sides.key if name in query.key else f"{sides.key}, {name}"
    if session.execute(Into.temporary(_LATER).filled_by(staged.rows_in(table, outputs, f"{DEST}.{name} >= {end}"))):
        homes, _ = spans.occupied(session, _LATER, window.column, batches.grid_of(sides.run.options), MAX_WINDOWS)
        sides.fetch(f"select {sides.key} from {_LATER}", _origins(sides, window, homes))


def _origins(sides: Refetcher, own: Span, windows: Sequence[Window]) -> list[tuple[Rendered, str]]:
    """Where to find the rows of other batches. Those that render alike are read together."""
    alike: dict[str, tuple[Rendered, list[str]]] = {}
    for window in windows:
        rendered = sides.run.model.render(incremental=sides.prepared.plan.is_incremental, window=window)
        condition = spans.between(own.column, window.start, window.end).condition()
        alike.setdefault(rendered.sql, (rendered, []))[1].append(condition)
    return [(rendered, f"({' or '.join(conditions)})") for rendered, conditions in alike.values()]


def _keep_up_with_filter(sides: Refetcher, window: Span) -> None:
    """
    A filter such as ``> max(updated_at)`` takes the table's rows for its checkpoint. If a backfill brings a row that
    the filter has yet to let in, that checkpoint jumps, so all the others must come too.
    """
    session, query = sides.run.session, sides.prepared.query
    sides.read_aside(sides.run.model.render(incremental=True), EVERYTHING)
    if query.key:
        is_staged = f"ctid in ({keys.listed(session, STAGE, query.named(query.key)).rows_in(FETCHED, 'ctid')})"
    else:
        is_staged = f"({window.condition()} is true)"
    jumps = f"exists (select from {FETCHED} where {is_staged})"
    others = f"select ctid from {FETCHED} except select ctid from {FETCHED} where {is_staged}"
    if added := sides.add_to_stage(f"select * from {FETCHED} where {jumps} and ctid in ({others})"):
        sides.run.report.say(f"Also loading {added:,} new rows outside the window, which the query's filter would skip")
