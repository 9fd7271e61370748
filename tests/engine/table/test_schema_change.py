"""No stored or incoming value is rounded or cut."""

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.postgres.types import ColumnType

pytestmark = pytest.mark.repeat_remotely

TIMESTAMP = "timestamp without time zone"
WIDENING_MODES = ["ignore", "append_new_columns", "sync_all_columns"]


@pytest.fixture
def meet(db, run):
    """Store one value, then load another in a second row. Returns the column's type and both values as text."""

    def load(stored, incoming, mode="ignore"):
        run(f"select 1 as id, {stored} as v", unique_key="id")
        run(f"select 2 as id, {incoming} as v", unique_key="id", on_schema_change=mode)
        return db.types()["v"], *db.column("select v::text from t order by id")

    return load


@pytest.mark.parametrize(
    ("mode", "rows", "action"),
    [
        ("ignore", [(1,), (2,)], "skip"),
        ("append_new_columns", [(1, None), (2, "x")], "add"),
        ("sync_all_columns", [(1, None), (2, "x")], "add"),
        ("full_refresh", [(2, "x")], "rebuild"),
    ],
)
def test_a_new_column(db, run, mode, rows, action):
    run("select 1 as id", incremental_strategy="append")
    result = run("select 2 as id, 'x' as extra", on_schema_change=mode, incremental_strategy="append")
    assert db.rows("select * from t order by 1") == rows
    assert [(change.column, change.kind, change.action) for change in result.schema_changes] == [
        ("extra", "added", action)
    ]


@pytest.mark.parametrize(
    ("mode", "rows"),
    [("append_new_columns", [(1, "x"), (2, None)]), ("sync_all_columns", [(1,), (2,)]), ("full_refresh", [(2,)])],
)
def test_a_column_gone_from_the_query(db, run, mode, rows):
    run("select 1 as id, 'x' as extra", incremental_strategy="append")
    run("select 2 as id", on_schema_change=mode, incremental_strategy="append")
    assert db.rows("select * from t order by 1") == rows


@pytest.mark.parametrize(
    ("mode", "sql", "message"),
    [
        ("ignore", "select 2 as id", "column v .* is gone"),
        ("fail", "select 2 as id", "column v .* is gone"),
        ("fail", "select 2 as id, 1 as v, 1 as w", "column w .* is new"),
        ("fail", "select 2 as id, 1::bigint as v", "integer in the table and bigint in the query"),
    ],
)
def test_changes_that_are_refused(db, run, hook, mode, sql, message):
    run("select 1 as id, 1 as v", incremental_strategy="append")
    assert hook.diff_schema(sql=sql, target="t", on_schema_change=mode).failure
    with pytest.raises(IncrementalError, match=message):
        run(sql, on_schema_change=mode, incremental_strategy="append")
    assert db.rows("select * from t") == [(1, 1)]


@pytest.mark.needs_one_database
def test_a_rebuild_for_drift_renders_the_query_as_a_first_load(db, run):
    db.execute("create table src as select 1 as id")
    sql = "select * from src {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
    run(sql)
    db.execute("alter table src add extra int default 7")
    with pytest.raises(IncrementalError, match="allow_full_refresh is false"):
        run(sql, on_schema_change="full_refresh", allow_full_refresh=False)
    assert run(sql, on_schema_change="full_refresh").mode == "full_refresh"
    assert db.rows("select * from t") == [(1, 7)]


@pytest.mark.parametrize("mode", WIDENING_MODES)
@pytest.mark.parametrize(
    ("stored", "incoming", "expected"),
    [
        ("1", "1.5", ("numeric", "1", "1.5")),
        ("1", "3000000000", ("bigint", "1", "3000000000")),
        ("1.25::numeric(10,2)", "1.2345::numeric(8,4)", ("numeric", "1.25", "1.2345")),
        ("1.2345::numeric(8,4)", "12345678.25::numeric(10,2)", ("numeric", "1.2345", "12345678.25")),
        ("'a'::varchar(2)", "'ab  '::text", ("text", "a", "ab  ")),
        ("'a'::varchar(2)", "'abc'", ("character varying", "a", "abc")),
        ("date '2024-01-01'", "'2024-01-01 10:30'", (TIMESTAMP, "2024-01-01 00:00:00", "2024-01-01 10:30:00")),
        ("array[1]", "array[1.5]", ("numeric[]", "{1}", "{1.5}")),
        (
            "date '2024-01-01'",
            "timestamp '2024-01-01 10:00'",
            (TIMESTAMP, "2024-01-01 00:00:00", "2024-01-01 10:00:00"),
        ),
        ("time(0) '10:00'", "'10:00:00.5'::time", ("time without time zone", "10:00:00", "10:00:00.5")),
    ],
)
def test_a_column_is_widened(meet, mode, stored, incoming, expected):
    assert meet(stored, incoming, mode) == expected


