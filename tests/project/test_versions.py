"""Model versions."""

import pytest

from airflow_incremental import IncrementalError
from tests.support.projects import DBT, model, parse, waits

VERSIONS = """
    models:
      - name: orders
        latest_version: 2
        config: {materialized: table}
        columns:
          - {name: id, data_tests: [unique]}
          - {name: gone, data_tests: [not_null]}
        versions:
          - {v: 1, defined_in: first, config: {alias: orders, materialized: view}}
          - v: 2
            columns: [{include: all, exclude: [gone]}, {name: new, data_tests: [not_null]}]
          - {v: 2.1, columns: [{include: []}]}"""
SHOP = {
    **DBT,
    "models/first.sql": "select 1 as id, 1 as gone",
    "models/orders.sql": "select 2 as id, '{{ model.name }} {{ model.version }}' as new",
    "models/orders_v2.1.sql": "select 3 as id",
    "models/latest.sql": model("orders"),
    "models/pinned.sql": """select id from {{ ref('orders', v=1) }}
        union select id from {{ ref('shop', 'orders', version='2.1') }}""",
    "models/t.yml": VERSIONS,
}


def test_each_version_has_its_table_its_config_and_its_tests(db, cli):
    done = cli(SHOP, "--tests")
    assert not done.failed, done.log
    assert set(done.results) == {"orders", "orders_v2", "orders_v2_1", "latest", "pinned"}
    assert db.rows("select * from dw.latest") == [(2,)]
    assert db.rows("select * from dw.pinned order by 1") == [(1,), (3,)]
    assert db.rows("select new from dw.orders_v2") == [("orders 2",)]
    tables = db.rows("select tablename from pg_tables where tablename ~ '^orders' order by 1")
    assert tables == [("orders_v2",), ("orders_v2_1",)]
    passed = {line.split()[-1] for line in done.log.splitlines() if "PASS" in line}
    assert passed == {"unique_orders_v1_id", "not_null_orders_v1_gone", "unique_orders_v2_id", "not_null_orders_v2_new"}


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("orders", "orders_v1 orders_v2 orders_v2_1"),
        ("orders.v1 orders_v2", "orders_v1 orders_v2"),
        ("version:latest+", "orders_v2 latest"),
        ("version:old", "orders_v1"),
        ("version:prerelease", "orders_v2_1"),
        ("version:none", "latest pinned"),
    ],
)
def test_selecting_versions(tmp_path, select, expected):
    assert set(waits(parse(tmp_path, SHOP, select=select, tests=False))) == set(expected.split())


def test_the_highest_version_is_the_latest_unless_one_is_named(tmp_path):
    files = {f"models/{name}.sql": model() for name in ("m_v9", "m_v10")}
    files |= {"models/t.yml": "models: [{name: m, versions: [{v: 10}, {v: 9}]}]", "models/r.sql": model("m")}
    files["dbt_project.yml"] = "name: shop\nmodels: {shop: {m: {v9: {+schema: old}}}}"
    dag = parse(tmp_path, files)
    assert waits(dag)["r"] == ["m_v10"]
    assert dag.get_task("m_v9").target == "dw_old.m_v9"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"models/x.sql": "--\n{{ ref('orders', v=7) }}"}, r"ref\('orders_v7'\) at line 2 of models/x.sql"),
        ({"models/t.yml": VERSIONS.replace("n: 2", "n: 5")}, "latest_version at line 3 of models/t.yml cannot be 5"),
        ({"models/t.yml": VERSIONS.replace("2.1", "1")}, "lists a version twice"),
        ({"models/t.yml": "models: [{name: orders, versions: [1]}]"}, "is not a list of versions"),
        ({"models/orders_v2.sql": model()}, "both define orders"),
    ],
)
def test_a_mistake_in_versions_fails_with_its_place(tmp_path, files, expected):
    with pytest.raises(IncrementalError, match=expected):
        parse(tmp_path, {**SHOP, **files})


def test_a_unit_test_runs_before_each_version_that_it_includes(tmp_path):
    tests = "unit_tests: [{name: u, model: orders, versions: {exclude: [1]}, given: [], expect: {rows: []}}]"
    tasks = waits(parse(tmp_path, {**SHOP, "models/a.yml": tests}))
    assert {name for name in tasks if "unit_test" in name} == {"orders_v2.unit_test", "orders_v2_1.unit_test"}
