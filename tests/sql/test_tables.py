"""Which tables a query names."""

import pytest

from airflow_incremental.sql import parser, tables


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ('select * from a join s.b using (id), "S"."C c"', {"a", "s.b", '"S"."C c"'}),
        ("select (select max(id) from DB.S.T) /* from u */, 'from v' -- from w", {"s.t"}),
        ("select extract(year from day), substring(a from 2) from generate_series(1, 2)", set()),
        ("with t as (table u) select * from t, s.t other", {"u", "s.t"}),
        ("with t as (table t) table t", {"t"}),
        ("with a as (table b), b as (select) table a", {"b"}),
        ("with recursive t as (select 1 union all table t) table t", set()),
        ("select from (with t as (select) table t) inner_one union all table t", {"t"}),
        (f"select {' || '.join(['a'] * 200)} from t", {"t"}),
    ],
)
def test_names(sql, expected):
    assert {name.label for name in tables.named_in(sql)} == expected


@pytest.mark.parametrize(
    "sql",
    ["select from where", f"select {'+'.join('1' * 5_000)}", f"select {'+'.join('1' * 400_000)}"],
    ids=["invalid", "too deep for Python", "deep enough to crash the library"],
)
def test_what_cannot_be_parsed_has_no_answer(sql):
    assert tables.named_in(sql) is None


def test_the_deepest_tree_that_is_let_through_does_not_crash_the_library():
    assert parser.parse("select 1" + " isnull" * (parser.MAX_TOKENS - 2)) is None