def test_under_ignore_a_column_is_widened_only_once_a_value_does_not_fit(meet):
    assert meet("1", "2.0::numeric") == ("integer", "1", "2")


@pytest.mark.parametrize("mode", [*WIDENING_MODES, "fail", "full_refresh"])
@pytest.mark.parametrize(
    ("stored", "incoming", "expected"),
    [
        ("3000000000", "2", ("bigint", "3000000000", "2")),
        ("1.2345::numeric(12,4)", "1.25::numeric(10,2)", ("numeric(12,4)", "1.2345", "1.2500")),
        ("date '2024-01-01'", "'2024-02-02'", ("date", "2024-01-01", "2024-02-02")),
        ("1", "null", ("integer", "1", None)),
        ("'a'::varchar(2)", "'b'", ("character varying(2)", "a", "b")),
    ],
)
def test_a_narrower_or_untyped_batch_is_no_drift(meet, mode, stored, incoming, expected):
    assert meet(stored, incoming, mode) == expected


@pytest.mark.parametrize(
    ("stored", "incoming", "mode", "expected"),
    [
        ("1", "'2'::text", "ignore", ("integer", "1", "2")),
        ("null", "2", "append_new_columns", ("text", None, "2")),
        ("'1'::text", "2", "sync_all_columns", ("integer", "1", "2")),
    ],
)
def test_other_types_are_cast_when_every_value_survives(meet, stored, incoming, mode, expected):
    assert meet(stored, incoming, mode) == expected


@pytest.mark.parametrize(
    ("stored", "incoming", "mode"),
    [
        ("1", "'007'::text", "ignore"),
        ("1", "'x'::text", "append_new_columns"),
        ("1::bigint", "1.5::float8", "ignore"),
        ("1.5::float8", "9007199254740993", "ignore"),
        ("true", "2", "ignore"),
        ("date '2024-01-01'", "timestamptz '2024-01-01 10:01'", "ignore"),
        ("'x'::text", "2", "sync_all_columns"),
        ("1.5", "true", "sync_all_columns"),
        ("1", "'x'", "ignore"),
        ("1::real", "'0.123456789012'", "ignore"),
    ],
)
def test_a_value_that_would_not_survive_fails_the_run(db, meet, stored, incoming, mode):
    with pytest.raises(IncrementalError, match=r"column v is .* would not survive"):
        meet(stored, incoming, mode)
    assert db.value("select count(*) from t") == 1


def test_enums_and_domains(db, run):
    db.execute("""create type mood as enum ('ok', 'bad'); create type temper as enum ('ok', 'wild');
        create domain price as numeric(4,2) check (value > 0)""")
    run("select 'ok'::mood as m, 1.25::price as p", incremental_strategy="append")
    run("select 'ok'::temper as m, 2.5 as p", incremental_strategy="append")
    for sql in ("'wild'::temper as m, 1 as p", "'ok'::mood as m, 1.255 as p", "'ok'::mood as m, -1 as p"):
        with pytest.raises(IncrementalError, match="would not survive"):
            run(f"select {sql}", on_schema_change="append_new_columns", incremental_strategy="append")
    assert db.types() == {"m": "mood", "p": "price"}
    assert db.column("select p::text from t") == ["1.25", "2.50"]


def test_columns_that_fill_themselves_are_not_drift(db, run):
    db.execute("""create table t (row_id int generated always as identity, id int, seen bool default true,
        twice int generated always as (id * 2) stored)""")
    for n in (1, 2):
        assert run(f"select {n} as id", unique_key="id", on_schema_change="fail").schema_changes == []
    run("select 2 as id", unique_key="id", full_refresh=True)
    assert db.rows("select * from t") == [(2, 2, True, 4)]


