"""`--defer-to`: one model in a dev schema, on production's parents."""

import pytest

from tests.support.projects import DBT

FILES = {
    **DBT,
    "seeds/kinds.csv": "kind\na\n",
    "models/base.sql": "{{ config(materialized='table', schema='staging') }} select * from raw.events",
    "models/between.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('base') }}",
    "models/mart.sql": """{{ config(materialized='incremental', unique_key='id', checkpoint_column='id', lookback=0) }}
        select id, kind, '{{ invocation_id[:0] }}{{ ds[:0] }}' as none from {{ ref('between') }}""",
    "models/tests.yml": """models: [{name: mart, tests: [
        {relationships: {column_name: kind, to: ref('kinds'), field: kind}}]}]""",
}
FOR_ENV = (
    "{% macro generate_schema_name(c, n) %}{{ c if c and target.name == 'prod' else target.schema }}{% endmacro %}"
)


def in_dev(db):
    return db.column("select tablename from pg_tables where schemaname ~ '^dev' and tablename !~ '^_' order by 1")


def test_unselected_parents_are_read_from_production_and_only_the_selected_model_is_written(db, build):
    build(FILES)
    db.execute("insert into dw_staging.base select 2, 'a'")
    assert list(build(line="--schema dev --select mart --defer-to dw --tests")) == ["mart"]
    assert in_dev(db) == ["mart"]
    assert (db.column("select id from dev.mart order by 1"), db.column("select id from dw.mart")) == ([1, 2], [1])


def test_a_selected_parent_is_read_from_dev_and_the_model_then_reads_everything_again(db, build):
    db.execute("insert into raw.events select 2, 'a'")
    build(FILES)
    db.execute("update raw.events set kind = 'new'")
    build(line="--schema dev --select base")
    build(line="--schema dev --select mart --defer-to dw")
    assert db.column("select kind from dev.mart") == ["a", "a"]
    build(line="--schema dev --select base mart --defer-to dw")
    assert db.column("select kind from dev.mart") == ["new", "new"]


def test_production_s_names_follow_its_target(db, build):
    build({**FILES, "macros/names.sql": FOR_ENV}, "--target prod")
    build(line="--schema dev --select mart --defer-to dw --defer-target prod")
    assert db.column("select id from dev.mart") == db.column("select id from staging.base") == [1]


@pytest.mark.parametrize(
    ("line", "expected"), [("--defer-target prod", "needs --defer-to"), ("--defer-to typo", "typo_staging.base")]
)
def test_a_wrong_production_is_named(cli, line, expected):
    done = cli(FILES, f"--select mart {line}")
    assert done.failed
    assert expected in done.log
