"""A btree takes no entry of over some 2,700 bytes."""

import pytest

from airflow_incremental import IncrementalError
from tests.engine.test_work_done import NOTE_WORK

KEYED = {"unique_key": "url", "checkpoint_column": "v"}
MODELS = {
    "merge": KEYED,
    "two columns": {**KEYED, "unique_key": ["site", "url"]},
    "delete+insert": {**KEYED, "incremental_strategy": "delete+insert"},
    "snapshot": {"materialized": "snapshot", "unique_key": "url", "strategy": "check", "check_cols": "all"},
    "auto": {"incremental_strategy": "auto", "unique_key": "url"},
    "checkpoint": {"checkpoint_column": "url"},
    "check": {"checkpoint_column": "v", "checks": {"unique": "url"}},
    "partitions": {**KEYED, "partition_by": {"column": "day"}},
}


@pytest.fixture(autouse=True)
def source(db):
    db.execute("""
        create table src (site int default 1, url text, v serial, day date default '2024-01-01');
        insert into src (url) values ('a'), ('b')""")


def add_long(db, start="z", size=3200, column="url"):
    """Add a value that does not compress."""
    text = f"select '{start}' || string_agg(md5(n::text), '') from generate_series(1, {size // 32}) n"
    db.execute(f"insert into src ({column}) {text}")


def assert_equal(db):
    assert db.rows("select url, v from t order by 2") == db.rows("select url, v from src order by 2")


def methods(db):
    """How the table is indexed, such as `hash (url)`."""
    return sorted(db.column("select split_part(indexdef, 'USING ', 2) from pg_indexes where tablename = 't'"))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("runs_before", [0, 1])
def test_a_long_value_is_loaded_whenever_it_comes(db, run, model, runs_before):
    for _ in range(runs_before):
        run(**MODELS[model])
    for start in "yz":
        # Postgres has another error for an entry that is longer than a page.
        add_long(db, start, 3200 if runs_before else 12_000)
        assert run(**MODELS[model]).rows_inserted in (1, 3)
        assert_equal(db)


@pytest.mark.parametrize("setup", ["select", "create view on_t as select url from t"])
def test_a_rebuild_brings_the_first_long_key_and_the_next_keeps_its_index(db, run, log, setup):
    run(**KEYED)
    db.execute(setup)
    add_long(db)
    for _ in range(2):
        run(full_refresh=True, **KEYED)
        assert_equal(db)
        assert methods(db) == ["btree (v)", "hash (url)"]
    assert sum("too long for a btree" in line for line in log) == 1


def test_a_key_that_is_set_later_may_be_long_in_stored_rows_only(db, run):
    add_long(db)
    run(checkpoint_column="v")
    db.execute("delete from src where v = 3")
    run(**KEYED)
    assert methods(db) == ["btree (v)", "hash (url)"]


@pytest.mark.parametrize("runs_before", [0, 1])
def test_a_long_key_that_occurs_twice_still_fails_a_merge(db, run, runs_before):
    add_long(db)
    for _ in range(runs_before):
        run(unique_key="url")
    add_long(db)
    with pytest.raises(IncrementalError, match="1 key occurs more than once"):
        run(unique_key="url")


@pytest.mark.parametrize(
    ("options", "index"),
    [
        *((MODELS[model], "hash (url)") for model in ("merge", "two columns", "delete+insert")),
        ({**KEYED, "unique_key": ["note", "site", "v"]}, "btree (site, v)"),
    ],
)
def test_long_keys_are_looked_up_by_index(db, run, options, index):
    # The margin behind the checkpoint would count too.
    options = {**options, "lookback": 0}
    db.execute("create table work (touched bigint, written bigint); alter table src add note text default ''")
    db.execute("insert into src (url) select 'u' || n from generate_series(1, 5000) n")
    run(**options)
    add_long(db, column="note" if "note" in options["unique_key"] else "url")
    run(**options)
    db.execute("update src set v = default where url in ('a', 'u7') or length(url) > 100")
    run(post_hook=NOTE_WORK, **options)
    assert index in methods(db)
    assert db.value("select touched from work") < 50


def test_a_key_that_is_short_keeps_its_unique_index(db, run):
    add_long(db)
    run("select v::text as id, url from src", unique_key="id", checkpoint_column="url")
    assert db.column("select indexdef ~ 'UNIQUE' from pg_indexes where indexdef ~ 'public.t .*\\(id\\)'") == [True]


def test_an_index_of_the_user_s_own_is_left_alone(db, run):
    run(**KEYED)
    db.execute("create index mine on t (url)")
    before = methods(db)
    add_long(db)
    with pytest.raises(IncrementalError, match=r"(?s)mine.*hash index"):
        run(**KEYED)
    assert methods(db) == before