def test_views_on_a_widened_column_are_made_again_as_they_were(db, run, make_role):
    owner, reader = make_role(), make_role()
    run("select 1 as v", incremental_strategy="append")
    db.execute(f"""
        create view a with (security_barrier) as select v from t where v > 0 with check option;
        create view b as select v from a; create materialized view c as select v from b;
        create unique index c_v on c (v);
        grant select on t, a to {owner}; alter view a owner to {owner}; grant select on a to {reader};
        comment on view a is 'it''s a view'; comment on column a.v is 'value'""")
    describe = """select reloptions, relowner, array(select unnest(relacl)::text order by 1), obj_description(oid),
        col_description(oid, 1) from pg_class where relname = 'a'"""
    before = db.rows(describe)
    run("select 1.5 as v", incremental_strategy="append")
    assert db.rows(describe) == before
    assert (
        db.column("select v::text from b order by v") == db.column("select v::text from c order by v") == ["1", "1.5"]
    )
    db.execute("refresh materialized view concurrently c")


def test_a_view_that_cannot_follow_fails_the_run_by_name(db, run, hook):
    run("select 1 as id, 1 as v", incremental_strategy="append")
    db.execute("create view report as select v & 1 as odd from t")
    for sql in ("select 2 as id, 1.5 as v", "select 2 as id"):
        with pytest.raises(IncrementalError, match=r"view public\.report"):
            run(sql, on_schema_change="sync_all_columns", incremental_strategy="append")
    assert db.rows("select * from report") == [(1,)]
    assert "report" in hook.diff_schema(sql="select 2 as id", target="t", on_schema_change="sync_all_columns").failure


@pytest.mark.parametrize(
    ("create", "named"),
    [
        ("create policy positive on t using (v > 0)", "policy positive"),
        ("alter table t add twice int generated always as (v * 2) stored", "twice"),
        ("create view report as table t; alter view report alter v set default 1", "view public.report"),
    ],
)
def test_what_blocks_a_change_of_type_is_named_by_the_run_and_the_diff(db, run, hook, create, named):
    run("select 1 as v", incremental_strategy="append")
    db.execute(create)
    assert named in hook.diff_schema(sql="select 1.5 as v", target="t").failure
    with pytest.raises(IncrementalError, match=named):
        run("select 1.5 as v", incremental_strategy="append")


def test_a_view_is_not_made_again_in_a_form_that_rounds(db, run):
    run("select 1 as v, 1::bigint as big", incremental_strategy="append")
    db.execute("create view report as select coalesce(v, big) from t")
    with pytest.raises(IncrementalError, match="report would round"):
        run("select 1.5 as v, 1::bigint as big", incremental_strategy="append")


def test_a_new_key_column_would_double_every_row_and_is_refused(run):
    run("select 1 as id", incremental_strategy="append")
    with pytest.raises(IncrementalError, match="no column code, which is the key"):
        run("select 1 as id, 1 as code", unique_key="code", on_schema_change="append_new_columns")


@pytest.mark.needs_one_database
def test_diff_schema_reports_and_changes_nothing(db, run, hook):
    assert (hook.diff_schema(sql="select 1 as a", target="fresh.t").mode, db.tables()) == ("create", [])
    run("select 1 as a, 1 as b", incremental_strategy="append")
    diff = hook.diff_schema(
        sql="select 1.5 as a, 1 as c",
        target="t",
        on_schema_change="sync_all_columns",
        pre_hook="delete from {{ this }}",
    )
    assert (diff.added, diff.removed, diff.changed, diff.failure) == (["c"], ["b"], ["a"], None)
    assert (db.rows("select * from t"), db.value("select count(*) from _incremental_runs")) == ([(1, 1)], 1)


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("smallint", "real", "real"),
        ("integer", "real", "double precision"),
        ("bigint", "double precision", None),
        ("integer", "numeric(12,2)", "numeric(12,2)"),
        ("integer", "numeric(11,2)", "numeric"),
        ("character(3)", "character varying(2)", "text"),
        ("bit(2)", "bit(3)", "bit varying"),
        ("timestamp without time zone", "timestamp with time zone", None),
        ("integer[]", "bigint", None),
    ],
)
def test_the_type_that_holds_both(first, second, common):
    for a, b in ((first, second), (second, first)):
        found = ColumnType.of(a).widened_for(ColumnType.of(b))
        assert (found and found.declared) == common
