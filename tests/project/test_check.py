# ruff: noqa: E501
"""`airflow incremental check`, with a connection that does not exist."""

import json
import shlex

import pytest

from tests.support.cli import incremental
from tests.support.docs import code_blocks
from tests.support.projects import DBT, write

BROKEN = {
    **DBT,
    "macros/own.sql": "{% macro tidy() %}\n{% if execute %}{{ adapter.vacuum(this) }}{% endif %}{% endmacro %}",
    "macros/open.sql": "{% macro never_closed() %}",
    "models/a.sql": "select *\nfrom {{ ref('gone') }}\njoin {{ ref('lost') }} using (id)",
    "models/b.sql": "{{ config(materialized='incremental',\nuniquekey='id',\nlookbak=1) }} select 1 as id",
    "models/c.sql": "select\n{{ cents(1) }}, {{ var('nowhere') }}",
    "models/d.sql": "{{ config(post_hook='{{ tidy() }}') }} select\n{{ dbt.nothing() }} {{ tidy() }}",
    "models/e.py": "def model(dbt, session): ...",
    "models/f.sql": "select * from {{ ref('g') }}",
    "models/g.sql": "select * from {{ ref('f') }}",
    "models/h.sql": "{{ config(materialized='lake') }} select 1",
    "models/i.sql": "select 1",
    "models/again/i.sql": "select 1",
    "models/bad.yml": "models:\n  - name: [",
    "models/good.yml": "models:\n  - name: nobody\n  - name: h\n    tests: [unheard_of]",
    "seeds/short.csv": "a,b\n1,2\n1,2,3\n",
}


@pytest.fixture
def check(tmp_path, capfd):
    def call(files, line="--output json"):
        folder = write(tmp_path, files)
        return incremental(capfd, "check", "--project-dir", str(folder), "--conn-id", "nowhere", *shlex.split(line))

    return call


def test_every_obstacle_is_listed_at_once_with_its_place_and_a_way_out(check):
    done = check(BROKEN)
    found = json.loads(done.out)
    expected = {
        "error": [
            "macros/open.sql",
            "models/bad.yml",
            "models/i.sql and models/again/i.sql both",
            "form a cycle",
            "ref('gone') at line 2 of models/a.sql",
            "ref('lost') at line 3 of models/a.sql",
            "'uniquekey' at line 2 of models/b.sql",
            "'lookbak' at line 3 of models/b.sql",
            "cents at line 2 of models/c.sql",
            "'nowhere'",
            "line 2 of models/d.sql: there is no macro dbt.nothing",
            "Python model is not supported, at line 1 of models/e.py",
            "'lake' is not supported, at line 1 of models/h.sql",
            "no test unheard_of",
            "line 3 of seeds/short.csv",
        ],
        "warning": ["line 2 of models/good.yml describes the model nobody", "adapter.vacuum at line 2 of macros/own"],
    }
    for severity, parts in expected.items():
        causes = [each["cause"] for each in found if each["severity"] == severity]
        assert sorted(part for part in parts for cause in causes if part in cause) == sorted(parts), causes
        assert len(causes) == len(parts), "\n".join(causes)
    assert all(each["remedy"] for each in found)
    assert done.code == "\n15 obstacles."


def test_a_fault_that_stops_many_models_is_listed_once(check):
    files = {f"models/m{n}.sql": "select 1" for n in range(5)}
    done = check({**DBT, **files, "macros/m.sql": "{% macro postgres__create_view_as(r, s) %}{% endmacro %}"}, "")
    assert done.out.count("postgres__create_view_as") == 1
    assert "Affects m0, m1, m2 and 2 more." in done.out


def test_names_of_a_run_and_branches_for_other_databases_are_no_obstacle(check):
    sql = """{% set n = 1 %} select '{{ ds }}', {{ params.low }}, {{ n }}, {{ dbt.type_int() }}, {{ range(2) }}
        {% if target.type == 'bigquery' %} {{ adapter.get_bq_table(this) }} {% endif %}
        {% if extra is defined %} {{ extra }} {% endif %} {% for x in [1] %} {{ loop.index }} {% endfor %}"""
    done = check({**DBT, "models/a.sql": sql}, "")
    assert (done.out, done.code) == ("No obstacles. The project makes 1 task.\n", 0)


