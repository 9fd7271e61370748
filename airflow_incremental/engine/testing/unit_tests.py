"""A unit test: a model's query on made-up rows, compared with the rows that are expected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.project_sql import ProjectSql
from airflow_incremental.engine.testing.fixtures import Fixtures, column_named, values_shown
from airflow_incremental.engine.testing.outcome import Outcome
from airflow_incremental.errors import IncrementalError, prefaced
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.session import Session
from airflow_incremental.project.node import Node

# A row's values as JSON, and how many more times the model gives it than it is expected.
Difference = tuple[list[str | None], int]

_SHOWN_ROWS = 50
_SHOWN_WIDTH = 2000


def judge(sql: ProjectSql, node: Node) -> Outcome:
    session = sql.session
    with session.transaction(commit=False):
        # The tables have no statistics, and for the rows that Postgres then expects it would compile a join.
        session.later("set local jit = off")
        test = sql.project.unit_test(node, sql.render_context)
        fixtures = Fixtures(session, test)
        query = test.query(fixtures.stand_in, fixtures.stand_in(test.this) if test.this in test.given else None)
        actual = fixtures.create("view", query)
        columns = catalog.columns_of(session, actual)
        expected = fixtures.load(test.expected, columns, "expected")
        if test.expected.rows is None:
            with prefaced(test.expected.label):
                returned = catalog.columns_of(session, expected)
                _refuse_missing([name.label for name in columns if name not in returned])
        named = {column_named(key, columns) for row in test.expected.rows or () for key in row}
        compared = [column for name, column in columns.items() if name in named or not named]
        with values_shown():
            differences = _differences(session, actual, expected, compared)
    if not differences:
        return Outcome(node.name, "pass")
    sql.log.sql(f"SQL of {node.name}", query.sql)
    _show(sql.log, compared, differences)
    # As in dbt, it is one failure however many rows differ.
    return Outcome(node.name, "fail", 1, f"{_summary(compared, differences)}, at {node.file.place_of(*node.yaml_path)}")


def _refuse_missing(names: Sequence[str]) -> None:
    if names:
        raise IncrementalError(f"it lacks {commas(names)}.", "With format: sql, select every column of the model.")


def _differences(session: Session, actual: Relation, expected: Relation, columns: Sequence[Column]) -> list[Difference]:
    """Compare as jsonb, which has an equality for every type, and takes 1.0 for 1.00 as Postgres does."""
    listed = commas(f"{_comparable(column)} as value_{n}" for n, column in enumerate(columns))
    values = commas(f"to_jsonb(value_{n})" for n in range(len(columns)))
    found = session.rows(f"""
        select array[{values}]::jsonb[]::text[], sum(weight)
        from (select {listed}, 1 as weight from {actual} union all select {listed}, -1 from {expected}) both_sides
        group by array[{values}] having sum(weight) <> 0 order by array[{values}]""")
    return [(row, surplus) for row, surplus in found]


def _comparable(column: Column) -> str:
    """SQL for its value in a form that is the same for all equal ones."""
    if column.type.is_array:
        return str(column.name)
    if column.type.family.startswith("interval"):
        return f"justify_interval({column.name})"
    return f"{column.name}::text" if column.type.family == "bpchar" else str(column.name)


def _show(log: RunLog, columns: Sequence[Column], differences: Sequence[Difference]) -> None:
    for row, surplus in differences[:_SHOWN_ROWS]:
        values = commas(f"{column.name.label}={value or 'null'}" for column, value in zip(columns, row, strict=True))
        times = f" ({abs(surplus):,} times)" if abs(surplus) > 1 else ""
        log.say(f"{'Unexpected' if surplus > 0 else 'Missing'} row{times}: {log.redact(values)[:_SHOWN_WIDTH]}")


def _summary(columns: Sequence[Column], differences: Sequence[Difference]) -> str:
    missing, unexpected = (sum(max(sign * surplus, 0) for _, surplus in differences) for sign in (-1, 1))
    balance = Counter[tuple[Name, str | None]]()
    for row, surplus in differences:
        balance.update({(column.name, value): surplus for column, value in zip(columns, row, strict=True)})
    unbalanced = {name for (name, _), surplus in balance.items() if surplus}
    differing = commas(column.name.label for column in columns if column.name in unbalanced)
    text = f"{missing:,} missing and {unexpected:,} unexpected {'row' if unexpected == 1 else 'rows'}"
    return f"{text}, which differ in {differing}" if differing and missing == unexpected else text
