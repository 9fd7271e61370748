"""A project's `table` models under `auto=True` and `--auto`."""

import pytest
from harness.paths import DAGS

from airflow_incremental import IncrementalError
from airflow_incremental.cli import loading
from airflow_incremental.hooks.incremental import IncrementalHook
from airflow_incremental.internals import manual_run
from tests.support.cli import incremental
from tests.support.projects import DBT, model, parse

TABLE = "materialized='table'"
TWINS = "select id, kind, at from raw.events, generate_series(1, 2)"


def methods(results):
    return {name: result["method"] for name, result in results.items()}


def contents(db, table):
    return list(db.types(table).items()), db.rows(f"select t::text from {table} t order by 1")


def assert_same_as_tables(db, build, names):
    build(line="--schema plain")
    for name in names:
        assert contents(db, f"dw.{name}") == contents(db, f"plain.{name}"), name


def test_tables_pass_differences_down_through_views_and_ephemeral_models(db, build):
    db.execute("""insert into raw.events select n, 'kind ' || n % 100, now() from generate_series(2, 5000) n;
        create index on raw.events (id); analyze""")
    files = {
        "dbt_project.yml": "name: shop\nmodels: {shop: {marts: {+materialized: table}}}",
        "models/staged.sql": "select id, kind from raw.events",
        "models/even.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('staged') }} where id % 2 = 0",
        "models/marts/kept.sql": "select * from {{ ref('even') }}",
        "models/marts/counts.sql": "select kind, count(*) from {{ ref('kept') }} group by 1",
    }
    assert methods(build(files, "--auto")) == {"staged": None, "kept": "full", "counts": "full"}
    assert methods(build(line="--auto")) == {"staged": None, "kept": "skipped", "counts": "skipped"}
    db.execute("delete from raw.events where id in (2, 3)")
    results = build(line="--auto")
    assert [(results[name]["method"], results[name]["source_changes"]) for name in ("kept", "counts")] == [
        ("partial", {"raw.events": 2}),
        ("partial", {"dw.kept": 1}),
    ]
    assert_same_as_tables(db, build, ["kept", "counts"])

    db.execute("delete from raw.events where id = 4")
    assert build(line="--auto --full-refresh --select kept")["kept"]["mode"] == "full_refresh"
    build(line="--auto")
    assert_same_as_tables(db, build, ["kept", "counts"])


def test_what_dbt_ignores_on_a_table_stays_ignored(db, build):
    project = """
        name: shop
        models:
          +materialized: table
          +unique_key: id
          +incremental_strategy: microbatch
          +event_time: at
          +batch_size: day
          +begin: "2024-01-01"
          +lookback: 3
          +on_schema_change: fail
          +full_refresh: false
          +merge_update_columns: [kind]
          +incremental_predicates: ["false"]
          +hard_deletes: invalidate
          +partition_by: [day]"""
    build({"dbt_project.yml": project, "models/t.sql": "select * from raw.events, generate_series(1, 2)"}, "--auto")
    db.execute("alter table raw.events add note text; insert into raw.events values (2, 'b', now(), 'new')")
    assert build(line="--auto --backfill-start 2024-01-01 --backfill-end 2024-01-02")["t"]["method"] == "full"
    assert_same_as_tables(db, build, ["t"])


