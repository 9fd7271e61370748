"""Changes that incremental maintenance is known to get wrong, and that chance alone might not bring about."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
from psycopg2 import errors

from airflow_incremental.postgres.session import Session


@pytest.fixture(autouse=True)
def sources(db, hook):
    db.execute("""
        create table l (id int primary key, k int, n numeric, f float8);
        create table r (k int, n numeric);
        insert into l values (1, 1, 1, 1), (2, 2, 2, 2), (3, 2, 3, 3), (4, null, 4, 4);
        insert into r values (2, 20), (2, 20), (3, 30), (null, 40)""")
    with hook.connected():
        yield


def text(db, relation):
    return sorted(db.column(f"select q::text from {relation} q"))


@pytest.fixture
def follows(db, run):
    """Load a query, and check after each change that a partial run makes the table equal to it."""

    def check(sql, *changes):
        run(sql, incremental_strategy="auto")
        for change in changes:
            db.execute(change)
            result = run(sql, incremental_strategy="auto")
            assert text(db, "t") == text(db, f"({sql})"), change
            assert result.method == "partial", (change, result.reason)

    return check


@pytest.mark.parametrize("join", ["left", "right", "full"])
def test_both_sides_of_an_outer_join_change_at_once(follows, join):
    follows(
        f"select l.id, r.n from l {join} join r on r.k = l.k",
        "insert into l values (5, 5, 5, 5); insert into r values (5, 50)",
        "delete from l where k = 2; delete from r where k = 2",
        "delete from l where k = 1; insert into r values (1, 10)",
        "insert into l values (6, 3, 6, 6); delete from r where k = 3",
        "update l set k = 7 where k = 5; update r set k = 7 where k = 5",
        "update l set k = 1 where k = 7; update r set k = 3 where k = 7",
    )


@pytest.mark.parametrize(
    "output", ["l.n, r.n as m from {}", "r.n, sum(l.n) from {} group by 1", "distinct r.n from {}"]
)
def test_a_join_key_changes_and_is_not_in_the_output(follows, output):
    follows(
        "select " + output.format("l join r using (k)"),
        "update l set k = 3 where id = 2",
        "update r set k = 5 - k",
        "update l set k = null where id = 3; update r set k = 1 where k is null",
        "update l set k = k + 1; update r set k = k + 1",
    )


@pytest.mark.parametrize(
    "sql",
    [
        "select k, max(n), min(n) from l group by k",
        "select id, max(n) over (partition by k) from l",
        "select id from l where n = (select max(n) from l)",
    ],
)
def test_a_maximum_moves(follows, sql):
    follows(
        sql,
        "update l set n = 9 where id = 2",
        "update l set n = 0 where id = 2",
        "insert into l values (5, 2, 8, 0), (6, 2, 8, 0)",
        "delete from l where id = 5",
        "update l set k = 1 where id = 6",
        "delete from l where id in (3, 4, 6)",
    )


@pytest.mark.parametrize("sql", ["select id, k, n from l", "select k, count(*), sum(n) from l group by k"])
@pytest.mark.parametrize("trigger", ["trigger A", "constraint trigger z"])
def test_a_user_s_trigger_changes_a_row_twice(db, follows, sql, trigger):
    """The inner statement ends first, so the row's later change is logged before its earlier one."""
    db.execute(f"""
        create function again() returns trigger language plpgsql as $$ begin
            update l set k = k + 1, n = n + 100 where id = new.id and n < 200;
            delete from l where id = new.id and k > 10;
            return null;
        end $$;
        create {trigger} after insert or update on l {"initially deferred" if "constraint" in trigger else ""}
            for each row execute function again()""")
    follows(
        sql,
        "update l set n = 5 where id = 1",
        "insert into l values (5, 1, 5, 5), (6, 10, 6, 6)",
        "insert into l values (2, 0, 0, 0), (7, 0, 0, 0) on conflict (id) do update set n = 7",
    )


