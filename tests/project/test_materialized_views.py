"""Materialized views, and changes of materialization."""

import pytest

from airflow_incremental import IncrementalHook
from airflow_incremental.errors import IncrementalError
from tests.support.projects import DBT, model

EVENTS = "select id, kind from raw.events"
INDEXED = "indexes=[{'columns': ['id'], 'unique': true}]"


def view(sql=EVENTS, config=""):
    return {**DBT, "models/m.sql": f"{{{{ config(materialized='materialized_view', {config}) }}}} {sql}"}


def indexes(db):
    return sorted(
        each.split(" USING ")[1] for each in db.column("select indexdef from pg_indexes where tablename = 'm'")
    )


def oid(db):
    return db.value("select 'dw.m'::regclass::oid")


def test_it_is_refreshed_and_an_edit_replaces_it(db, build, cli):
    role = db.create_role("view_reader")
    config = f"{INDEXED}, grants={{'select': ['{role}']}}, post_hook='create index on {{{{ this }}}} (kind, id)'"
    build(view(config=config))
    db.execute("create view mine as select kind from dw.m; create index by_hand on dw.m (kind)")
    db.execute("insert into raw.events values (2, 'b')")
    first = oid(db)
    assert cli(command="verify").results["m"]["pending"] == 1
    assert cli(command="plan").results["m"]["rebuild"] == "the materialized view is refreshed"
    assert (build()["m"]["rows_inserted"], oid(db)) == (2, first)
    edited = view(f"{EVENTS} where id > 1", config)
    assert cli(edited, command="verify").failed
    build()
    second = oid(db)
    build(line="--full-refresh")
    assert len({first, second, oid(db)}) == 3
    assert db.rows("table mine") == [("b",)]
    assert indexes(db) == ["btree (id)", "btree (kind)", "btree (kind, id)"]
    assert db.value(f"select has_table_privilege('{role}', 'dw.m', 'select')")


def test_on_configuration_change_with_the_view_that_dbt_built(db, build, cli):
    db.execute(f"create schema dw; create materialized view dw.m as {EVENTS}")
    db.execute(f"create unique index {'f' * 32} on dw.m (id)")
    first, other = oid(db), "indexes=[{'columns': ['kind']}]"
    build(view(config=f"{INDEXED}, on_configuration_change='fail'"))
    assert "add (kind)" in cli(view(config=f"{other}, on_configuration_change='fail'")).log
    db.execute("insert into raw.events values (2, 'b')")
    result = build(view(config=f"{other}, on_configuration_change='continue'"))["m"]
    assert (result["rows_inserted"], len(result["warnings"]), indexes(db)) == (2, 1, ["btree (id)"])
    db.execute("insert into raw.events values (2, 'c')")
    build(view(config=other))
    assert (indexes(db), oid(db)) == (["btree (kind)"], first)


@pytest.mark.parametrize("materialized", ["table", "view"])
def test_the_model_under_it_is_rebuilt(db, build, materialized):
    def parent(columns):
        return {"models/parent.sql": f"{{{{ config(materialized='{materialized}') }}}} select {columns}"}

    build(view("select * from {{ ref('parent') }}", INDEXED) | parent("1 as id, 2 as n"))
    for columns, row in {"1 as id, 3 as n": (1, 3), "1 as id, 1.5 as n, 4 as m": (1, 1.5, 4), "5 as id": (5,)}.items():
        build(parent(columns))
        assert (db.rows("table dw.m"), indexes(db)) == ([row], ["btree (id)"])


def test_models_on_it_follow_a_correction(db, build):
    config = "materialized='incremental', incremental_strategy='merge', unique_key='id', checkpoint_column='at'"
    files = {
        "models/merged.sql": f"{{{{ config({config}) }}}} select * from {{{{ ref('m') }}}}",
        "models/auto.sql": "{{ config(materialized='table') }} select * from {{ ref('m') }}",
    }
    db.execute("insert into raw.events values (2, 'b', '2020-01-01')")
    build(view("table raw.events") | files, "--auto")
    db.execute("update raw.events set kind = 'c' where id = 2")
    build(line="--auto")
    assert [db.value(f"select kind from dw.{name} where id = 2") for name in ("merged", "auto")] == ["c", "c"]


