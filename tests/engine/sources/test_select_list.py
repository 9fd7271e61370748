"""Which columns of a MySQL or SQLite query come as they are from a table."""

import pytest

from airflow_incremental.engine.sources.dbapi.select_list import copied_columns
from airflow_incremental.engine.sources.dbapi.sqlite import SQLite
from airflow_incremental.postgres.names import Name


@pytest.mark.parametrize(
    ("sql", "copied"),
    [
        ("(select * from t where a in (1, 2))", "ab"),
        ("(SELECT t.a, `x y` AS b FROM t)", "ab"),
        ("(select *, coalesce(x, y) as `b` from t)", "a"),
        ("(select a, current_timestamp b from t)", "a"),
        ("(select a, '2024' as b from t)", "a"),
        ("(select a, b from t group by a)", ""),
        ("(select a, b from t, u)", ""),
        ("(select * from (select a, now() as b from t) s)", ""),
    ],
)
def test_copied_columns(sql, copied):
    words = [token.text for token in SQLite().tokens(sql)]
    assert copied_columns(words, [Name("a"), Name("b")]) == set(map(Name, copied))