@pytest.mark.parametrize("sql", ["select k, {} from l group by k", "select {} from l"])
def test_numeric_sums_recover_from_nan_infinity_and_a_long_fraction(follows, sql):
    follows(
        sql.format("sum(n), avg(n), count(n)"),
        "insert into l values (5, 2, 'NaN', 0)",
        "update l set n = 'Infinity' where id = 5",
        "insert into l values (6, 2, '-Infinity', 0)",
        "delete from l where id = 5",
        "update l set n = 0.0000000000000000000000001 where id = 6",
        "update l set n = 1.50 where id = 6",
        "update l set n = 1.5 where id = 6",
        "update l set n = null",
        "delete from l",
        "insert into l values (1, 2, 1, 1)",
    )


def test_float_sums_do_not_drift(follows):
    follows(
        "select k, sum(f), avg(f), sum(f::float4) as short from l group by k",
        "insert into l values (5, 1, 0, 1e30)",
        "delete from l where id = 5",
        "insert into l values (5, 1, 0, 0.1)",
        "update l set f = 'NaN' where id = 5",
        "update l set f = 'Infinity' where id = 5",
        "delete from l where id = 1",
        "update l set f = 0.3 where id = 5",
    )


def test_a_key_may_be_too_long_for_an_index(db, follows):
    db.execute("create table notes as select 'short' as body")
    follows(
        "select body, count(*) from notes group by body",
        "insert into notes select string_agg(md5(n::text), '') from generate_series(1, 500) n",
        "insert into notes table notes",
        "delete from notes where body <> 'short'",
    )


BOTH_TABLES = [
    "select l.id, l.n, r.n as m from l left join r using (k)",
    "select k, count(*), sum(l.n + r.n), sum(l.n) as part from l join r using (k) group by k",
    "select k, max(l.n), max(r.n) as m from l full join r using (k) group by k",
]


def transfer(number):
    """A write to both tables: to rows that are already due to be computed, and to ones that nothing else touches."""
    return f"""
        update l set n = n + 1 where k = 2; insert into l values ({number}, {number}, 1, 1);
        update r set n = n - 1 where k = 2; insert into r values ({number}, 1)"""


@pytest.mark.parametrize("sql", BOTH_TABLES)
def test_a_commit_comes_between_any_two_statements_of_a_run(db, run, monkeypatch, sql):
    numbers, instants, send = count(10), [], Session._run

    def commit_and_send(*arguments, **options):
        # A writer does wait while a run puts its triggers in place.
        with suppress(errors.LockNotAvailable):
            db.execute(f"set local lock_timeout = 1; {transfer(next(numbers))}")
        instants.append(text(db, f"({sql})"))
        return send(*arguments, **options)

    for change, method in [
        ("select", "full"),
        (transfer(5), "partial"),
        ("truncate r; insert into r values (2, 0)", "full"),
    ]:
        db.execute(change)
        instants.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Session, "_run", commit_and_send)
            assert run(sql, incremental_strategy="auto").method == method
        assert text(db, "t") in instants
        assert run(sql, incremental_strategy="auto").method == "partial"
        assert text(db, "t") == text(db, f"({sql})")


@pytest.mark.parametrize("sql", BOTH_TABLES)
def test_a_commit_comes_while_a_run_waits_to_read_a_table(db, run, sql):
    run(sql, incremental_strategy="auto")
    db.execute("update l set n = 7 where id = 2")
    before = text(db, f"({sql})")
    writer = db.begin(f"lock table r; {transfer(5)}")
    with ThreadPoolExecutor() as threads:
        running = threads.submit(run, sql, incremental_strategy="auto")
        try:
            db.wait_for("select count(*) from pg_locks where relation = 'r'::regclass and not granted")
        finally:
            writer.commit()
        assert running.result().method == "partial"
    assert text(db, "t") in (before, text(db, f"({sql})"))
    assert run(sql, incremental_strategy="auto").method != "full"
    assert text(db, "t") == text(db, f"({sql})")


def test_a_write_begun_before_the_first_load_commits_after_it(db, run):
    sql = BOTH_TABLES[0]
    writer = db.begin(transfer(5))
    run(sql, incremental_strategy="auto")
    writer.commit()
    run(sql, incremental_strategy="auto")
    assert text(db, "t") == text(db, f"({sql})")