def test_what_a_table_takes_in_a_plain_folder_gives_the_same_table(db, build, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_APP", db.url)
    configs = {
        "idle": "on_schema_change='append_new_columns', event_time='at', hard_deletes='ignore'",
        "shaped": "indexes=[{'columns': ['kind']}], unlogged=true, checks=['id > 0'], grants={'select': 'public'}",
        "parted": "partition_by={'column': 'at'}",
        "indexed": "post_hook='create index on {{ this }} (id)'",
        "edited": "post_hook='update {{ this }} set id = id * 10'",
        "widened": "post_hook='alter table {{ this }} add extra int'",
        "guarded": "post_hook='{% if is_incremental() %} delete from {{ this }} {% endif %}'",
        "dropped": "pre_hook='drop table if exists {{ this }}'",
        "keyed": "unique_key='id'",
        "remote": "source_conn_id='app'",
    }
    build({f"{name}.sql": f"{{{{ config({TABLE}, {each}) }}}} {TWINS}" for name, each in configs.items()}, "--auto")
    db.execute("insert into raw.events values (2, 'b', '2024-06-01')")
    results = build(line="--auto --backfill-start 2024-01-01 --backfill-end 2024-01-02")
    assert {name for name, method in methods(results).items() if method is None} == {"keyed"}
    assert_same_as_tables(db, build, configs)


@pytest.mark.parametrize(
    "columns", ["id::bigint, kind", "id::smallint, kind", "kind, id", "id, kind::varchar(9)", "id, null as kind"]
)
def test_the_columns_follow_an_edited_model(db, build, columns):
    build({"t.sql": f"{{{{ config({TABLE}) }}}} select id, kind from raw.events"}, "--auto")
    build({"t.sql": f"{{{{ config({TABLE}) }}}} select {columns} from raw.events"}, "--auto")
    assert_same_as_tables(db, build, ["t"])


def test_templates_and_selectors_still_see_a_table(db, build):
    sql = """{{ config(materialized='table') }}
        select '{{ config.get("materialized") }} {{ model.config.materialized }} {{ is_incremental() }}' as seen
        from raw.events"""
    build({**DBT, "models/t.sql": sql}, "--auto")
    db.execute("insert into raw.events values (2)")
    assert build(line="--auto --select config.materialized:table")["t"]["method"]
    assert db.column("table dw.t") == ["table table False"] * 2


def test_a_project_can_go_over_to_auto_and_back(db, build):
    files = {
        **DBT,
        "models/a.sql": f"{{{{ config({TABLE}) }}}} select id from raw.events",
        "models/b.sql": model("a", config=TABLE),
    }
    build(files)
    for number, line in enumerate(["--auto", "--auto", "", "--auto"], start=2):
        db.execute(f"insert into raw.events values ({number})")
        assert bool(build(line=line)["b"]["method"]) == bool(line)
        assert db.column("select id from dw.b order by 1") == list(range(1, number + 1))


def test_a_model_can_ask_for_auto_itself_among_inherited_options(db, build):
    files = {
        "dbt_project.yml": "name: shop\nmodels: {+on_schema_change: fail, +merge_exclude_columns: [at], +lookback: 2}",
        "models/t.sql": "{{ config(materialized='incremental', incremental_strategy='auto') }}" + TWINS,
    }
    build(files)
    assert methods(build()) == {"t": "skipped"}
    assert db.value("select count(*) from dw.t") == 2


@pytest.mark.parametrize(("auto", "overrides"), [(True, {"b": {"auto": False}}), (False, {"a": {"auto": True}})])
def test_overrides_pick_the_models(db, tmp_path, auto, overrides):
    dag = parse(tmp_path, {f"{name}.sql": model(config=TABLE) for name in "ab"}, auto=auto, overrides=overrides)
    definitions = [loading.define(dag.get_task(name), manual_run(dag, None, {}))[1] for name in "ab"]
    assert [IncrementalHook("warehouse").dry_run(each).method for each in definitions] == ["full", None]


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (TABLE, {"auto": "maybe"}, "auto cannot be 'maybe'"),
        (TABLE, {"overrides": {"t": {"auto": "maybe"}}}, "auto cannot be 'maybe'"),
        (f"{TABLE}, incremental_strategy='merge'", {"auto": True}, "cannot be used with materialized='table'"),
        (f"{TABLE}, hard_deletes='delete'", {"auto": True}, "hard_deletes cannot be used"),
    ],
)
def test_a_mistake_is_an_error_when_the_dag_is_parsed(tmp_path, config, arguments, message):
    with pytest.raises(IncrementalError, match=message):
        parse(tmp_path, {"t.sql": model(config=config)}, **arguments)


def test_the_example_project(db, capfd):
    for _ in range(2):
        db.execute((DAGS / "sql/sell_coffee.sql").read_text())
        folder = ("--project-dir", str(DAGS / "cafe"), "--conn-id", "warehouse", "--schema", "cafe")
        done = incremental(capfd, "run", *folder, "--auto", "--tests")
        assert done.code == 0, done.err
    assert db.rows("select sum(card)::text, sum(cash)::text from cafe.daily_takings") == [("35.20", "7.60")]
    assert db.value("select sum(fees)::text from cafe.daily_takings") == "0.52800"
    assert db.column("select strategy from cafe._incremental_runs where target = 'daily_takings'") == ["auto"] * 2
