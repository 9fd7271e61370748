"""`--defer-to`: one model in a dev schema, on production's parents."""

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.sql import written_tables
from tests.support.projects import DBT, parse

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


@pytest.mark.parametrize(
    "files",
    [
        {"seeds/s.csv": "id\n1\n", "seeds/s.yml": "seeds: [{name: s, config: {schema: shared}}]"},
        {"tests/s.sql": "{{ config(store_failures=true, schema='shared') }} select 1"},
        {
            "functions/s.sql": "{{ config(schema='shared') }} select 1",
            "functions/s.yml": "functions: [{name: s, returns: {data_type: int}}]",
        },
        {
            "snapshots/s.sql": """{% snapshot s %}{{ config(target_schema='shared', unique_key='id', strategy='check',
                check_cols='all') }} select 1 as id {% endsnapshot %}"""
        },
    ],
)
def test_what_has_the_same_name_in_production_is_refused(tmp_path, files):
    fixed = {"macros/names.sql": FOR_ENV.replace(" and target.name == 'prod'", "")}
    with pytest.raises(IncrementalError, match=r"would write shared\.s, which is a production table"):
        parse(tmp_path, FILES | fixed | files, schema="dev", select="s", defer_to="dw")


def test_hooks_read_production_and_do_not_write_it(db, cli, build):
    build(FILES)
    project = """
        name: shop
        on-run-start: ["create table dev.copy as table {{ ref('kinds') }}"]
        on-run-end: ["{% do run_query('delete from ' ~ ref('kinds')) %}"]
        models: {shop: {mart: {+post-hook: "{{ after_commit('truncate ' ~ ref('base')) }}"}}}"""
    done = cli({"dbt_project.yml": project}, "--schema dev --select mart --defer-to dw")
    assert "would change dw.kinds, which is a production table" in done.log
    assert "would change dw_staging.base, which is a production table" in done.log
    assert db.value("select count(*) from dw.kinds, dw_staging.base, dev.copy") == 1


@pytest.mark.parametrize(
    ("sql", "is_written"),
    [
        ('select 1; insert into "db"."dw"."t" values (1)', True),
        ("with gone as (delete from DW.T returning *) select * from gone", True),
        ("drop table if exists a, db.dw.t", True),
        ("do $$ begin update dw.t set a = 1; end $$", True),
        pytest.param("insert into db.dw.t values " + "(1), " * 6000 + "(1)", True, id="long"),
        ("update dev.t set a = dw.t.a from dw.t join dw.t u using (id) where b = 'dw.t'", False),
        ("delete from dev.t using dw.t where a in (select a from dw.t)", False),
        ("a in (select a from dw.t)", False),
    ],
)
def test_writing_is_told_from_reading(sql, is_written):
    assert (("dw", "t") in written_tables.candidates(sql)) == is_written


def test_no_trigger_or_foreign_key_is_put_on_production(db, build):
    build(FILES)
    db.execute("alter table dw.kinds add primary key (kind)")
    files = {
        "models/a.sql": "{{ config(materialized='table') }} select kind from {{ ref('kinds') }}",
        "models/b.sql": """{{ config(materialized='incremental', incremental_strategy='auto') }}
            table {{ ref('kinds') }}""",
        "models/a.yml": """models: [{name: a, config: {contract: {enforced: true}}, columns: [{name: kind,
            data_type: text, constraints: [{type: foreign_key, to: ref('kinds'), to_columns: [kind]}]}]}]""",
    }
    build(files, "--schema dev --select a b --defer-to dw --auto")
    assert db.rows("select * from dev.a, dev.b") == [("a", "a")]
    assert db.value("select count(*) from pg_trigger where tgrelid = 'dw.kinds'::regclass") == 0


def test_production_names_the_dev_view_that_is_in_its_way(cli, build):
    build({**FILES, "models/v.sql": "select at from {{ ref('base') }}"})
    build(line="--schema dev --select v --defer-to dw")
    done = cli({"models/base.sql": FILES["models/base.sql"].replace("*", "id, kind")}, "--select base")
    assert "the view dev.v reads it" in done.log