def test_a_model_goes_through_the_materializations(db, build, tmp_path):
    db.execute("create schema dw; create table dw.m as select 0 as id; create view mine as select id from dw.m")
    kinds = {"view": "v", "materialized_view": "m"}
    path = "view materialized_view incremental view seed materialized_view table materialized_view view table seed view"
    for number, kind in enumerate(path.split(), 1):
        (tmp_path / ("models/m.sql" if kind == "seed" else "seeds/m.csv")).unlink(missing_ok=True)
        sql = f"{{{{ config(materialized='{kind}') }}}} select {number} as id"
        build(DBT | ({"seeds/m.csv": f"id\n{number}"} if kind == "seed" else {"models/m.sql": sql}))
        assert db.value("select relkind from pg_class where oid = 'dw.m'::regclass") == kinds.get(kind, "r")
        assert db.rows("table mine") == [(number,)]


@pytest.mark.parametrize("materialized", ["table", "ephemeral"])
def test_a_former_view_does_not_hold_on_to_a_column(db, build, materialized):
    def files(kind, column):
        return {
            "models/parent.sql": f"{{{{ config(materialized='table') }}}} select 1 as {column}",
            "models/m.sql": model("parent", config=f"materialized='{kind}'").replace("select", f"select {column} as"),
            "models/child.sql": "select id from {{ ref('m') }}",
        }

    build(DBT | files("view", "old"))
    build(files(materialized, "new"))
    assert db.rows("table dw.child") == [(1,)]


def test_outside_a_dbt_project_a_strange_table_needs_a_full_refresh(db):
    def run(**options):
        IncrementalHook("warehouse").materialize(
            sql="select 1", target="m", materialized="materialized_view", **options
        )

    db.execute("create table m as select 0")
    with pytest.raises(IncrementalError, match="the target is a table that no recorded run built"):
        run()
    run(full_refresh=True)
    assert db.rows("table m") == [(1,)]


def test_what_dbt_would_not_replace_needs_a_full_refresh(db, cli):
    db.execute("create schema dw; create view dw.m as select 0 as id")
    assert "the model is a seed, but the target is a view that no" in cli(DBT | {"seeds/m.csv": "id\n1"}).log
    assert not cli(line="--full-refresh").failed
    assert db.rows("table dw.m") == [(1,)]


@pytest.mark.parametrize(
    ("names", "by_dbt"),
    [
        ("", True),
        ("{'dbt_scd_id': 'version', 'dbt_valid_to': 'until'}", False),
        ("{'dbt_scd_id': 'version', 'dbt_valid_to': 'until'}", True),
        # The later model has a column of that name too.
        ("{'dbt_scd_id': 'version', 'dbt_updated_at': 'at'}", True),
    ],
)
def test_a_snapshots_history_outlives_a_change_of_kind(db, cli, build, tmp_path, names, by_dbt):
    dating = f"unique_key='id', strategy='check', check_cols='all', snapshot_meta_column_names={names or {}}"
    build(DBT | {"snapshots/m.sql": f"{{% snapshot m %}}{{{{ config({dating}) }}}} {EVENTS} {{% endsnapshot %}}"})
    db.execute("update raw.events set kind = 'b'")
    build()
    history = db.rows("table dw.m order by kind")
    (tmp_path / "snapshots/m.sql").unlink()
    assert "a snapshot's history" in cli({"seeds/m.csv": "id\n1"}).log
    (tmp_path / "seeds/m.csv").unlink()
    if by_dbt:
        db.execute("drop table dw._incremental_runs")
    batches = "incremental_strategy='microbatch', event_time='at', batch_size='year', begin='2024-01-01'"
    for config in (f"'incremental', {batches}", "'view'", "'incremental', incremental_strategy='auto'", "'table'"):
        files = {"models/m.sql": f"{{{{ config(materialized={config}) }}}} select * from raw.events"}
        assert "a snapshot's history" in cli(files, "--full-refresh").log
    assert "a snapshot's history" in cli(command="plan").results["m"]["failure"]
    assert cli(line="--repair", command="verify").failed
    assert db.rows("table dw.m order by kind") == history

    db.execute("alter table dw.m rename to kept")
    for _ in range(2):
        build({"models/m.sql": "{{ config(materialized='table') }} table dw.kept"})
    build(files)
    assert db.column("select kind from dw.m") == ["b"]


@pytest.mark.parametrize(
    ("code", "later"), [("'a'", "now()"), ("array['a']", "now()"), ("md5('a')", "now() + interval '1 day'")]
)
def test_a_table_that_only_loses_its_times_is_no_snapshot(db, build, code, later):
    db.execute(f"""create schema dw;
        create table dw.m as select 7 as id, {code} as code, now() as a, {later} as b, null::timestamptz as c""")
    build(DBT | {"models/m.sql": f"{{{{ config(materialized='table') }}}} {EVENTS}"})
    assert db.rows("table dw.m") == [(1, "a")]
