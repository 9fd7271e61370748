"""Corners of dbt that public projects rely on."""

from tests.support.projects import DBT, model, parse


def test_a_var_that_is_a_ref_is_text(build, db):
    files = {
        "dbt_project.yml": """{name: shop, vars: {input: "{{ ref('a') }}"}}""",
        "models/a.sql": model(),
        "models/b.sql": "select * from {{ var('input') if var('input') is string else ref(var('input') | first) }}",
    }
    build(files)
    assert db.rows("table dw.b") == [(1,)]


def test_render_takes_a_relation(build, db):
    build({**DBT, "models/a.sql": model(), "models/b.sql": "select * from {{ render(ref('a')) }}"})
    assert db.rows("table dw.b") == [(1,)]


def test_a_query_s_columns_are_known_to_a_macro_as_to_the_adapter(build, db):
    names = "{{ get_column_schema_from_query('table raw.events') | map(attribute='name') | join(' ') }}"
    build({**DBT, "models/a.sql": f"select '{names}' as names"})
    assert db.rows("table dw.a") == [("id kind at",)]


def test_a_result_s_types_turn_its_values_into_json(build, db):
    query = """
        {% set found = run_query("select 1, 1.5, true, null, 'a', timestamp '2024-01-02 03:04'") %}{% set values = [] %}
        {% for value in found[0] %}{% do values.append(found.column_types[loop.index0].jsonify(value)) %}{% endfor %}
        select '{{ tojson(values) }}' as plain"""
    build({**DBT, "models/a.sql": "{% if execute %}" + query + "{% endif %}"})
    assert db.rows("table dw.a") == [('[1, 1.5, true, null, "a", "2024-01-02T03:04:00"]',)]


def test_a_package_can_read_the_project_s_flags(build, db):
    files = {"dbt_project.yml": "{name: shop, flags: {use_colors: false}}"}
    build(files | {"models/a.sql": "select {{ execute and adapter.config.args.use_colors is false }} as is_off"})
    assert db.rows("table dw.a") == [(True,)]


def test_compile_tells_templates_that_nothing_is_built(cli, build, db):
    files = {**DBT, "models/a.sql": "select '{{ flags.WHICH }}' as command"}
    assert "select 'compile' as" in cli(files, command="compile").results["a"]["sql"]
    build()
    assert db.rows("table dw.a") == [("run",)]


def test_compile_goes_on_past_a_model_that_gives_no_sql_until_its_parent_is_built(cli):
    pivot = "{% for column in adapter.get_columns_in_relation(ref('a')) %}select 1 as n{% endfor %}"
    done = cli({**DBT, "models/a.sql": model(), "models/b.sql": pivot}, command="compile")
    assert not done.failed, done.log
    assert (done.results["a"]["sql"], done.results["b"]["sql"]) == ("select 1 as id", "")
    assert "the query is empty" in done.results["b"]["failure"]


def test_a_singular_test_may_be_described_again(tmp_path):
    entries = """
        data_tests:
          - {name: t, config: {severity: warn, limit: 5, tags: x}}
          - {name: t, config: {error_if: '>9', tags: [y]}}
          - {name: t, description: Last.}"""
    files = {**DBT, "models/a.sql": model(), "tests/t.sql": model("a"), "tests/t.yml": entries}
    (test,) = parse(tmp_path, files).get_task("a.test").reported_nodes
    assert [test.config.get(key) for key in ("severity", "limit", "error_if", "tags")] == [None, 5, ">9", ["x", "y"]]


def test_a_test_s_arguments_may_hold_its_config_and_its_column(cli):
    described = """
        models:
          - name: a
            columns:
              - name: id
                data_tests:
                  - not_null: {arguments: {where: id > 0}}
                  - unique: {column_name: other}
                  - unique: {arguments: {column_name: other, severity: warn, name: twins}}"""
    files = {**DBT, "models/a.sql": "select unnest(array[1, null]) as id, 7 as other", "models/a.yml": described}
    done = cli(files, "--tests")
    assert not done.failed, done.log
    assert all(line in done.log for line in ("PASS not_null_a_id", "PASS unique_a_id", "WARN twins"))
