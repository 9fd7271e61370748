"""`auto` with `source_conn_id`."""

from functools import partial

import pytest


@pytest.fixture
def auto(pull):
    return partial(pull, incremental_strategy="auto")


@pytest.mark.parametrize("key", [None, "id"])
def test_every_kind_of_change_arrives(db, app, auto, key):
    app.execute("create table src (id integer, note varchar(9));\n insert into src values (1, 'a'), (2, 'b'), (3, 'c')")
    assert auto(unique_key=key).rows_inserted == 3
    untouched = db.value("select xmin::text from t where id = 3")
    app.execute(
        "update src set note = 'x' where id = 1;\n delete from src where id = 2;\n insert into src values (4, 'd')"
    )
    auto(unique_key=key)
    assert db.rows("select * from t order by id") == [(1, "x"), (3, "c"), (4, "d")]
    assert db.value("select xmin::text from t where id = 3") == untouched
    app.execute("alter table src add extra integer default 7")
    assert auto(unique_key=key).mode == "full_refresh"
    assert db.column("select extra from t") == [7, 7, 7]
    app.execute("delete from src")
    assert auto(unique_key=key).rows_deleted == 3
