"""What stands in the place of a test's failures before the first run."""

import pytest

from tests.support.projects import DBT

AUDIT = "dw_dbt_test__audit"
SINGULAR = "{{{{ config(store_failures=true, severity='warn', {}) }}}} select id, kind from {{{{ ref('m') }}}}"


def project(db, config):
    """A singular test `odd`, or with no config a generic one in a schema of its own."""
    db.execute(f"create schema dw; create schema dw_qa; create schema {AUDIT}")
    files = {**DBT, "models/m.sql": "select id, kind from raw.events"}
    if config is not None:
        return files | {"tests/odd.sql": SINGULAR.format(config)}
    test = "not_null: {column_name: id, config: {store_failures: true, schema: qa}}"
    return files | {"models/m.yml": f"models: [{{name: m, tests: [{test}]}}]"}


@pytest.mark.parametrize(
    ("config", "table", "columns"),
    [
        ("schema=none", "dw.odd", "id int, note text"),
        ("alias='notes'", f"{AUDIT}.notes", "id int"),
        ("schema='qa'", "dw_qa.odd", "id int primary key, kind text"),
        ("", f"{AUDIT}.odd", "id int, at date default now()"),
        (None, "dw_qa.not_null_m_id", "note int"),
    ],
)
def test_a_hand_made_table_is_not_replaced(db, cli, config, table, columns):
    files = project(db, config)
    db.execute(f"create table {table} ({columns}); insert into {table} values (7)")
    done = cli(files, "--tests")
    assert db.column(f"table {table}") == [7]
    assert done.failed
    assert f"would replace {table}, which" in done.log


@pytest.mark.parametrize(
    ("config", "table", "columns"),
    [
        ("", f"{AUDIT}.odd", "7 as before_an_edit"),
        ("schema='qa', alias='found'", "dw_qa.found", "7 as id, 'b' as kind"),
        (None, "dw_qa.not_null_m_id", "7 as id, 1 as since_dropped"),
    ],
)
def test_what_dbt_stored_is_taken_over(db, build, config, table, columns):
    files = project(db, config)
    db.execute(f"create table {table} as select {columns}")
    build(files, "--tests")
    assert 7 not in db.column(f"select id from {table}")
    db.execute(f"create index on {table} (id)")
    build(line="--tests")


def test_a_source_s_table_is_not_replaced(db, cli):
    files = project(db, "schema='qa'") | {"models/s.yml": "sources: [{name: dw_qa, tables: [{name: odd}]}]"}
    db.execute("create table dw_qa.odd as select 7 as id, 'b' as kind")
    assert "which models/s.yml defines" in cli(files, "--tests").log
