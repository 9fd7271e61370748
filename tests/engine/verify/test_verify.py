"""What a verify and a repair do to the table, its history and those who use them meanwhile."""

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.history import verifications
from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.engine.verify import comparing
from airflow_incremental.postgres.names import Name, Relation

MERGE = {"unique_key": "id", "checkpoint_column": "at"}
RUNS = """select mode, resume - 'note' - 'live', checkpoint_after from _incremental_runs
    where status = 'success' order by id"""


def latest(hook):
    target = Relation(Name("public"), Name("t"))
    with hook._session() as session:
        found = verifications.latest(session, [target], Audience())[target]
    return found and found.found.summary


def before_comparing(monkeypatch, action):
    """Act once, after the verify has taken its snapshot."""
    compare = comparing.compare

    def first(scope):
        monkeypatch.setattr(comparing, "compare", compare)
        action()
        return compare(scope)

    monkeypatch.setattr(comparing, "compare", first)


def test_a_verify_writes_only_its_history_row_which_holds_no_row_data(db, load):
    model = load(**MERGE, pre_hook="insert into src select * from src where false", post_hook="update src set w = w")
    db.execute("update t set v = 'secret' where id = 13")
    before = db.rows("select xmin::text from t union all select xmin::text from src"), db.rows(RUNS), db.tables()

    model.verify()

    assert (
        db.rows("select xmin::text from t union all select xmin::text from src"),
        db.rows(RUNS),
        db.tables(),
    ) == before
    [row] = db.column("select r::text from _incremental_runs r where status = 'verify'")
    assert "secret" not in row and "v13" not in row
    assert model.run().rows_read == 1


def test_a_run_that_commits_meanwhile_is_not_held_up_and_fools_nothing(db, load, monkeypatch):
    model = load(**MERGE, hard_deletes="delete")

    def write_and_run():
        db.execute("update src set v = 'new', at = now() where id < 5; delete from src where id = 9")
        assert model.run(lock_wait=1).rows_updated == 4

    before_comparing(monkeypatch, write_and_run)

    assert model.counts() == {}


def test_a_source_that_is_refilled_meanwhile_does_not_look_empty(db, load, log, monkeypatch):
    model = load(materialized="table")
    original = comparing.WholeQuery.__init__

    def refill(*arguments):
        monkeypatch.setattr(comparing.WholeQuery, "__init__", original)
        db.execute("truncate src; insert into src select * from t")
        original(*arguments)

    monkeypatch.setattr(comparing.WholeQuery, "__init__", refill)

    assert model.counts() == {}
    assert any(line.startswith("Starting over") for line in log)


def test_a_repair_rewrites_only_what_differs_and_leaves_the_checkpoint(db, load):
    db.execute("create table audit (was_incremental bool)")
    model = load(**MERGE, batch_timestamp_column="b", post_hook="insert into audit values ({{ is_incremental() }})")
    db.execute("delete from t where id = 3; update t set v = 'x' where id = 4")
    db.execute("create table child (id int references t (id) on delete cascade); insert into child values (4)")
    before = set(db.rows("select id, xmin::text, b from t"))

    assert model.verify(repair=True).is_right

    assert sorted(row[0] for row in set(db.rows("select id, xmin::text, b from t")) - before) == [3, 4]
    assert db.column("select id from t where b = (select max(b) from t) order by 1") == [3, 4]
    first, repair = db.rows(RUNS)
    assert repair == ("repair", *first[1:])
    assert (db.column("table audit"), db.column("table child")) == ([False, True], [4])
    model.verify(repair=True)
    assert len(db.rows(RUNS)) == 2


def test_a_repair_that_fails_a_check_changes_nothing(db, load, hook):
    model = load(**MERGE, checks="v <> 'bad'")
    db.execute("delete from t where id = 3; update src set v = 'bad' where id = 4")

    with pytest.raises(IncrementalError, match="v <> 'bad'"):
        model.verify(repair=True)

    assert (db.value("select count(*) from t"), latest(hook)) == (19, "1 missing, 1 different (in v)")


def test_an_auto_model_downstream_sees_a_repair(db, load, run):
    model = load(**MERGE)
    db.execute("update src set v = 'unstamped' where id = 4")
    run("select id, v from t", "below", incremental_strategy="auto")

    model.verify(repair=True)

    assert run("select id, v from t", "below", incremental_strategy="auto").method == "partial"
    assert db.value("select v from below where id = 4") == "unstamped"


def test_a_difference_stands_until_a_verify_a_repair_or_a_rebuild(db, load, hook):
    model = load(**MERGE)
    for clear, after in [
        (lambda: model.run(full_refresh=True), None),
        (lambda: model.verify(repair=True), "1 different (in v); 1 repaired"),
        (lambda: (db.execute("update t set v = 'v4' where id = 4"), model.verify()), "no difference"),
    ]:
        db.execute("update t set v = 'x' where id = 4")
        model.verify()
        model.run()
        assert latest(hook) == "1 different (in v)"
        clear()
        assert latest(hook) == after


def test_a_role_that_may_only_read_can_verify(db, load, make_role, monkeypatch, log):
    model, role = load(**MERGE), make_role()
    db.execute(f"grant select on src, t, _incremental_runs to {role}; delete from t where id = 1")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(role))

    assert model.counts() == {"missing": 1}
    assert "the page will not show this" in log[-1]


def test_a_table_that_something_else_built_can_be_verified(db, load, hook):
    db.execute("create table t as select * from src where id > 1")
    assert hook.verify(sql="select * from src", target="t", **MERGE).missing == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "nowhere"}, "nowhere: the target does not exist"),
        ({"repair": "maybe"}, "repair"),
        ({"sql": "select *, 1 as n from src", "repair": True}, "cannot repair the table while column n"),
    ],
)
def test_bad_requests_are_refused(load, arguments, message):
    model = load(materialized="table")
    model.arguments |= arguments
    with pytest.raises(IncrementalError, match=message):
        model.verify()


def test_another_kind_of_database_invents_no_difference_and_hides_none(db, app, pull, hook):
    app.execute("""
        create table src (id int primary key, v varchar(20), f double precision, n decimal(8, 2), at timestamp(6));
        insert into src values (1, 'é', 0.1, 1.5, '2024-03-31 02:30:00'), (2, '', null, null, '2024-10-27 02:30:00'),
            (3, 'a', 0, 0, '2024-11-01 00:00:00.000001')""")
    db.execute(
        "do $$ begin execute format('alter database %I set timezone = ''Europe/Berlin''', current_database()); end $$"
    )
    model = {"sql": "select * from src", "target": "t", "unique_key": "id", "checkpoint_column": "id"}
    pull(**model)
    assert hook.verify(**model, source_conn_id="app", materialized="incremental").summary == "no difference"
    db.execute("update t set v = 'É' where id = 1; update t set v = null where id = 2")
    app.execute("insert into src (id) values (4)")

    found = hook.verify(**model, source_conn_id="app", materialized="incremental", repair=True)

    assert found.summary == "2 different (in v); 2 repaired; 1 pending"
    assert db.column("select v from t order by id") == ["é", "", "a"]
