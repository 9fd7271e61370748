"""What becomes of a column that is new in the query."""

from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition


def test_a_column_that_is_left_out_is_warned_of(run, hook):
    sql = "select 1 as id, 'x' as note"
    run("select 1 as id", unique_key="id")
    planned = hook.dry_run(Definition(Template.load(sql), "t", {"unique_key": "id"}))
    (warning,) = run(sql, unique_key="id").warnings
    assert "column note" in warning and planned.warnings == [warning]
    assert run(sql, unique_key="id", on_schema_change="append_new_columns").warnings == []
