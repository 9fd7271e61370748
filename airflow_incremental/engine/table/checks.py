"""The ``checks`` option: tests of the rows that a run brought, made before it commits."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query, find_column
from airflow_incremental.engine.result import CHECK_FAILED
from airflow_incremental.engine.sources import user_sql
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import CheckOption
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation, commas, has_null, null_test
from airflow_incremental.sql import lexer, tables

_SAMPLE_ROWS = 3
_SAMPLE_WIDTH = 300
_LABEL_WIDTH = 200


@dataclass(frozen=True)
class CheckedRows:
    """
    The rows to check.

    :param table: where the rows are now, which during a rebuild is not yet the target.
    :param rows: holds the rows that the run brought. None if those are all the table's.
    """

    table: Relation
    columns: Collection[Name]
    query: Query
    rows: Relation | None = None
    window: Window | None = None

    def select(self, condition: str = "true") -> str:
        live = self.query.is_live("checked")
        return f"select * from {self.rows or self.table} checked where {live} and ({condition}\n)"


def unique_columns(run: Run, columns: Collection[Name]) -> list[list[Name]]:
    """The sets of columns that the checks look up among the stored rows."""
    return [_columns(check.unique, columns) for check in run.options.checks if check.unique]


def look_at_other_rows(run: Run) -> bool:
    return any(check.unique or reads_tables(check) for check in run.options.checks)


def reads_tables(check: CheckOption) -> bool:
    """Whether it may name the target. Such a check must wait until a rebuilt table stands under that name."""
    if not check.sql:
        return False
    return bool(re.search(r"\{[{%]", check.sql)) or tables.named_in(f"select ({check.sql}\n)") != []


def verify(run: Run, checked: CheckedRows, due: Sequence[CheckOption]) -> None:
    """Run the checks. Raises after the last, if any of severity error has failed."""
    failures, samples, place = [], [], f" from {checked.window}" if checked.window else ""
    for check in due:
        for label, offenders in _tests(run, check, checked):
            count, sample = _find(run, label, offenders)
            if not count:
                continue
            finding = f"{label} ({count:,} row{'s' * (count > 1)}{place})"
            run.log.warn(CHECK_FAILED + finding)
            shown = f"For example, against {label}:\n{sample}"
            if check.severity == "warn":
                run.log.say(shown)
            else:
                failures.append(finding)
                samples.append(shown)
    if failures:
        may_have_moved = bool(checked.window and not checked.query.key and unique_columns(run, checked.columns))
        raise IncrementalError(
            f"{'a check' if len(failures) == 1 else f'{len(failures)} checks'} failed: {'; '.join(failures)}.",
            "Fix the rows or the query, or give the check the severity 'warn'."
            + " If a row has moved from one window to another, set unique_key." * may_have_moved,
            sample="\n".join(samples),
        )


def _tests(run: Run, check: CheckOption, checked: CheckedRows) -> Iterator[tuple[str, str]]:
    """What to call each, and a query for the rows that fail it."""
    for name in _columns(check.not_null, checked.columns):
        yield f"not_null {name.label}", checked.select(null_test(name, null=True))
    if check.unique:
        names = _columns(check.unique, checked.columns)
        if checked.rows:
            # Or the planner, guessing that they are many, may read the whole table.
            planner.sample(run.session, checked.rows, names)
        yield f"unique {commas(name.label for name in names)}", _repeated(checked, names)
    if check.sql:
        rendered = run.model.render_option("checks", check.sql, incremental=checked.rows is not None)
        label = " ".join(run.log.redact(check.sql).split())[:_LABEL_WIDTH]
        is_query = next((token.text.lower() for token in lexer.tokens(rendered.sql)), "") in ("select", "with")
        sql = user_sql.query_text(rendered) if is_query else rendered.sql
        # As in a CHECK constraint, a condition that is NULL has not failed.
        yield label, sql if is_query else checked.select(f"not ({sql}\n)")


def _repeated(checked: CheckedRows, names: list[Name]) -> str:
    listed = commas(names)
    is_touched = f"({listed}) in (select {listed} from ({checked.select()}) brought)" if checked.rows else "true"
    return f"""
        select * from (
            select {listed}, count(*) over (partition by {listed}) as "rows with this value" from {checked.table} stored
            where {checked.query.is_live("stored")} and not ({has_null(names)}) and {is_touched}
        ) counted where "rows with this value" > 1"""


def _find(run: Run, label: str, offenders: str) -> tuple[int, str]:
    """How many rows the query gives, and a few of them."""
    source = f"from ({offenders}\n) _incremental_row"
    try:
        with run.log.step("checks"):
            count: int = run.session.value(f"select count(*) {source}")
            shown = f"left(row_to_json(_incremental_row)::text, {_SAMPLE_WIDTH})"
            rows = run.session.rows(f"select {shown} {source} limit {_SAMPLE_ROWS}") if count else []
    except DatabaseError as error:
        if not error.retryable:
            error.cause, error.is_located = f"the check {label!r} cannot be run: {error.cause}", True
            error.remedy = error.remedy or "Write a condition on the table's columns, or a SELECT of the bad rows."
        raise
    return count, "\n".join(f"    {row[0]}" for row in rows)


def _columns(written: list[str], columns: Collection[Name]) -> list[Name]:
    return [find_column("checks", text, columns, "is not among those that the run loads") for text in written]
