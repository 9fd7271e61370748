"""Rows whose checkpoint or event time is NULL."""

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition

pytestmark = pytest.mark.repeat_remotely

BATCHED = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": "2024-01-01"}
OWN_FILTER = "select * from src {% if is_incremental() %} where at >= {{ checkpoint }} or at is null {% endif %}"


@pytest.fixture(autouse=True)
def src(db):
    db.execute("""create table src (id int, v text, at date);
        insert into src values (1, 'a', '2024-01-01'), (2, 'b', '2024-01-02'), (3, 'c', '2024-01-03')""")


@pytest.mark.parametrize("sql", ["select * from src", OWN_FILTER], ids=["our filter", "own filter"])
@pytest.mark.parametrize("options", [{}, {"merge_update_columns": ["v"]}], ids=["all columns", "one column"])
def test_a_row_that_loses_its_stamp_is_updated_and_an_unstamped_rival_is_not(db, run, sql, options):
    run(sql, unique_key="id", checkpoint_column="at", **options)
    db.execute("update src set v = 'changed', at = null where id = 1; insert into src values (2, 'rival', null)")
    for _ in range(2):
        run(sql, unique_key="id", checkpoint_column="at", **options)
        assert db.column("select v from t order by id") == ["changed", "b", "c"]


@pytest.mark.parametrize("full_refresh", [False, True])
def test_a_row_that_is_in_no_batch_fails_the_run(db, run, hook, full_refresh):
    options = {**BATCHED, "full_refresh": full_refresh}
    run(**options)
    db.execute("insert into src values (4, 'd', null), (5, 'e', 'infinity')")
    with pytest.raises(IncrementalError, match="at is NULL in 1 of the query's rows"):
        run(**options)
    assert "at is NULL" in hook.dry_run(Definition(Template.load("select * from src"), "t", options)).failure
    run("select * from src where at is not null", **options)
    assert db.column("select id from t order by 1") == [1, 2, 3]