@pytest.mark.parametrize("way_out", ["--exclude h", "--overrides '{h: {materialized: table}}'"])
def test_the_ways_out_work_on_the_command_line(check, way_out):
    files = {**DBT, "models/h.sql": BROKEN["models/h.sql"], "models/i.sql": "select 1"}
    assert check(files, "").code
    assert not check(files, way_out).code


def test_the_docs_show_what_it_prints(check):
    files = {
        **DBT,
        "models/orders.sql": "{{ config(materialized='incremental', uniquekey='id') }}\nselect {{ cents('amount') }}",
        "models/forecast.py": "def model(dbt, session): ...",
    }
    done = check(files, "")
    assert f"{done.out}{done.code}".strip() == code_blocks("docs/from-dbt.md", "text")[0].strip()


def test_what_would_fail_only_in_a_task_is_listed(check):
    files = {
        **DBT,
        "macros/m.sql": """{% macro m() %}{{ kit.star() }}{% endmacro %}
            {% test mine(model) %}{{ nope() }}{% endtest %}""",
        "models/a.sql": "select 1",
        "models/b.sql": "select * from {{ ref('a') }}",
        "models/c.sql": "select {{ m() }}",
        "models/d.sql": "select 1 {% if execute %} from {{ ref('a') }} {% endif %}",
        f"models/{'x' * 64}.sql": "select 1",
        "models/t.yml": """
            models: [{name: a, tests: [mine, unique: {column_name: id, store_failures: true, schema: null, alias: b}]}]
            unit_tests: [{name: u, model: b, given: [], expect: {rows: []}}]
            sources:
            - {name: s, tables: [name: t], loaded_at_query: "{{ gone() }}", freshness: {warn_after: {count: 1, period: day}}}""",
    }
    found = [f"{each['severity']} {each['cause']}" for each in json.loads(check(files).out)]
    errors = ["kit at line 1", "'nope' is", "63 bytes", "would replace public.b", "lacks this input", "gone at"]
    assert [sum(part in each and each.startswith("error") for each in found) for part in errors] == [1] * 6, found
    assert [each[:16] for each in found[6:]] == ["warning ref('a')"]


def test_what_only_a_run_defines_is_no_obstacle(check):
    files = {
        "dbt_project.yml": """
            name: shop
            on-run-start: "{% if execute %}{{ database_schemas[0] }}{% endif %} {{ schemas }}"
            on-run-end: "{% for each in results %}{% endfor %}" """,
        "macros/m.sql": "{% macro m() %}{% if execute %}{% set n = 1 %}{% endif %}{{ n }}{% endmacro %}",
        "models/a.sql": "select {{ m() }}, {{ graph.nodes }}, {{ selected_resources }}, {{ macros.ds_add(ds, 1) }}",
    }
    assert json.loads(check(files).out) == []


@pytest.mark.parametrize(
    ("files", "line", "expected"),
    [
        ({}, "--overrides '{a: {retries: x}}'", "'retries' type must be int"),
        ({}, "--overrides '{a: null, 1: {}}'", "the key '1' in overrides matches nothing"),
        ({}, "--defer-to ''", "schema cannot be ''"),
        (
            {f"tests/{'t' * 63}{n}.sql": "{{ config(store_failures=true) }} select 1" for n in (1, 2)},
            "",
            "would both store failures",
        ),
        (
            {
                "macros/m.sql": "{% macro collect_freshness() %}{% endmacro %}",
                "models/s.yml": "sources: [{name: s, tables: [name: t], loaded_at_field: at, freshness: {warn_after: {count: 1, period: day}}}]",
            },
            "",
            "own collect_freshness is not supported",
        ),
        (
            {
                "dbt_project.yml": "name: shop\nflags: {warn_error: true}",
                "selectors.yml": "selectors: [{name: s, definition: {union: [a, gone]}}]",
            },
            "--selector s",
            "makes NoNodesForSelectionCriteria an error",
        ),
    ],
)
def test_a_mistake_is_neither_passed_over_nor_a_traceback(check, files, line, expected):
    done = check({**DBT, "models/a.sql": "select 1", **files}, line)
    assert done.code
    assert expected in done.out
