"""Rows whose checkpoint or event time is NULL."""

import pytest

pytestmark = pytest.mark.repeat_remotely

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
