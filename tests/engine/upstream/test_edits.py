"""An edited view or function behind a query counts as a changed query."""

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition

pytestmark = pytest.mark.repeat_remotely

# With no margin for late rows, a run that resumes reads only the newest row.
MERGE = {"unique_key": "id", "checkpoint_column": "at", "lookback": "0 days"}
SCALED = "create or replace view inner_view as select id, at, amount * {} as amount from src"
SCALE = "create or replace function lib.scale(int) returns int language plpgsql as 'begin return $1 * {}; end'"
# What is edited, what stands on that, the query, and the name in the reason.
BEHIND = {
    "nested view": (SCALED, "create view v as table inner_view", "table v", "view public.inner_view"),
    "function": (SCALE, "select", "select id, at, lib.scale(amount) as amount from src", "function lib.scale()"),
    "function in a function in a view": (
        SCALE,
        """create function wrap(int) returns int language sql set search_path = lib as 'select scale($1)';
        create view v as select id, at, wrap(amount) as amount from src""",
        "table v",
        "function lib.scale()",
    ),
    "view in a function": (
        SCALED,
        "create function listed() returns setof src language plpgsql as 'begin return query table inner_view; end'",
        "select * from listed()",
        "view public.inner_view",
    ),
}


@pytest.fixture(autouse=True)
def source(db):
    db.execute("""
        create schema lib;
        create table src as select id, '2024-01-01'::timestamptz + id * interval '1 day' as at, 1 as amount
        from generate_series(1, 5) id""")


def check_edit_is_noticed(db, run, case):
    edited, above, sql, name = BEHIND[case]
    db.execute(f"{edited.format(1)}; {above}")
    run(sql, **MERGE)
    db.execute(edited.format(1))
    assert run(sql, **MERGE).reason == "the target has rows"
    db.execute(edited.format(100))
    assert f"the {name} behind the query changed" in run(sql, **MERGE).reason
    assert db.column("select distinct amount from t") == [100]
    assert run(sql, **MERGE).rows_read == 1


def test_an_edited_view_has_all_rows_read_once(db, run):
    check_edit_is_noticed(db, run, "nested view")


@pytest.mark.parametrize("case", list(BEHIND)[1:])
def test_an_edit_is_found_through_functions(db, run, case):
    check_edit_is_noticed(db, run, case)


def test_the_reason_names_a_changed_query(run):
    run(**MERGE)
    assert "the query or its key changed" in run("select * from src where id > 0", **MERGE).reason


def test_what_is_made_again_alike_or_only_shares_a_name_is_no_change(db, run):
    view = "create view v as select id, at, wrap(amount) as amount from src"
    db.execute(f"""{SCALE.format(1)}; {SCALE.format(1).replace("lib.", "")};
        create function wrap(int) returns int language sql as 'select scale($1)'; {view}""")
    run("table v", **MERGE)
    db.execute(f"drop view v; {view}; {SCALE.format(2)}")
    assert run("table v", **MERGE).rows_read == 1


def test_an_edit_outlasts_a_backfill(db, run):
    db.execute(SCALED.format(1))
    run("table inner_view", **MERGE)
    db.execute(SCALED.format(100))
    run("table inner_view", backfill=("2024-01-01", "2024-01-03"), **MERGE)
    run("table inner_view", **MERGE)
    assert db.column("select distinct amount from t") == [100]


def test_an_append_without_a_key_refuses_to_mix_old_and_new_logic(db, run):
    db.execute(SCALED.format(1).replace("* 1", "* case when id = 5 then 1 else 2 end"))
    run("table inner_view", checkpoint_column="at")
    db.execute(SCALED.format(1))
    with pytest.raises(IncrementalError, match="rebuild the table with full_refresh"):
        run("table inner_view", checkpoint_column="at")


def test_what_an_earlier_release_stored_costs_no_full_read(db, run):
    db.execute(SCALED.format(1))
    run("table inner_view", **MERGE)
    db.execute("update _incremental_runs set resume = resume - 'upstream' - 'note'")
    assert run("table inner_view", **MERGE).rows_read == 1
    db.execute(SCALED.format(100))
    assert run("table inner_view", **MERGE).rows_read == 5


@pytest.mark.needs_one_database
def test_a_view_model_may_hold_the_time_of_its_run(db, run):
    view = "select *, '{{ run_started_at }}' as loaded_at from src"
    for expected in (5, 1):
        run(view, "v", materialized="view")
        assert run("select id, at, amount from v", **MERGE).rows_read == expected
    run(f"{view} where id > 0", "v", materialized="view")
    assert run("select id, at, amount from v", **MERGE).rows_read == 5
    db.execute("create or replace view v as select *, 'by hand' as loaded_at from src")
    assert run("select id, at, amount from v", **MERGE).rows_read == 5


@pytest.mark.needs_one_database
@pytest.mark.parametrize(
    ("view", "sql", "read"),
    [
        ("select *, '{{ ds }}' as loaded_on from src", "select id, at from v", 1),
        ("select * from src where at < '{{ ds }}'", "select id, at from v", 3),
        ("select * from src where at < '{{ ds }}'", "select id, id as at from v", 4),
        ("select * from src where at < '{{ ds }}'", "select id, at from v union all select 0, '2025-01-01'", 5),
    ],
)
def test_a_run_s_date_in_a_view_model_is_a_change_only_where_it_picks_older_rows(hook, run, view, sql, read):
    for ds in ("2024-01-04T00:00Z", "2024-01-06T00:00Z"):
        hook.run(Definition(Template.load(view), "v", {"materialized": "view"}, context={"ds": ds}))
        result = run(sql, **MERGE)
    assert result.rows_read == read
