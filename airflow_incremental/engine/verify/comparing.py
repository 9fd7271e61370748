"""One comparison of a table with its query: narrow, judge, count."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.extract import deletes
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS, is_set
from airflow_incremental.engine.table import keys
from airflow_incremental.engine.verification import Verification
from airflow_incremental.engine.verify import columns, edits, judging, pending, report, rules
from airflow_incremental.engine.verify.edits import Edits
from airflow_incremental.engine.verify.judging import Sides, Verdicts
from airflow_incremental.engine.verify.rules import Rules
from airflow_incremental.engine.verify.whole_query import SOURCE_ROWS, WholeQuery
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Relation, commas, temporary

_VIEW_ROWS = temporary("view_rows")


@dataclass(frozen=True)
class Findings:
    """
    :param verdicts: None if the hashes agree.
    :param is_filtered: a filter in the query picks the next run's rows.
    """

    found: Verification
    rules: Rules
    verdicts: Verdicts | None = None
    is_filtered: bool = False


def compare(scope: WholeQuery) -> Findings:
    """Judge the table within the transaction that is open. Closes the scope's reader."""
    run, query, session = scope.run, scope.query, scope.run.session
    table, judged_by = _readable(run, scope.table), rules.of(scope)
    left_out = columns.left_out(run, query, table)
    names = [name for name in query.reader.columns if name not in left_out]
    notes = [f"Not compared: {commas(f'{name.label} ({why})' for name, why in left_out.items())}."] if left_out else []
    with run.log.step("compare"):
        parts, is_old = scope.read_differing(table, names, judged_by.peers)
        found = Verification(run.target.label, rows=parts.matched, notes=notes)
        if not (parts.size or session.rows(f"select 1 from ({parts.stored}) stored limit 1")):
            return Findings(found, judged_by)
    with run.log.step("judge"):
        signs = Edits() if scope.table.is_view else edits.read(session, table)
        next_run = pending.next_run(scope, table, signs)
        sides = Sides(
            SOURCE_ROWS,
            parts.matched + parts.size - _set_aside(scope, table),
            parts.stored,
            table.relation,
            {name: columns.compared(session, query.reader.columns[name], table, SOURCE_ROWS) for name in names},
            is_set(query.flag) if query.flag else "false",
            _listed_keys(scope, table),
            is_old,
        )
        verdicts = judging.judge(session, sides, judged_by, next_run, signs)
        found = report.summed_up(run, found, verdicts, judged_by, names, next_run)
    return Findings(found, judged_by, verdicts, next_run.rows is not None)


def _readable(run: Run, table: Table) -> Table:
    """The table, or a copy of a view's rows, which have no place by which to find them again."""
    if not table.is_view:
        return table
    run.session.execute(Into.temporary(_VIEW_ROWS).filled_by(f"table {table.relation}"))
    return catalog.existing(run.session, _VIEW_ROWS)


def _set_aside(scope: WholeQuery, table: Table) -> int:
    """Remove the query's rows that no run would load. Returns how many they are, with the flagged ones, which stay."""
    run, query, session, count = scope.run, scope.query, scope.run.session, 0
    if (span := scope.batched) and not scope.has_strays:
        count += session.execute(f"delete from {SOURCE_ROWS} where {span.condition()} is not true")
    if scope.strategy.one_row_per_key and query.key:
        loaded = [column for name, column in query.columns.items() if name in table.columns]
        if keys.stats(session, SOURCE_ROWS, query.named(query.key)).has_duplicates:
            count += scope.strategy.deduplicate(run, SOURCE_ROWS, query, loaded)
    if query.flag:
        count += session.value(f"select count(*) from {SOURCE_ROWS} where {is_set(query.flag)}")
    return count


def _listed_keys(scope: WholeQuery, table: Table) -> Relation | None:
    option = scope.run.options.hard_deletes
    if not (option and option.keys_sql):
        return None
    stage = Stage(scope.run, scope.query, Into(SOURCE_ROWS), scope.lock.clock, None)
    listed = deletes.list_source_keys(stage, table, ALL_ROWS)
    return listed.relation if listed else None
