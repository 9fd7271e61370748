# ruff: noqa: E501
"""dbt's source freshness, as tasks and as a command."""

import json

import pytest

from airflow_incremental.cli import loading
from airflow_incremental.errors import IncrementalError
from airflow_incremental.internals import manual_run
from tests.support.cli import incremental
from tests.support.projects import DBT, model, parse, waits, write

HOUR, DAY, WEEK = ("{count: 1, period: hour}", "{count: 1, period: day}", "{count: 7, period: day}")
READER = {**DBT, "models/m.sql": "select * from {{ source('shop', 'a') }}"}


def sources(source, **tables):
    listed = ", ".join(f"{{name: {name}, identifier: loads, {entry}}}" for name, entry in tables.items())
    return {"models/s.yml": f"sources: [{{name: shop, schema: raw, {source}, tables: [{listed}]}}]"}


@pytest.fixture
def check(db, tmp_path, capfd):
    db.execute("""
        create schema raw;
        create table raw.loads as select kind, now() - age::interval as at, now()::text as written
        from (values ('new', '2 hours'), ('old', '2 days'), ('wrong', '-9 years')) v(kind, age)""")

    def call(files, *more):
        folder = ["--project-dir", str(write(tmp_path, READER | files)), "--conn-id", "warehouse", "--schema", "dw"]
        done = incremental(capfd, "freshness", *folder, "--output", "json", *more)
        done.rows = {row["source"].removeprefix("shop."): row for row in json.loads(done.out or "[]")}
        done.statuses = {name: row["status"] for name, row in done.rows.items()}
        return done

    return call


@pytest.mark.parametrize("form", ["%s", "config: {%s}"])
def test_a_table_inherits_from_its_source(check, form):
    tables = {
        "a": "",
        "filtered": """freshness: {filter: "kind = 'old' -- why"}""",
        "lenient": f"freshness: {{warn_after: {WEEK}}}",
        "unwarned": "freshness: {warn_after: null}",
        "unchecked": "freshness: null",
        "expression": "loaded_at_field: loads.at - interval '1 day'",
        "queried": """loaded_at_query: "select min(at) from {{ this }};" """,
        "empty": "freshness: {filter: 'false'}",
        "eastern": "loaded_at_field: (at at time zone 'utc') + interval '9 hours'",
    }
    shared = f"loaded_at_field: at, freshness: {{warn_after: {HOUR}, error_after: {DAY}}}"
    done = check(sources(form % shared, **{name: form % entry for name, entry in tables.items()}))
    failed = dict.fromkeys(("filtered", "expression", "queried", "empty"), "fail")
    assert done.statuses == {"a": "warn", "lenient": "pass", "unwarned": "pass", "eastern": "pass", **failed}, done.err
    assert done.rows["filtered"]["detail"] == "the newest at is 2 days old, and error_after is 1 day"
    assert "shop.filtered" in done.code


def test_limits_may_come_from_the_project_file_and_a_warning_does_not_fail(check):
    project = f"name: shop\nsources: {{shop: {{+freshness: {{warn_after: {HOUR}}}}}}}"
    files = {"dbt_project.yml": project, "models/broken.sql": model("gone")}
    done = check(files | sources("loaded_at_field: at", a="freshness: {filter: 'true'}", b=""), "--select", "+m")
    assert (done.statuses, done.code) == ({"a": "warn"}, 0)
    default = {"selectors.yml": "selectors: [{name: usual, default: true, definition: 'source:shop.b'}]"}
    assert check(files | default).statuses == {"b": "warn"}


def test_mistakes_are_named_and_hide_no_other_table(check):
    tables = {
        "a": ("loaded_at_field: at", "the newest at is 2 hours old"),
        "undated": ("", "at line 1 of models/s.yml needs either loaded_at_field or loaded_at_query"),
        "text": ("loaded_at_field: written", "loaded_at_field in models/s.yml gives text"),
        "misspelt": ("loaded_at_field: ta", 'column "ta" does not exist'),
        "key": (f"loaded_at_field: at, freshness: {{warn_afer: {DAY}}}", "Did you mean 'warn_after'?"),
        "period": (
            "loaded_at_field: at, freshness: {warn_after: {count: 1}}",
            "warn_after at line 1 of models/s.yml cannot be",
        ),
    }
    done = check(sources(f"freshness: {{error_after: {DAY}}}", **{name: entry for name, (entry, _) in tables.items()}))
    assert done.statuses == dict.fromkeys(tables, "error") | {"a": "pass"}
    assert [name for name, (_, detail) in tables.items() if detail not in done.rows[name]["detail"]] == [], done.rows


def test_a_source_has_one_task_that_holds_back_nothing(tmp_path):
    files = READER | sources(f"loaded_at_field: at, freshness: {{error_after: {DAY}}}", a="", b="")
    assert waits(parse(tmp_path, files)) == {"m": [], "shop.freshness": []}
    assert parse(tmp_path, source_freshness=False).task_ids == ["m"]
    assert parse(tmp_path, select="m").task_ids == ["m"]
    assert parse(tmp_path, sources("loaded_at_field: at", a="")).task_ids == ["m"]


def test_its_task_waits_for_a_seed_that_fills_the_source(tmp_path):
    files = READER | sources(f"loaded_at_field: at, freshness: {{error_after: {DAY}}}", a="")
    assert waits(parse(tmp_path, files | {"seeds/loads.csv": "at"}, schema="raw"))["shop.freshness"] == ["loads"]


def test_the_runs_of_a_backfill_check_nothing(hook, tmp_path):
    dag = parse(tmp_path, READER | sources(f"loaded_at_field: at, freshness: {{error_after: {DAY}}}", a=""))
    task, context = loading.rendered(dag.get_task("shop.freshness"), manual_run(dag, None, {}))
    backfill = context["dag_run"].model_copy(update={"run_type": "backfill"})
    task.run_with(hook, {**context, "dag_run": backfill})
    with pytest.raises(IncrementalError, match="1 of 1 freshness checks failed"):
        task.run_with(hook, context)


def test_run_leaves_freshness_to_its_own_command(build):
    stale = f"sources: [{{name: shop, schema: raw, tables: [{{name: a, identifier: events, loaded_at_field: at - interval '2 days', freshness: {{error_after: {DAY}}}}}]}}]"
    assert list(build(READER | {"models/s.yml": stale}, "--tests")) == ["m"]
