"""The ``checks`` option: tests of the rows that a run brought, made before it commits."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
# How many failed rows to look among, in one scan, for the samples of all tests.
_SAMPLE_POOL = 1000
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

    def select(self, condition: str = "true", outputs: str = "*") -> str:
        live = self.query.is_live("checked")
        return f"select {outputs} from {self.rows or self.table} checked where {live} and ({condition}\n)"


@dataclass(frozen=True)
class _Test:
    """
    A check, or one column of it.

    :param offenders: a query for the rows that fail it.
    :param condition: true of those rows, if that can be told from each row alone.
    """

    label: str
    severity: str
    offenders: str
    condition: str | None = None


class _Finding(NamedTuple):
    """How many rows failed a test, and a few of them."""

    size: int
    sample: list[str]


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
    tests = [test for check in due for test in _tests(run, check, checked)]
    shared = _find_together(run, checked, [test for test in tests if test.condition])
    for test in tests:
        count, sample = shared.get(test) or _find(run, test)
        if not count:
            continue
        finding = f"{test.label} ({count:,} row{'s' * (count > 1)}{place})"
        run.log.warn(CHECK_FAILED + finding)
        shown = "\n    ".join([f"Rows that fail {test.label}, for example:", *sample])
        if test.severity == "warn":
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


def _tests(run: Run, check: CheckOption, checked: CheckedRows) -> Iterator[_Test]:
    for name in _columns(check.not_null, checked.columns):
        fails = null_test(name, null=True)
        yield _Test(f"not_null {name.label}", check.severity, checked.select(fails), fails)
    if check.unique:
        names = _columns(check.unique, checked.columns)
        if checked.rows:
            # Or the planner, guessing that they are many, may read the whole table.
            planner.sample(run.session, checked.rows, [*names, *checked.query.provided])
        yield _Test(f"unique {commas(name.label for name in names)}", check.severity, _repeated(checked, names))
    if check.sql:
        rendered = run.model.render_option("checks", check.sql, incremental=checked.rows is not None)
        label = " ".join(run.log.redact(check.sql).split())[:_LABEL_WIDTH]
        words = [token.text.lower() for token in lexer.tokens(rendered.sql)]
        if words[:1] in (["select"], ["with"]):
            yield _Test(label, check.severity, user_sql.query_text(rendered))
        else:
            # As in a CHECK constraint, a condition that is NULL has not failed.
            fails = f"not ({rendered.sql}\n)"
            # Only in a WHERE of its own can Postgres make a join of a subquery, and not run it for each row.
            yield _Test(label, check.severity, checked.select(fails), None if "select" in words else fails)


def _repeated(checked: CheckedRows, names: list[Name]) -> str:
    listed = commas(names)
    # Left in, rows with a NULL would be gone through again for each stored row that has one.
    brought = checked.select(f"not ({has_null(names)})", listed)
    is_touched = f"({listed}) in ({brought})" if checked.rows else "true"
    return f"""
        select * from (
            select {listed}, count(*) over (partition by {listed}) as "rows with this value" from {checked.table} stored
            where {checked.query.is_live("stored")} and not ({has_null(names)}) and {is_touched}
        ) counted where "rows with this value" > 1"""


def _find_together(run: Run, checked: CheckedRows, tests: list[_Test]) -> dict[_Test, _Finding]:
    """Run the tests in one scan. If that fails there is no finding, so each is run alone, which shows the culprit."""
    if len(tests) > 1:
        counts = commas(f"count(*) filter (where {test.condition})" for test in tests)
        with run.log.step("checks"), run.session.attempt(lambda error: not error.retryable):
            sizes = run.session.value(checked.select(outputs=f"array[{counts}]"))
            found = {test: _Finding(size, []) for test, size in zip(tests, sizes, strict=True)}
            _add_samples(run, checked, found)
            return found
    return {}


def _add_samples(run: Run, checked: CheckedRows, found: dict[_Test, _Finding]) -> None:
    """Look again only for the tests whose rows were crowded out by those of others."""
    while lacking := [test for test, finding in found.items() if finding.size and not finding.sample]:
        conditions = [f"({test.condition})" for test in lacking]
        outputs = f"array[{commas(conditions)}], {_shown('checked')}"
        rows = run.session.rows(f"{checked.select(' or '.join(conditions), outputs)} limit {_SAMPLE_POOL}")
        for position, test in enumerate(lacking):
            found[test].sample.extend([text for failed, text in rows if failed[position]][:_SAMPLE_ROWS])
        if not any(found[test].sample for test in lacking):
            # The conditions are volatile.
            return


def _find(run: Run, test: _Test) -> _Finding:
    source = f"from ({test.offenders}\n) _incremental_row"
    try:
        with run.log.step("checks"):
            count: int = run.session.value(f"select count(*) {source}")
            sampling = f"select {_shown('_incremental_row')} {source} limit {_SAMPLE_ROWS}"
            rows = run.session.rows(sampling) if count else []
    except DatabaseError as error:
        if not error.retryable:
            error.cause, error.is_located = f"the check {test.label!r} cannot be run: {error.cause}", True
            error.remedy = error.remedy or "Write a condition on the table's columns, or a SELECT of the bad rows."
        raise
    return _Finding(count, [text for (text,) in rows])


def _shown(alias: str) -> str:
    return f"left(row_to_json({alias}.*)::text, {_SAMPLE_WIDTH})"


def _columns(written: list[str], columns: Collection[Name]) -> list[Name]:
    return [find_column("checks", text, columns, "is not among those that the run loads") for text in written]
