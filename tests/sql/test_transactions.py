"""Which statements would end a run's transaction."""

import pytest

from airflow_incremental.sql.transactions import first_control

FUNCTION = "create function é() returns int begin atomic select 1; end"


@pytest.mark.parametrize(
    "statement",
    [
        "end",
        "END work",
        "commit and chain",
        "abort",
        "rollback",
        "begin",
        "start transaction",
        "prepare transaction 'x'",
    ],
)
@pytest.mark.parametrize("before", ["", "/* é */ ", "select 'é';\n-- commit\n", f"{FUNCTION}; ", "select from where; "])
def test_it_is_found_where_it_stands(before, statement):
    assert first_control(before + statement).start == len(before)


@pytest.mark.parametrize(
    "sql",
    [
        "",
        FUNCTION,
        "prepare q as select 1",
        "savepoint a; release a",
        "do $$ begin perform 1; end $$",
        "select case when true then 1 end, 'x; commit' -- ; commit",
    ],
)
def test_it_is_not_seen_where_there_is_none(sql):
    assert first_control(sql) is None
