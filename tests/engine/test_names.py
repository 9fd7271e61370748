"""Any legal name, and any way of saving a query, works on every path."""

from functools import partial

import pytest

from airflow_incremental import IncrementalError
from tests.support.database import quoted

pytestmark = pytest.mark.repeat_remotely

NAMES = ["Mixed Case", "100%s :x", "select", "заказы", 'a"b.c', "it's \\", "x" * 63, "я" * 31 + "x", "{x}", "model"]


@pytest.mark.parametrize("strategy", ["append", "merge", "delete+insert"])
@pytest.mark.parametrize("name", NAMES)
def test_awkward_names(db, run, name, strategy):
    word, other = quoted(name), name[:-1] + "2"
    target = f"{word}.{word}"
    db.execute(f"create table src as select 1 as {word}, 1 as {quoted(other)}")
    options = {
        "target": target,
        "incremental_strategy": strategy,
        "unique_key": None if strategy == "append" else name,
        "checkpoint_column": other,
        "indexes": [{"columns": [name, other]}],
        "on_schema_change": "sync_all_columns",
    }
    run(**options)
    db.execute(f"alter table src alter {word} type numeric; insert into src values (2.5, 2), (2.5, 2)")
    db.execute("delete from src where ctid = (select max(ctid) from src)")
    assert run(**options).rows_inserted == 1
    run(full_refresh=True, **options)
    db.execute(f"create view on_top as select * from {target}; insert into src values (3, 3)")
    run(full_refresh=True, **options)
    assert db.rows("select * from on_top order by 1") == db.rows("select * from src order by 1")


@pytest.mark.parametrize("name", ["place", "stored", "checkpoint", "top", "r", "t", "home", "age", "recent", "checked"])
def test_columns_named_like_the_provider_s_own(db, run, name):
    for target, options in enumerate(
        [{}, {"unique_key": name}, {"unique_key": name, "incremental_strategy": "delete+insert"}]
    ):
        for full_refresh in (False, False, True):
            sql = f"select 1 as {name} from generate_series(1, 2)"
            run(sql, target=f"t{target}", checkpoint_column=name, full_refresh=full_refresh, **options)
            db.execute(f"create or replace view v{target} as select * from t{target}")
    assert [db.value(f"select count(*) from t{n}") for n in range(3)] == [2, 1, 2]


@pytest.mark.parametrize(("output", "stored"), [("eventId", "eventid"), ('"eventId"', "eventId")])
def test_an_option_finds_a_column_as_written_or_as_folded(db, run, output, stored):
    for _ in range(2):
        run(f"select 1 as {output}", unique_key="eventId")
    assert (list(db.types()), db.value("select count(*) from t")) == ([stored], 1)


def test_a_table_is_found_as_written_or_as_folded(db, run):
    db.execute('create schema "Raw"; create table "Raw"."Orders" as select 1 as id; create table "Taken" (id int)')
    build = partial(run, materialized="table")
    assert build("select * from {{ source('Raw', 'Orders') }}", target="Shop.Orders").target == "shop.orders"
    assert build("select * from {{ source('SHOP', 'Orders') }}", target="Taken").target == 'public."Taken"'


@pytest.mark.needs_one_database
def test_a_target_without_a_schema(db, run, monkeypatch):
    db.execute("create schema dev")
    monkeypatch.setenv("PGOPTIONS", "-c search_path=dev")
    assert run("select 1 as id", incremental_strategy="append").target == "dev.t"
    assert run("select 1 as id", schema="prod", incremental_strategy="append").target == "prod.t"
    assert run("{{ config(schema='other', materialized='table') }} select '{{ this }}' as name").target == "other.t"
    assert db.value("select name from other.t") == '"other"."t"'


@pytest.mark.parametrize("target", [None, "", "a.b.c", 'a"; drop table x; --', "x" * 64, "_incremental_runs"])
def test_a_bad_target(db, run, target):
    with pytest.raises(IncrementalError, match=r"not a table name|63 bytes|holds the run history"):
        run("select 1 as id", target=target)
    assert db.tables() == []


@pytest.mark.parametrize(
    "text",
    [
        "select '5% :x' as v;",
        "select '5% :x' as v -- the end; really",
        "select '5% :x' as v; -- it's over\n/* a /* nested; */ comment */ ;\n",
        "\ufeff{{ config(\r\n  materialized='table') }}\r\nSELECT '5% :x'\r\n  AS v;\r\n",
        "-- first;\nwith \"a;\" as (select $q$;')$q$, E'\\';') (select '5% :x' as v)",
    ],
)
def test_a_query_as_people_save_it(db, run, tmp_path, text):
    file = tmp_path / "Model.SQL"
    file.write_bytes(text.encode())
    run(text, target="inline", materialized="table")
    run(str(file), target="saved", materialized="table")
    assert db.rows("select * from inline, saved") == [("5% :x", "5% :x")]
