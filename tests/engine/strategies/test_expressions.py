"""Expressions in `unique_key`, `updated_at` and `check_cols`."""

import pytest

from airflow_incremental import IncrementalError

SNAPSHOT = {"materialized": "snapshot", "unique_key": "lower(email) || '-' || site"}
BY_TIME = {**SNAPSHOT, "strategy": "timestamp", "updated_at": "at::timestamp"}
VERSIONS = "select email, v, dbt_valid_from::date::text, dbt_valid_to::date::text from t order by dbt_valid_from, 1"


@pytest.fixture
def source(db):
    db.execute("create table src (email text, site int, v text, at text)")
    return lambda rows: db.execute(f"delete from src; insert into src values {rows}")


@pytest.mark.parametrize("strategy", ["delete+insert", "merge"])
@pytest.mark.parametrize("key", ["lower(email) || site", ["lower(email)", "site"], "(lower(email), site)"])
def test_a_row_replaces_those_whose_key_has_the_same_value(db, run, source, strategy, key):
    options = {"incremental_strategy": strategy, "unique_key": key}
    source("('Ann', 1, 'old'), ('bob', 1, 'old'), ('Ann', 2, 'old'), (null, 1, 'old')")
    run(**options)
    source("('ANN', 1, 'new'), ('bob', 1, 'new'), (null, 2, 'new')")
    run(**options)
    assert set(db.rows("select email, site, v from t")) == {
        *(("ANN", 1, "new"), ("bob", 1, "new"), ("Ann", 2, "old"), (None, 1, "old"), (None, 2, "new"))
    }
    assert (db.value("select count(*) from t"), list(db.types())) == (5, ["email", "site", "v", "at"])


def test_rows_may_share_the_value_only_under_delete_insert(db, run, source):
    source("('Ann', 1), ('ANN', 1)")
    with pytest.raises(IncrementalError, match=r"several rows have the same lower\(email\).*\nFor example: ann"):
        run(unique_key="lower(email)")
    results = [run(unique_key="lower(email)", incremental_strategy="delete+insert") for _ in range(2)]
    assert [(each.rows_inserted, each.rows_deleted) for each in results] == [(2, 0), (0, 0)]


def test_a_snapshot_follows_the_value_and_has_dbt_s_ids(db, hook, run, source):
    options = {**BY_TIME, "hard_deletes": {"action": "invalidate", "max_fraction": 1}}
    for rows in ("('Ann', 1, 'a', '2024-01-01')", "('ann', 1, 'a', '2024-01-01')", "('ANN', 1, 'b', '2024-01-02')"):
        source(f"{rows}, ('bob', 1, 'a', '2023-01-01')")
        run(**options)
    assert db.rows(VERSIONS)[1:] == [("Ann", "a", "2024-01-01", "2024-01-02"), ("ANN", "b", "2024-01-02", None)]
    assert db.value("select bool_and(dbt_scd_id = md5(lower(email) || '-1|' || at::timestamp)) from t")
    assert hook.verify(sql="select * from src", target="t", **options).matches
    source("('bob', 1, 'b', '2024-01-03')")
    run(**options)
    assert db.rows("select email, v from t where dbt_valid_to is null") == [("bob", "b")]


def test_a_snapshot_compares_the_values_of_check_cols(db, run, source):
    options = {**SNAPSHOT, "strategy": "check", "check_cols": ["upper(v)"], "updated_at": "coalesce(at::date, now())"}
    for rows in ("('a', 1, 'x', '2024-01-01')", "('a', 1, 'X', '2024-01-02')", "('a', 1, null, '2024-01-03')"):
        source(rows)
        run(**options)
    assert db.rows(VERSIONS) == [("a", "x", "2024-01-01", "2024-01-03"), ("a", None, "2024-01-03", None)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unique_key": "lower(emial)"}, "names the column 'emial'.*\nDid you mean 'email'"),
        ({"unique_key": "email) or (true"}, "neither a column of the query nor an expression"),
        ({"unique_key": "email; drop table src"}, "neither a column"),
        ({"unique_key": "(select 1)"}, "neither a column"),
        ({"unique_key": "1 + 1"}, "reads no column"),
        ({"unique_key": "lower(email)", "checkpoint_column": "site"}, "expression with checkpoint_column"),
        ({"unique_key": "lower(email)", "incremental_strategy": "auto"}, "expression with incremental_strategy"),
        ({**BY_TIME, "updated_at": "lower(at)"}, "cannot be dated by"),
    ],
)
def test_refusals(run, source, options, message):
    with pytest.raises(IncrementalError, match=message):
        run(**options)
