"""A column that a post_hook adds is no difference between the query and the table."""

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition

ADD = "alter table {{ this }} add column big bool"
FILL = "update {{ this }} set big = true where n > 5"
KEYED = {"unique_key": "id"}
TABLE, AUTO = {"materialized": "table"}, {"incremental_strategy": "auto"}
POLICIES = ["ignore", "fail", "append_new_columns", "sync_all_columns", "full_refresh"]


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src (id int, n int); insert into src values (1, 1), (2, 9)")


@pytest.mark.parametrize(
    ("sql", "options"),
    [
        *((ADD, {**KEYED, "on_schema_change": policy}) for policy in POLICIES),
        ("/* я */ alter table t add if not exists big bool", KEYED),
        (f"{{% if not is_incremental() %}} {ADD} {{% endif %}}", KEYED),
        (f"do $$ begin {ADD}; exception when duplicate_column then null; end $$", KEYED),
        ({"sql": ADD, "transaction": False}, KEYED),
        (ADD, {**KEYED, "materialized": "snapshot", "strategy": "check", "check_cols": "all"}),
        (ADD, AUTO),
    ],
)
def test_later_runs_leave_it_alone(db, run, sql, options):
    run(post_hook=sql, **options)
    db.execute("insert into src values (3, 3); create view v as select id, big from t")
    for inserted in (1, 0):
        result = run(post_hook=sql, **options)
        assert (result.mode, result.schema_changes, result.rows_inserted) == ("incremental", [], inserted)
    run(post_hook=sql, full_refresh=True, **options)
    assert db.rows("table v order by 1") == [(1, None), (2, None), (3, None)]


@pytest.mark.parametrize("options", [TABLE, AUTO, {**KEYED, "full_refresh": True}])
@pytest.mark.parametrize(
    "sql",
    [
        [f"{ADD} default false check (big is not null)", FILL],
        f"{ADD}; {FILL}; update t set big = false where big is null; alter table t alter big set not null",
    ],
)
def test_where_dbt_would_build_anew_the_hook_finds_it_empty(db, run, sql, options):
    for _ in range(2):
        run(post_hook=sql, **options)
    constraints = "select conname from pg_constraint where conrelid = 't'::regclass order by 1"
    before = db.column(constraints)
    db.execute("create view v as select id, big from t; update src set n = 10 - n; insert into src values (3, 3)")
    run(post_hook=sql, **options)
    assert db.rows("table v order by 1") == [(1, True), (2, False), (3, False)]
    assert db.column(constraints) == before
    assert db.value("select max(attnum) from pg_attribute where attrelid = 't'::regclass") == 3


def test_an_edited_hook_keeps_it_and_a_removed_one_does_not(run, hook):
    run(post_hook=ADD, **KEYED)
    edited = Definition(Template.load("table src"), "t", {"post_hook": f"{ADD}; {FILL}", **KEYED})
    assert not hook.dry_run(edited).failure
    hook.run(edited)
    with pytest.raises(IncrementalError, match="big"):
        run(post_hook="select 1", **KEYED)


def test_once_the_query_returns_it_it_is_the_query_s(db, run):
    run(post_hook=ADD, **TABLE)
    db.execute("create view v as select big from t")
    run("select *, true as big from src", post_hook=ADD, **TABLE)
    assert db.column("table v") == [True, True]


@pytest.mark.parametrize("options", [TABLE, AUTO, KEYED])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("int generated always as (n * 2) stored", "int generated always as (n * 3) stored", [3, 27]),
        ("int default 1", "int default (1 + 2) * 3", [9, 9]),
        ("int; update t set x = n / 2.0", "float; update t set x = n / 2.0", [0.5, 4.5]),
    ],
)
def test_a_rebuild_follows_an_edited_definition(db, run, options, old, new, expected):
    for definition, full_refresh in ((old, False), (new, False), (new, options == KEYED)):
        run(post_hook=f"alter table t add x {definition}", full_refresh=full_refresh, **options)
    assert db.column("select x from t order by id") == expected


def test_under_a_view_a_default_can_change_and_a_type_cannot(db, run):
    run(post_hook="alter table t add x int default 1", **TABLE)
    db.execute("create view v as select x from t")
    run(post_hook="select 1; alter table t add x  INT default 2", **TABLE)
    assert db.column("table v") == [2, 2]
    with pytest.raises(IncrementalError, match="view v depends on column x"):
        run(post_hook="alter table t add x text default 2", **TABLE)
    run("select *, 3 as x from src", post_hook="alter table t add x text default 2", **TABLE)
    assert db.column("table v") == [3, 3]
