"""How an auto run chooses its method, and how it fits the other options."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from airflow_incremental import IncrementalError, IncrementalHook
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition

TOTALS = "select g, sum(x) as total from src group by 1"


@pytest.fixture
def auto(db, run):
    db.execute("""create table src (id int primary key, g text, x int);
        insert into src values (1, 'a', 10), (2, 'a', 20), (3, 'b', 30)""")
    return partial(run, incremental_strategy="auto")


@pytest.fixture
def plan(hook):
    return lambda sql: hook.dry_run(Definition(Template.load(sql), "t", {"incremental_strategy": "auto"}))


def assert_equal(db, sql, table="t"):
    assert sorted(db.column(f"select q::text from {table} q")) == sorted(db.column(f"select q::text from ({sql}) q"))


def written(result):
    return result.method, result.rows_inserted, result.rows_updated, result.rows_deleted


def test_the_three_methods_are_logged_and_recorded(db, auto, log):
    assert written(auto(TOTALS)) == ("full", 2, 0, 0)
    assert written(auto(TOTALS)) == ("skipped", 0, 0, 0)
    db.execute("update src set x = 11 where id = 1")
    result = auto(TOTALS)
    assert (written(result), result.source_changes) == (("partial", 1, 0, 1), {"public.src": 1})
    assert "Rows changed in the sources: public.src 1" in log
    assert db.column("select resume->>'method' from _incremental_runs order by id") == ["full", "skipped", "partial"]


def test_a_skipped_run_reads_no_source(db, auto):
    auto(TOTALS)
    scans = "select 1 / (sum(seq_scan + idx_scan) = 0)::int from pg_stat_xact_user_tables where relname = 'src'"
    assert auto(TOTALS, post_hook=scans).method == "skipped"


@pytest.mark.parametrize("sql", ["select * from src", TOTALS, "select * from src where random() < 2"])
def test_equal_rows_are_not_rewritten(db, auto, sql):
    auto(sql)
    before = db.rows("select ctid, xmin::text from t where g = 'b'")
    db.execute("update src set x = x + 1 where g = 'a'; update src set x = x where g = 'b'")
    auto(sql)
    assert_equal(db, sql)
    assert db.rows("select ctid, xmin::text from t where g = 'b'") == before


@pytest.mark.parametrize(
    ("setup", "sql", "reason"),
    [
        ("", "select id, random() < 2 as r from src", "calls random()"),
        ("", "select id from src where now() > '2000-01-01'", "reads the clock"),
        ("", "select id, now()::date as day from src", "reads the clock"),
        ("", "select id from src where '{{ run_started_at }}' > timestamptz '2000-01-01'", "reads the clock"),
        ("", "select id, current_setting('port') from src", "calls current_setting()"),
        ("", "select id, xmin::text as version from src", "system column"),
        ("", "select count(*) > 0 as some from pg_class", "system catalog"),
        ("", "select id from src where 'now'::text::timestamptz > '2000-01-01'", "reads the clock"),
        (
            "create function f(at timestamptz default now()) returns bool immutable return at > '2000-01-01Z'",
            "select id, f() from src",
            "calls now()",
        ),
        ("alter table src enable row level security", "table src", "row security"),
        ("", "select 1 as one", "reads no table"),
        ("create materialized view m as table src", "table m", "materialized view public.m"),
        ("create function f() returns int stable return (select max(x) from src)", "select id, f() from src", "f()"),
        (
            """create function inner_f() returns int immutable language sql as 'select max(x) from src';
               create function f() returns int immutable language plpgsql as 'begin return inner_f(); end'""",
            "select id, f() from src",
            "inner_f(), which may read tables",
        ),
    ],
)
def test_what_no_trigger_sees_is_always_full(db, auto, setup, sql, reason):
    db.execute(setup or "select")
    assert reason in auto(sql).reason
    result = auto(sql)
    assert (result.method, result.rows_inserted) == ("full", 0)
    assert reason in result.reason
    assert db.value("select count(*) from pg_trigger where tgrelid = 'src'::regclass") == 0


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("select max(x) from src", "no GROUP BY"),
        ("select id from src order by x desc limit 1", "LIMIT"),
        ("select id, rank() over (order by x) from src", "PARTITION BY"),
        ("select g, sum(x) from src group by rollup (g)", "ROLLUP"),
        ("select distinct on (g) g, generate_series(1, 2) from src order by g, x", "set-returning"),
        (
            "select unnest('{1,2}'::int[]), count(*) over (partition by unnest('{1,2}'::int[])) from src",
            "set-returning",
        ),
        (" union all ".join(["table src"] * 250), "deep"),
        ("select to_jsonb(s) from src s", "whole row"),
        ("select array_agg(x) as xs from (select * from src order by x desc) s group by g", "ORDER BY of a subquery"),
        ("with recursive r(n) as (select min(x) from src union select n + 9 from r where n < 50) table r", "recursive"),
        ("select id from src where x <> " + "x + " * 400 + "1", "too deep"),
    ],
    ids=lambda value: value[:20],
)
def test_a_query_without_a_rule_is_full_only_after_a_change(db, auto, sql, reason):
    auto(sql)
    assert auto(sql).method == "skipped"
    db.execute("insert into src values (4, 'a', 99)")
    result = auto(sql)
    assert result.method == "full"
    assert reason in result.reason
    assert_equal(db, sql)


def test_a_query_that_reads_its_target_is_full(db, auto):
    db.execute("create table t as select 1 as n")
    for _ in range(2):
        assert "its own target" in auto("select n + 1 as n from t").reason
    assert db.column("table t") == [3]


@pytest.mark.parametrize(
    "change",
    [
        "create or replace view v as select id, twice(x) + 1 as y, mood, at from src",
        "create or replace function twice(int) returns int immutable language plpgsql as 'begin return $1 * 3; end'",
        "alter type mood rename value 'ok' to 'fine'",
        "do $$ begin execute format('alter database %I set timezone = ''Asia/Tokyo''', current_database()); end $$",
        "update t set y = 0",
        "delete from t",
        """do $$ begin execute (select 'truncate ' || min(oid::regclass::text) from pg_class
           where relname ~ '^intermediate_' and relkind = 'r'); end $$; update src set x = 1""",
        "delete from _incremental_runs",
        "delete from _incremental_runs where id = (select max(id) from _incremental_runs)",
    ],
)
def test_a_change_behind_the_query_or_in_the_target_is_noticed(db, auto, change):
    db.execute("""
        create type mood as enum ('ok');
        alter table src add mood mood default 'ok', add at timestamptz default '2024-01-01 20:00Z';
        create function twice(int) returns int immutable language plpgsql as 'begin return $1 * 2; end';
        create view v as select id, twice(x) as y, mood, at from src""")
    sql = "select mood::text, at::date, sum(y) as y from v group by 1, 2"
    auto(sql)
    db.execute("update src set x = x + 1")
    assert auto(sql).method == "partial"
    db.execute(change)
    assert auto(sql).method == "full"
    fresh = db.connect(autocommit=True).cursor()
    fresh.execute(sql)
    assert db.rows("table t") == fresh.fetchall()
    assert auto(sql).method == "skipped"


def test_a_view_that_is_made_again_or_an_unread_column_changes_nothing(db, auto):
    db.execute("create view v as select g, x from src where current_date > '2000-01-01'")
    auto("table v")
    db.execute("""drop view v; create view v as select g, x from src where current_date > '2000-01-01';
        alter table src add note text; insert into src values (4, 'c', 1)""")
    result = auto("table v")
    assert result.method == "partial", result.reason


@pytest.mark.parametrize("stamp", ["now()", "current_timestamp", "'{{ run_started_at }}'::timestamptz"])
def test_the_time_of_the_run_stamps_the_rows_that_are_written(db, auto, stamp):
    sql = f"with final as (select g, max(x) as top, {stamp} as loaded_at from src group by 1) select * from final"
    auto(sql)
    assert auto(sql).method == "skipped"
    db.execute("update src set x = 99 where id = 1")
    assert written(auto(sql)) == ("partial", 1, 0, 1)
    assert db.column("select g from t where loaded_at > (select min(loaded_at) from t)") == ["a"]
    db.execute("delete from t where g = 'a'")
    assert written(auto(sql)) == ("full", 1, 0, 0)


def test_batch_timestamp_column(db, auto):
    auto(batch_timestamp_column="at")
    db.execute("update src set x = 0 where id = 2")
    assert written(auto(batch_timestamp_column="at")) == ("partial", 1, 0, 1)
    assert db.column("select id from t where at > (select min(at) from t)") == [2]


def test_with_a_key_rows_are_updated_and_the_key_is_checked(db, auto):
    sql = "select x, id from src"
    auto(sql, unique_key="x")
    db.execute("create table child (x int references t (x)); insert into child values (10)")
    db.execute("update src set id = 7 where id = 1; delete from src where id = 3")
    assert written(auto(sql, unique_key="x")) == ("partial", 0, 1, 1)
    db.execute("insert into src values (8, 'c', 20)")
    with pytest.raises(IncrementalError, match="1 key occurs more than once"):
        auto(sql, unique_key="x")
    db.execute("update src set x = 21 where id = 8")
    assert written(auto(sql, unique_key="x")) == ("partial", 1, 0, 0)
    assert_equal(db, sql)


@pytest.mark.parametrize("exists", [False, True])
def test_even_identical_rows_break_a_key(auto, exists):
    if exists:
        auto("select g from src")
    with pytest.raises(IncrementalError, match="1 key occurs more than once"):
        auto("select g from src", unique_key="g")


@pytest.mark.parametrize("view", ["select", "create view reader as select id from t"])
@pytest.mark.parametrize(
    "sql", ["select id, g from src", "select id, x::smallint from src", "select id, to_json(x) x from src"]
)
def test_the_columns_follow_the_query(db, auto, sql, view):
    auto("select id, x from src")
    db.execute(view)
    assert auto(sql).mode == "full_refresh"
    db.execute(f"create view expected as {sql}; update src set x = 5, g = 'z' where id = 1")
    assert db.types() == db.types("expected")
    assert auto(sql).method == "partial"
    assert_equal(db, sql)
    assert db.value("select count(*) from pg_indexes where tablename = 't'") == 1


def test_a_new_order_of_columns_is_followed(db, auto):
    auto("select id, x from src")
    auto("select x, id from src")
    assert list(db.types()) == ["x", "id"]


def test_a_chain_passes_only_differences_and_rebuilds_by_swapping(db, auto, log):
    down = partial(auto, "select count(*), sum(total) from t", target="u")
    auto(TOTALS), down()
    db.execute("update src set x = 0 where id = 3")
    auto(TOTALS)
    assert down().source_changes == {"public.t": 2}
    assert auto(TOTALS, full_refresh=True).method == "full"
    assert "Building a new table to swap in" in log
    assert down().reason.startswith("public.t was rebuilt")
    assert db.rows("table u") == [(2, 30)]


def test_a_failed_check_loses_no_change(db, auto):
    auto(TOTALS, checks=["total < 100"])
    db.execute("update src set x = 500 where id = 3")
    with pytest.raises(IncrementalError, match="a check failed"):
        auto(TOTALS, checks=["total < 100"])
    db.execute("update src set x = 50 where id = 3")
    assert auto(TOTALS, checks=["total < 100"]).method == "partial"
    assert_equal(db, TOTALS)
    with pytest.raises(IncrementalError, match="a check failed"):
        auto(TOTALS, checks=["total < 40"])


def test_hooks_are_written_as_for_a_table(db, auto):
    hooks = {
        "pre_hook": "insert into src select max(id) + 1, 'pre', 1 from src",
        "post_hook": [
            "create index on {{ this }} (total)",
            "{% if not is_incremental() %}insert into src select max(id) + 1, 'post', 1 from src{% endif %}",
        ],
    }
    auto(TOTALS, **hooks)
    indexes = db.column("select indexrelid from pg_index where indrelid = 't'::regclass")
    assert [auto(TOTALS, **hooks).method for _ in range(2)] == ["partial"] * 2
    assert db.rows("select * from t where g in ('pre', 'post') order by g") == [("post", 2), ("pre", 3)]
    assert db.column("select indexrelid from pg_index where indrelid = 't'::regclass") == indexes


def test_partitions_indexes_and_grants(db, auto, make_role):
    sql, role = "select id, date '2024-01-01' + x as day from src", make_role()
    options = {"partition_by": {"column": "day"}, "indexes": [{"columns": ["id"]}], "grants": {"select": [role]}}
    auto(sql, **options)
    db.execute("update src set x = 70 where id = 1")
    assert written(auto(sql, **options)) == ("partial", 1, 0, 1)
    assert auto(sql, **options).method == "skipped"
    assert_equal(db, sql)
    assert db.value("select has_table_privilege(%s, 't', 'select')", [role])


def test_another_strategy_takes_the_table_over_and_gives_it_back(db, auto, run):
    auto()
    db.execute("update src set x = 0")
    run(unique_key="id")
    assert db.value("select count(*) from pg_indexes where indexdef like '%%hash_record%%' and tablename = 't'") == 0
    db.execute("delete from src where id = 1")
    assert written(auto()) == ("full", 0, 0, 1)


def test_a_row_that_came_and_went_cannot_fail_the_run(db, auto):
    auto("select 60 / x as share from src")
    db.execute("insert into src values (4, 'c', 0); update src set x = 1 where id = 4")
    auto("select 60 / x as share from src")
    assert_equal(db, "select 60 / x from src")


def test_ties_in_an_inner_window_leave_one_row_a_key(db, auto):
    sql = """select id from (select *, row_number() over (partition by g) as n from src) s where n = 1"""
    auto(sql)
    for change in ("update src set x = 0 where id = 1", "delete from src where id = 2", "update src set x = 1"):
        db.execute(change)
        assert auto(sql).method == "partial"
        assert sorted(db.column("select g from t left join src using (id)")) == ["a", "b"]


def test_a_group_shows_a_spelling_that_one_of_its_rows_has(db, auto):
    db.execute("create table prices as values (1, 1.0), (2, 1.00)")
    sql = "select column2, count(*) from prices group by 1"
    for gone in (1, 2):
        auto(sql)
        db.execute(f"delete from prices where column1 = {gone}")
        assert auto(sql).method == "partial"
        assert_equal(db, sql)
        db.execute("insert into prices values (1, 1.0)")


def test_a_missing_index_or_a_large_change_makes_it_full(db, auto, plan):
    db.execute("create table big as select id, id % 2000 as g, 1 as x from generate_series(1, 150000) id; analyze big")
    sql, change = "select g, max(x) from big group by 1", "update big set x = x + 1 where id = 5"
    auto(sql)
    db.execute(change)
    planned, result = plan(sql), auto(sql)
    assert (planned.method, planned.reason) == (result.method, result.reason)
    assert result.method == "full"
    assert "CREATE INDEX ON public.big (g)" in result.reason
    db.execute(result.reason.partition("This would help: ")[2])
    db.execute(change)
    assert (plan(sql).method, auto(sql).method) == ("partial", "partial")
    db.execute("update big set x = 99 where id < 9000")
    assert "8,999 rows have changed" in auto(sql).reason
    assert_equal(db, sql)


def test_a_fresh_target_needs_no_statistics(db, auto):
    db.execute("create table big as select generate_series(1, 100000) as id; analyze big")
    auto("table big")
    db.execute("delete from big where id <= 500")
    assert written(auto("table big")) == ("partial", 0, 0, 500)


def test_plan_changes_nothing(db, auto, plan):
    assert plan(TOTALS).method == "full"
    assert db.tables() == ["src"]
    auto(TOTALS)
    assert plan(TOTALS).method == "skipped"
    db.execute("update src set x = 0")
    assert (plan(TOTALS).method, plan(TOTALS).source_changes) == ("partial", {"public.src": 3})
    assert auto(TOTALS).method == "partial"
    assert_equal(db, TOTALS)


@pytest.mark.parametrize(
    "reload",
    [
        "truncate src; insert into src values (9, 'z', 9)",
        "create table new as select 9 as id, 'z' as g, 9 as x; drop table src; alter table new rename to src",
    ],
)
def test_a_source_that_is_reloaded_while_the_run_waits_is_not_seen_empty(db, auto, reload):
    auto(TOTALS)
    db.execute("update src set x = 0")
    loader = db.begin(reload)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(auto, TOTALS)
        db.wait_for("select count(*) from pg_locks where not granted and relation = 'src'::regclass")
        loader.commit()
        running.result()
    assert db.rows("table t") == [("z", 9)]


def test_a_run_that_waited_sees_the_one_before(db, auto):
    auto(TOTALS)
    db.execute("update src set x = x + 1")
    gate = db.begin("select pg_advisory_xact_lock(1)")

    def run():
        options = {"incremental_strategy": "auto", "post_hook": "select pg_advisory_xact_lock(1)"}
        return IncrementalHook("warehouse").materialize(sql=TOTALS, target="t", **options).method

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(run), pool.submit(run)]
        db.wait_for("""select count(*) = 2 from pg_locks
            where not granted and database = (select oid from pg_database where datname = current_database())""")
        gate.commit()
        assert sorted(each.result() for each in running) == ["partial", "skipped"]
    assert_equal(db, TOTALS)


def test_a_rebuild_does_not_undo_a_revoke_that_its_snapshot_hides(db, auto, make_role):
    role = make_role()
    auto()
    db.execute(f"grant select on t to {role}")
    gate = db.begin("select pg_advisory_xact_lock(1)")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(auto, full_refresh=True, pre_hook="select pg_advisory_xact_lock(1)")
        db.wait_for("""select count(*) from pg_locks
            where not granted and database = (select oid from pg_database where datname = current_database())""")
        db.execute(f"revoke select on t from {role}")
        gate.commit()
        with pytest.raises(IncrementalError, match="grants changed"):
            running.result()
    auto(full_refresh=True)
    assert not db.value("select has_table_privilege(%s, 't', 'select')", [role])


def test_intermediates_work_in_a_database_that_publishes_all_tables(db, auto):
    db.execute("create publication everything for all tables")
    auto(TOTALS)
    db.execute("update src set x = 0")
    assert auto(TOTALS).method == "partial"
    assert_equal(db, TOTALS)


def test_a_composite_value_joins_a_group_whose_key_is_null(db, auto):
    db.execute("""create type pair as (g text, id int); create table pairs as select (null, 4)::pair as p;
        insert into src values (4, null, 1)""")
    sql = "select s.* from pairs join (select g, id, max(x) from src group by 1, 2) s on p = row(s.g, s.id)"
    auto(sql)
    assert db.rows("table t") == [(None, 4, 1)]


@pytest.mark.parametrize(
    "change",
    ["alter type level add value 'high'", "create or replace function op(int, int) returns int immutable return 0"],
)
def test_what_a_function_names_is_watched_too(db, auto, change):
    db.execute("""create type level as enum ('low'); create function op(int, int) returns int immutable return $1 + $2;
        create operator ### (function = op, leftarg = int, rightarg = int);
        create function f(int) returns int immutable language plpgsql
            as 'begin return $1 ### cardinality(enum_range(null::level)); end'""")
    auto("select f(x) from src")
    assert auto("select f(x) from src").method == "skipped"
    db.execute(change)
    auto("select f(x) from src")
    assert_equal(db, "select f(x) from src")


def test_a_column_that_becomes_a_stamp_is_filled(db, auto):
    auto("select id, null::timestamptz as at from src")
    auto("select id, now() as at from src")
    assert db.value("select count(at) from t") == 3


def test_the_tables_own_key_spares_the_rows_that_refer_to_it(db, auto):
    auto()
    db.execute(
        "alter table t add primary key (id); create table child (id int references t); insert into child values (1)"
    )
    db.execute("update src set x = 0")
    result = auto()
    assert (result.rows_inserted, result.rows_updated, result.rows_deleted) == (0, 3, 0)


def test_a_hook_that_meets_another_update_starts_over(db, auto):
    db.execute("create table audit as select 0 as n")
    other = db.begin("update audit set n = n + 1")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(auto, post_hook="update audit set n = n + 1")
        db.wait_for(
            "select count(*) from pg_stat_activity where wait_event = 'transactionid' and datname = current_database()"
        )
        other.commit()
        running.result()
    assert db.value("table audit") == 2


def test_wide_rows_with_many_patterns_of_nulls(db, auto):
    sparse = ", ".join(f"nullif(id >> {n % 8} & 1, 0) as c{n}" for n in range(600))
    db.execute(f"create table wide as select id, {sparse} from generate_series(1, 60) id")
    for sql in ("table wide", "select c0, c1, c2, c3, c4, c5, max(id) from wide group by 1, 2, 3, 4, 5, 6"):
        auto(sql)
        db.execute("update wide set id = id + 1")
        auto(sql)
        assert_equal(db, sql)


def test_the_reason_says_why_nothing_could_be_stored(db, auto):
    sql = "select distinct on ((g, x)) id from src order by (g, x), id"
    auto(sql)
    db.execute("delete from src where id = 1")
    assert "pseudo-type record" in auto(sql).reason
    assert_equal(db, sql)


def test_odd_names_and_texts_stay_text(db, auto):
    db.execute("""create table "a b" ("w" int, "c1" text, "x""y" text, image int, "t" int);
        insert into "a b" values (1, 'a', 'b', 1, 1)""")
    sql = """select w, c1 || ' SELECT q_0_ %s \\' as "wanted", max("x""y") as found, image, t
        from "a b" group by 1, 2, 4, 5"""
    auto(sql)
    db.execute("""update "a b" set c1 = 'x''y' """)
    assert auto(sql).method == "partial"
    assert_equal(db, sql)


@pytest.mark.parametrize(
    "option", [{"checkpoint_column": "id"}, {"hard_deletes": "delete"}, {"on_schema_change": "fail"}]
)
def test_options_that_make_no_sense_are_refused(auto, option):
    with pytest.raises(
        IncrementalError, match=f"{next(iter(option))}.* cannot be used with incremental_strategy='auto'"
    ):
        auto(**option)
