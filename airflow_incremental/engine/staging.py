"""Reading a run's rows from its source."""

from __future__ import annotations

from functools import partial

from airflow_incremental.engine import absences, query, replacing, spans, unchanged
from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.refetch import Refetcher
from airflow_incremental.engine.sources import selecting
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.selection import Selection
from airflow_incremental.engine.strategies.batch import STAGE
from airflow_incremental.engine.strategies.keys import KeyList
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.catalog import Table


def stage_and_compare(run: Run, prepared: Prepared, table: Table, turn: Turn) -> tuple[int, KeyList | None]:
    """Returns how many rows are staged, and the stored keys that the source no longer has, where the model cares."""
    sides, result = Refetcher(run, prepared, table, turn), run.report.result
    sifted = unchanged.sift(run, prepared.query, table) if prepared.query.versions else None
    read_own = partial(_stage_sifted, sides, sifted.rows) if sifted else partial(stage, run, prepared, turn)
    if prepared.window:
        gone = replacing.find(sides, prepared.window, read_own)
    else:
        gone = absences.find(sides, read_own, is_sifted=sifted is not None)
    size = result.rows_read
    result.rows_read = max(size, sifted.total if sifted else 0)
    return size, gone


def stage(run: Run, prepared: Prepared, turn: Turn) -> int:
    read(run, prepared, turn, Into.temporary(STAGE))
    return run.report.result.rows_read


def read(run: Run, prepared: Prepared, turn: Turn, into: Into) -> None:
    described, result = prepared.query, run.report.result
    with run.report.step("read"):
        result.rows_read = described.copy(prepared.selection, into, turn.clock)
        described.reader.close()
        for number, window in enumerate(prepared.further, start=2):
            assert prepared.window
            run.report.say(f"Reading batch {number:,} of {len(prepared.further) + 1:,} ({window})")
            rendered = run.model.render(incremental=False, window=window)
            reader = query.source_of(run).open(rendered, "query", zone=run.options.batch_timezone)
            selection = Selection(spans.between(prepared.window.column, window.start, window.end))
            result.rows_read += described.copy(selection, Into(into.relation), turn.clock, reader)
            reader.close()
    planner.prepare_for_bulk_work(run.session)


def _stage_sifted(sides: Refetcher, rows: str) -> int:
    run, described = sides.run, sides.prepared.query
    select = selecting.select(rows, list(described.columns.values()), described.constants(sides.turn.clock))
    with run.report.step("read"):
        run.report.result.rows_read = run.session.execute(Into.temporary(STAGE).filled_by(select))
    described.reader.close()
    return run.report.result.rows_read
