"""A run for one schema leaves the tables of another's runs alone."""

import pytest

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


def forget_run_schemas(db, *schemas, also=""):
    for schema in schemas:
        db.execute(f"update {schema}._incremental_runs set resume = null {also}")


@pytest.mark.parametrize("by", ["", ", dag_id = 'old_name', run_id = 'monday'"], ids=["command", "DAG"])
def test_with_no_schema_on_record_a_table_belongs_to_the_schema_that_was_built_with_it(db, cli, build, by):
    build({"rev.sql": REV, "other.sql": "{{ config(materialized='view') }}" + ROW}, "--schema dev --select other")
    forget_run_schemas(db, "dev", also=", finished_at = finished_at - interval '1 hour'")
    build()
    forget_run_schemas(db, "dw", "marts", also=by)
    assert cli(line="--schema dev").failed
    assert built_for(db) == ["dw"]
    build()


def test_a_model_that_names_its_table_outright_neither_is_refused_nor_changes_the_owner(db, cli, build, run):
    build({"rev.sql": REV})
    run("select 1 as id, 'hook' as built_for", "marts.rev", schema="elsewhere", materialized="table")
    assert built_for(db) == ["hook"]
    assert "runs for the schema dw" in cli(line="--schema dev").log
    build()
