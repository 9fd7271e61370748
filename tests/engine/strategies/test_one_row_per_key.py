"""After a merge, each key that it read has one row, and that is the query's."""

import pytest

from airflow_incremental import IncrementalError


@pytest.fixture
def appended_twice(db, run):
    db.execute("create table src as select * from (values (1, 'a', 1), (null, 'b', 2), (3, 'c', 3)) v(id, v, at)")
    run(incremental_strategy="append")
    db.execute("update src set v = 'new' where id = 1")
    run(incremental_strategy="append")


def assert_mirrors_source(db):
    assert db.rows("select * from t order by id") == db.rows("select * from src order by id")


@pytest.mark.parametrize("options", [{}, {"checkpoint_column": "at"}])
def test_a_table_that_was_appended_to_loses_its_copies_when_it_gains_a_key(db, run, appended_twice, options):
    assert run(unique_key="id", **options).rows_deleted == 3
    assert_mirrors_source(db)


def test_a_key_that_is_narrowed_keeps_its_newest_row(db, run):
    db.execute("create table src as select * from (values (1, 'a', 1), (1, 'b', 2)) v(id, v, at)")
    run(unique_key=["id", "v"], checkpoint_column="at")
    run(unique_key="id", checkpoint_column="at")
    assert db.rows("table t") == [(1, "b", 2)]


def test_copies_that_the_merge_cannot_make_alike_fail_the_run(db, run, appended_twice):
    with pytest.raises(IncrementalError, match=r"(?s)1 key occurs more than once in the table.*id=1"):
        run(unique_key="id", merge_exclude_columns=["v"])
    assert db.value("select count(*) from t") == 6


@pytest.mark.parametrize("options", [{}, {"checkpoint_column": "at"}])
def test_predicates_do_not_double_a_key(db, run, options):
    db.execute("create table src as select * from (values (1, 'a', 1), (2, 'b', 2)) v(id, v, at)")
    limited = {"unique_key": "id", "incremental_predicates": "DBT_INTERNAL_DEST.at > 1", **options}
    run(**limited)
    db.execute("update src set at = 3 where id = 2")
    assert run(**limited).rows_updated == 1
    db.execute("update src set at = 4 where id = 1")
    with pytest.raises(IncrementalError, match=r"(?s)incremental_predicates hide a stored row.*id=1"):
        run(**limited)
    run(unique_key="id", **options)
    assert_mirrors_source(db)
