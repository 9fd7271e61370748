"""A project's materialization that calls dbt's own."""

import json

import pytest

from airflow_incremental.errors import IncrementalError
from tests.support.projects import DBT, model, parse

OWN = "{% set built = dbt.materialization_table_default() %}"
COUNTING = """
    {% macro counted(kind) %}
        {% set built = dbt.get('materialization_' ~ kind ~ '_postgres', dbt['materialization_' ~ kind ~ '_default']) %}
        {% set built = built.call_macro() %}{# materialization_table_default, materialization_incremental_default #}
        {% do graph.counts.append(model.name ~ run_query('select count(*) from ' ~ built.relations[0])[0][0]) %}
        {{ return(built) }}
    {% endmacro %}
    {% materialization table, default %}{{ return(kit.counted.call_macro('table')) }}{% endmaterialization %}
    {% materialization incremental, default %}{{ return(kit.counted('incremental')) }}{% endmaterialization %}"""


def table(body, adapter="default"):
    return f"{{% materialization table, {adapter} %}}{body}{{% endmaterialization %}}"


@pytest.mark.parametrize("line", ["", "--auto"])
def test_it_runs_after_the_hooks_and_its_notes_reach_the_end(build, cli, db, line):
    settings = {
        "name": "shop",
        "flags": {"require_explicit_package_overrides_for_builtin_materializations": False},
        "on-run-start": "{% do graph.update({'counts': []}) if execute %}",
        "on-run-end": "insert into raw.counts values ('{{ graph.counts | sort | join(' ') if execute }}')",
    }
    files = {
        "dbt_project.yml": json.dumps(settings),
        "dbt_packages/kit/dbt_project.yml": "name: kit",
        "dbt_packages/kit/macros/counting.sql": COUNTING,
        "models/a.sql": model(config="materialized='table'"),
        "models/b.sql": model(
            config="materialized='incremental', incremental_strategy='append', "
            "post_hook='insert into {{ this }} values (2)'"
        ),
    }
    db.execute("create table raw.counts (noted text)")
    build(files, line)
    assert not cli(line=line, command="plan").failed
    build(line=line)
    assert db.rows("table raw.counts") == [("a1 b2",), ("a1 b4",)]


@pytest.mark.parametrize(
    "body",
    [
        "{% do run_query('set local timezone = 1') %}" + OWN,
        "{% set old = load_relation(this) %}" + OWN,
        "{% do config.set('unlogged', true) %}" + OWN,
        "{% if false %}" + OWN + "{% endif %}",
        OWN + OWN,
    ],
)
def test_one_that_could_build_another_table_fails_and_builds_none(cli, db, body):
    done = cli({**DBT, "macros/own.sql": table(body), "models/a.sql": model(config="materialized='table'")})
    assert "materialization at line 1 of macros/own.sql builds the model with custom logic" in done.log
    assert db.rows("select to_regclass('dw.a')") == [(None,)]


def test_one_for_postgres_wins_over_a_default_one(tmp_path):
    files = {
        **DBT,
        "macros/a.sql": table("create table", "adapter='postgres'"),
        "macros/b.sql": table(OWN),
        "models/a.sql": model(config="materialized='table'"),
    }
    with pytest.raises(IncrementalError, match=r"own table materialization is not supported, at line 1 of macros/a"):
        parse(tmp_path, files)


def test_a_package_s_macro_is_refused_with_the_way_out(tmp_path):
    files = {
        "dbt_project.yml": "{name: shop, dispatch: [{macro_namespace: dbt, search_order: [kit, dbt]}]}",
        "dbt_packages/kit/dbt_project.yml": "name: kit",
        "dbt_packages/kit/macros/m.sql": "{% macro default__get_delete_insert_merge_sql() %}{% endmacro %}",
        "models/a.sql": model(config="materialized='incremental', unique_key='id'"),
    }
    with pytest.raises(IncrementalError, match=r"kit/macros/m.sql.\nTake its package out of the search_order"):
        parse(tmp_path, files)
