"""What becomes of a column that is new in the query."""

import pytest

from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition


def test_a_column_that_is_left_out_is_warned_of(run, hook):
    sql = "select 1 as id, 'x' as note"
    run("select 1 as id", unique_key="id")
    planned = hook.dry_run(Definition(Template.load(sql), "t", {"unique_key": "id"}))
    (warning,) = run(sql, unique_key="id").warnings
    assert "column note" in warning and planned.warnings == [warning]
    assert run(sql, unique_key="id", on_schema_change="append_new_columns").warnings == []


@pytest.mark.parametrize("strategy", ["merge", "delete+insert"])
def test_a_column_that_is_renamed_in_the_source_keeps_its_values(db, run, strategy):
    options = {"unique_key": "id", "checkpoint_column": "id", "on_schema_change": "sync_all_columns"}
    db.execute("create table src as select id, id * 10 as old from generate_series(1, 3) id")
    run(incremental_strategy=strategy, **options)
    db.execute("alter table src rename old to new")
    run(incremental_strategy=strategy, **options)
    assert db.column("select new from t order by id") == [10, 20, 30]
