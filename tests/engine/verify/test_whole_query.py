"""Models that read their whole query, on a source that goes on being written: what is pending, and what is wrong."""

import pytest

from airflow_incremental.engine.history import verifications
from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.postgres.names import Name, Relation

WRITES = """insert into src select max(id) + 1, 1, 'new', 'w', now() from src;
    update src set v = v || '+' where id = 5; delete from src where id = (select min(id) from src where id > 9)"""
AUTO = {"incremental_strategy": "auto", "unique_key": "id"}
MODELS = {
    "table": {"materialized": "table", "unique_key": "id", "post_hook": "grant select on {{ this }} to public"},
    "remote auto": {**AUTO, "source_conn_id": "app"},
    "auto that is always full": {**AUTO, "sql": "select * from src where random() < 2"},
    "merge": {"unique_key": "id", "hard_deletes": "delete"},
}


@pytest.fixture(autouse=True)
def app(db, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_APP", db.url)


@pytest.mark.parametrize("kind", MODELS)
def test_source_writes_are_pending_and_edits_of_the_table_are_not(db, load, kind):
    model = load(**MODELS[kind])
    db.execute(f"{WRITES}; delete from t where id = 1; create view keeps_it_in_place as table t")
    assert model.counts() == model.counts() == {"missing": 2, "pending": 2}
    # The run brings the deleted row back, which must not count as one more.
    model.run()
    db.execute(WRITES)
    assert model.counts() == {"pending": 3}
    db.execute("update t set w = 'x' where id = 4; insert into t (id) values (99)")
    assert model.counts(repair=True) == {"extra": 1, "different": 1, "pending": 3, "repaired": 2}
    db.execute(WRITES)
    assert model.verify().matches
    db.execute("delete from t where id = 2")
    assert not model.verify().matches


def test_a_twin_is_pending_if_the_source_dropped_it_and_extra_if_it_was_planted(db, load):
    db.execute("insert into src select * from src where id = 6")
    model = load(materialized="table", sql="select *, '{{ run_started_at }}'::timestamptz as stamp from src")
    db.execute(f"delete from src where ctid = '(0,21)'; {WRITES}")
    assert model.counts() == {"pending": 5}

    # The planted copy takes the place of the first row, and so lies before the run's own.
    db.execute("delete from src where id = 1; delete from t where id = 1")
    db.execute("vacuum t")
    db.execute("insert into t select * from t where id = 3")

    assert not model.verify().matches


@pytest.mark.parametrize(
    ("options", "change", "reason"),
    [
        ({"post_hook": "update {{ this }} set v = 'x' where id = 1"}, "select", "a post_hook"),
        ({}, "alter table t drop v; alter table t add v text", "replaced or altered"),
        ({}, "drop table t; alter table older rename to t", "replaced or altered"),
        (
            {},
            "update _incremental_runs set compiled_sql = 'table older'; update src set v = 'x'",
            "did not use this query",
        ),
    ],
)
def test_a_difference_that_runs_may_not_explain_is_wrong(db, load, options, change, reason):
    db.execute("create table older as table src; update older set v = 'old'")
    model = load(materialized="table", **options)
    db.execute(change)

    found = model.verify()

    assert (found.matches, found.pending, reason in found.notes[0]) == (False, 0, True)


def test_a_trigger_that_spoils_rows_does_not_leave_them_pending_for_ever(db, load):
    model = load(**MODELS["remote auto"])
    db.execute("""create function spoil() returns trigger language plpgsql as 'begin new.w := ''x''; return new; end';
        create trigger spoil before update on t for each row execute function spoil(); update src set v = 'new'""")
    model.run()
    assert model.counts() == {"different": 20}


def test_logged_changes_do_not_hide_an_edit_under_auto(db, load):
    model = load(**AUTO)
    db.execute(WRITES)
    db.execute("begin; set local session_replication_role = replica; update t set w = 'x' where id = 4; commit")
    assert model.verify().columns["w"] == 1


def test_any_run_of_auto_from_another_database_clears_a_difference_from_the_page(db, load, hook):
    model = load("select generate_series(1, 5000) as id", **MODELS["remote auto"])
    db.execute("delete from t where id = 1")
    assert model.counts() == {"missing": 1}

    assert model.run().method == "partial"

    with hook._session() as session:
        assert [*verifications.latest(session, [Relation(Name("public"), Name("t"))], Audience()).values()] == [None]
