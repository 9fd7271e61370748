"""A run that is aimed at one schema leaves the tables of another's runs alone."""

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.task import Task
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from tests.support.projects import DBT

ROW = "select 1 as id, '{{ target.schema }}'::text as built_for"
REV = "{{ config(materialized='table', schema='marts') }}" + ROW
AS_WRITTEN = "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}"
SNAPSHOT = "{{ config(target_schema='marts', unique_key='id', strategy='check', check_cols='all') }}" + ROW
FOLDERS = {
    "plain": {"rev.sql": REV},
    "view": {"rev.sql": REV.replace("table", "view")},
    "macro": {**DBT, "models/rev.sql": REV, "macros/names.sql": AS_WRITTEN},
    "snapshot": {**DBT, "snapshots/rev.sql": f"{{% snapshot rev %}}{SNAPSHOT}{{% endsnapshot %}}"},
}


def built_for(db, table="marts.rev"):
    return db.column(f"select built_for from {table}")


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_model_with_a_schema_of_its_own(db, cli, build, folder):
    build(FOLDERS[folder])
    refused = cli(line="--schema dev")
    assert refused.failed
    assert "runs for the schema dw write that table" in refused.log
    assert "schema dw" in cli(line="--schema dev", command="plan").results["rev"]["failure"]
    build()
    assert built_for(db) == ["dw"]
    assert db.column("select status from marts._incremental_runs") == ["success", "success"]


def test_the_ways_out(db, cli, build):
    build({"rev.sql": REV})
    build(line="--schema renamed --take-over")
    build(line="--schema renamed")
    assert cli().failed
    build({"rev.sql": REV.replace("'marts'", "'marts' if target.schema == 'renamed' else none")}, "--schema dev")
    assert (built_for(db), built_for(db, "dev.rev")) == (["renamed"], ["dev"])


@pytest.mark.parametrize(("folder", "expected"), [("plain", "other"), ("macro", "dw")])
def test_only_a_dbt_project_adopts_a_table_that_something_else_built(db, cli, folder, expected):
    db.execute("create schema marts; create table marts.rev as select 1 as id, 'other' as built_for")
    assert cli(FOLDERS[folder]).failed == (folder == "plain")
    assert built_for(db) == [expected]


def test_operators_and_tables_from_before_the_aim_was_recorded(db, hook):
    def run(dag_id, schema):
        sql = Template.load(f"select '{schema}'::text as built_for")
        task = Task(dag_id, "run", "rev", -1, 1, "run", "run")
        hook.run(Definition(sql, "marts.rev", {"materialized": "table", "schema": schema}), task)

    run("production", "analytics")
    db.execute("update marts._incremental_runs set resume = null")
    with pytest.raises(IncrementalError, match=r"the task production\.rev writes"):
        run("trial", "dev")
    run("production", "analytics")
    with pytest.raises(IncrementalError, match="runs for the schema analytics"):
        run("production", "dev")
    assert built_for(db) == ["analytics"]
