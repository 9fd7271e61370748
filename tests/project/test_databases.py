"""A project's `generate_database_name` says where a model belongs."""

import pytest

from tests.support.projects import DBT, model


def project(body, name="generate_database_name"):
    return {
        **DBT,
        "macros/names.sql": f"{{% macro {name}(custom, node) %}}\n  {body}\n{{% endmacro %}}",
        "models/a.sql": model(config="materialized='table', database='archive'"),
        "models/b.sql": model("a"),
        "models/t.yml": "models: [{name: a, columns: [{name: id, tests: [unique]}]}]",
    }


@pytest.mark.parametrize("name", ["generate_database_name", "postgres__generate_database_name"])
def test_the_macro_brings_a_model_into_the_connections_database(db, cli, name):
    done = cli(project("{{ custom if target.database == 'production' else target.database }}", name), "--tests")
    assert not done.failed, done.log
    assert "PASS unique_a_id" in done.log
    assert db.rows("select id from dw.b") == [(1,)]


def test_a_model_that_the_macro_sends_elsewhere_is_not_built_here(db, cli):
    body = "{{ 'cold' if node.name == 'b' else default__generate_database_name(none, node) }}"
    done = cli(project(body))
    assert "b is in the database 'cold'" in done.log
    assert db.rows("select to_regclass('dw.a')::text, to_regclass('dw.b')") == [("dw.a", None)]
