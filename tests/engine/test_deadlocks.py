"""Runs that each hold what the other needs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from airflow_incremental import IncrementalError

AT_THE_GATE = """select count(*) = {} from pg_locks where locktype = 'advisory' and not granted
    and database = (select oid from pg_database where datname = current_database())"""
TABLE = {"materialized": "table"}


@pytest.fixture
def together(db):
    """Start runs, and let them go on once each waits in a call of gate(), holding the locks of its query."""
    db.execute("create function gate() returns bool return pg_advisory_xact_lock_shared(1) is not null")

    def start(*runs, meanwhile=lambda: None):
        gate = db.begin("select pg_advisory_xact_lock(1)")
        started = [pool.submit(each, lock_wait=20) for each in runs]
        db.wait_for(AT_THE_GATE.format(len(runs)))
        meanwhile()
        gate.commit()
        return [each.result() for each in started]

    with ThreadPoolExecutor(4) as pool:
        yield start
        db.close()


def restarts(log):
    return sum(line.startswith("Starting over") for line in log)


@pytest.mark.parametrize(
    "options",
    [{"unique_key": "id", "on_schema_change": "sync_all_columns"}, TABLE, {"incremental_strategy": "auto"}],
)
def test_tables_under_one_view_widen_a_column(db, run, together, log, options):
    for name in "ab":
        run("select 1 as id, 1 as n", target=name, **options)
    db.execute("""create view v as select a.n as a, b.n as b from a, b; create view top as table v;
        comment on view v is 'kept'""")
    wider = "select 1 as id, 5000000000 as n where gate()"
    together(*(partial(run, wider, target=name, **options) for name in "ab"))
    assert db.rows("select *, obj_description('v'::regclass) from top") == [(5000000000, 5000000000, "kept")]
    # Only auto's one snapshot cannot see the view that the other run made.
    assert restarts(log) == 0 or "incremental_strategy" in options


@pytest.mark.parametrize("options", [TABLE, {"incremental_strategy": "auto"}])
def test_a_view_that_is_replaced_meanwhile_keeps_its_new_definition(db, run, together, options):
    run("select 1 as n", **options)
    db.execute("create view v as select n from t")
    replace = partial(db.execute, "create or replace view v as select n * 2 as n from t")
    together(partial(run, "select 5000000000 as n where gate()", **options), meanwhile=replace)
    assert db.rows("table v") == [(10000000000,)]


@pytest.mark.parametrize("query", ["select n from t", "select 1 as first, n from t"])
def test_a_view_model_whose_view_is_moved_meanwhile(db, run, together, query):
    run("select 1 as n", **TABLE)
    create = "create view v with (security_barrier) as table t; comment on view v is 'kept'"
    db.execute(create)
    widen = partial(
        db.execute, f"drop view v; alter table t alter n type bigint; update t set n = 5000000000; {create}"
    )
    query = "{% if execute %}{% do run_query('select gate()') %}{% endif %}" + query
    together(partial(run, query, target="v", materialized="view"), meanwhile=widen)
    kept = "select n, obj_description(oid), reloptions from v, pg_class where relname = 'v'"
    assert db.rows(kept) == [(5000000000, "kept", ["security_barrier=true"])]


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_swaps_of_tables_that_read_each_other(db, run, together, log, names):
    for name in names:
        run("select 1 as n", target=name, **TABLE)
    reads = zip(names, names[1:] + names[0], strict=True)
    together(*(partial(run, f"select 2 as n from {other} where gate()", target=name, **TABLE) for name, other in reads))
    assert [db.value(f"table {name}") for name in names] == [2] * len(names)
    assert restarts(log)
    assert db.value("select count(*) from _incremental_runs") == 2 * len(names)


def test_hooks_that_add_a_foreign_key_to_a_table_that_all_read(db, run, together):
    db.execute("create table dim (id int primary key); insert into dim values (1)")
    hook = "alter table {{ this }} add foreign key (id) references dim"
    runs = [partial(run, "select * from dim where gate()", target=name, post_hook=hook, **TABLE) for name in "abc"]
    together(*runs)
    together(*runs)
    assert db.value("select count(*) from pg_constraint where contype = 'f'") == 3


def test_contracts_that_take_over_foreign_keys_to_a_table_that_all_read(db, run, together):
    db.execute("create table dim (id int primary key); insert into dim values (1)")
    db.execute("create table a (id int references dim); create table b (id int references dim)")
    key = {"type": "foreign_key", "expression": "dim (id)"}
    contract = {"enforced": True, "columns": [{"name": "id", "data_type": "int", "constraints": [key]}]}
    together(
        *(partial(run, "select * from dim where gate()", target=name, contract=contract, **TABLE) for name in "ab")
    )
    assert db.value("select count(*) from pg_constraint where contype = 'f' and obj_description(oid) ~ 'contract'") == 2


@pytest.mark.parametrize("change", ["select 2 as n", "select 2 as n, 2 as extra"])
def test_a_run_that_waits_for_one_that_tries_again_and_again(db, run, together, change):
    """The hook of b waits for a row that a has changed. Meanwhile a asks for its table, which b has read."""
    db.execute("create table counter as select 0 as n")
    run("select 1 as n", target="a", **TABLE)
    count = "update counter set n = n + 1"
    options = {"incremental_strategy": "append", "on_schema_change": "append_new_columns"} if "," in change else TABLE
    together(
        partial(run, f"{change} where gate()", target="a", pre_hook=count, **options),
        partial(run, "select * from a where gate()", target="b", post_hook=count, **TABLE),
    )
    assert (db.value("table counter"), db.value("select max(n) from a")) == (2, 2)


def test_a_deadlock_that_postgres_finds(db, run, together):
    db.execute("create table a_count as select 0 as n; create table b_count as select 0 as n")
    first, second = (f"update {name}_count set n = n + 1" for name in "ab")
    together(
        partial(run, "select 1 where gate()", target="a", pre_hook=first, post_hook=second, **TABLE),
        partial(run, "select 1 where gate()", target="b", pre_hook=second, post_hook=first, **TABLE),
    )
    assert db.rows("select * from a_count, b_count") == [(2, 2)]


def test_runs_that_wait_for_a_reader_do_not_start_over(db, run, log):
    run("select 1 as n", **TABLE)
    db.begin("table t")
    with pytest.raises(IncrementalError, match="gave up waiting"):
        run("select 2 as n", lock_wait=0.5, **TABLE)
    assert restarts(log) == 0
