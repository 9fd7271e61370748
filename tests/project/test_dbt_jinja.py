"""dbt's adapter, relations, result tables and global macros."""

import pytest

from tests.support.projects import DBT

CHANGES = """
    {% set copy = api.Relation.create(target.database, 'kept', 'copy') %}
    {% set scratch = make_temp_relation(copy) %}
    {% if execute %}
        {% do dbt.create_schema(copy) %}
        {% do run_query('begin; ' ~ create_table_as(true, scratch, 'select 1::int2 as n') ~ ' commit') %}
        {% set exists, draft = get_or_create_relation(target.database, 'kept', 'draft', 'table') %}
        {% do run_query(get_create_table_as_sql(false, draft, 'table ' ~ scratch)) %}
        {% do drop_relation_if_exists(load_relation(copy)) %}
        {% do adapter.rename_relation(draft, copy) %}
        {% do alter_column_type(copy, 'n', 'bigint') %}
        {% do alter_relation_add_remove_columns(copy, [api.Column.from_description('a b', 'varchar(3)')]) %}
        {% do truncate_relation(api.Relation.create(schema='raw', identifier='events')) %}
        {% do adapter.commit() %}
    {% endif %}
    select '{{ adapter.get_columns_in_relation(scratch) | map(attribute='dtype') | join }}' as scratch"""


def test_what_macros_change_commits_with_the_model_or_not_at_all(cli, db):
    files = {**DBT, "models/m.sql": CHANGES}
    failing = {"models/m.sql": CHANGES + ", no_such_column"}
    for command, given in (("compile", files), ("plan", files), ("run", failing)):
        assert cli(given, command=command).failed == (command == "run")
        assert db.rows("select to_regnamespace('kept'), count(*) from raw.events") == [(None, 1)]
    for _ in range(2):
        assert not cli(files).failed
    assert db.rows("table dw.m") == [("smallint",)]
    assert db.rows("""select pg_typeof(n)::text, n, "a b" from kept.copy""") == [("bigint", 1, None)]
    assert db.rows("table raw.events") == []


EXPRESSIONS = {
    "t.rename({'n': 'k'}).column_names": "('k', 's')",
    "t.order_by('s').columns.n.values()": "(3, 2, 1)",
    "t.exclude('n').rows[1]": "('b',)",
    "t.distinct('s') | length ~ t.limit(1) | length": "31",
    "t.columns['s'].values_without_nulls()": "('b', 'a')",
    "t.group_by('s')['a'][0].n": "3",
    "adapter.execute('select 1')[0].code": "SELECT",
    "adapter.check_schema_exists(database, 'raw') ~ adapter.check_schema_exists(database, 'no')": "TrueFalse",
    "adapter.list_relations(database, 'raw') | map(attribute='name') | list": "['events']",
    "adapter.get_column_schema_from_query('select now() as at')[0].dtype": "timestamp with time zone",
    "dbt.get_intervals_between('current_date', 'current_date + 3', 'day')": "3",
    "this.include(database=false).quote(identifier=false)": '"dw".m',
    "this.information_schema('TABLES').include(database=false)": '"information_schema"."tables"',
    "make_backup_relation(this, 'view').identifier ~ ' ' ~ schema": "m__dbt_backup dw",
    "diff_of_two_dicts({'select': ['A', 'b']}, {'SELECT': ['a']})": "{'select': ['b']}",
    "dbt_metadata_envs": "{'TEAM': 'data'}",
}


@pytest.mark.parametrize("files", [DBT, {}])
def test_expressions(build, db, monkeypatch, files):
    monkeypatch.setenv("DBT_ENV_CUSTOM_ENV_TEAM", "data")
    values = ", ".join(f"{{{{ ({each}) | string | literal }}}}" for each in EXPRESSIONS)
    query = "select * from (values (1, null), (2, 'b'), (3, 'a')) t (n, s)"
    sql = f"""{{{{ config(materialized='table') }}}} {{% set t = run_query("{query}") %}}
        select array[{{% if execute %}}{values}{{% endif %}}] as found"""
    build({**files, "models/m.sql": sql})
    assert dict(zip(EXPRESSIONS, db.value("table dw.m"), strict=True)) == EXPRESSIONS
