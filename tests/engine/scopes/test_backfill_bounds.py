"""What a backfill or a rebuild must leave alone, and what it must put right."""

from datetime import datetime, timezone

import pytest

from airflow_incremental import IncrementalError, backfill_windows
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from airflow_incremental.model.windows import Backfill

YEAR = datetime.now(timezone.utc).year
LAST = YEAR - 1
WEEK = (f"{LAST}-03-08", f"{LAST}-03-15")
YEARLY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": f"{LAST}-01-01"}
IN_BATCH = "at >= '{{ model.batch.event_time_start }}' and at < '{{ model.batch.event_time_end }}'"
MERGE = {"unique_key": "id", "checkpoint_column": "at"}
MODELS = {
    "microbatch": YEARLY,
    "keyed microbatch": {**YEARLY, "unique_key": "id"},
    "merge": MERGE,
    "delete+insert": {**MERGE, "incremental_strategy": "delete+insert"},
    "append": {"checkpoint_column": "at"},
}


@pytest.fixture(autouse=True)
def source(db):
    """A row on each day of March, whose id is that day."""
    db.execute(f"""
        create table src as select n as id, make_timestamptz({LAST}, 3, n, 0, 0, 0, 'UTC') as at, 1 as amount
        from generate_series(1, 31) n""")


@pytest.fixture
def plan(hook):
    def describe(backfill=None, **options):
        return hook.dry_run(Definition(Template.load("table src"), "t", options, backfill=Backfill.read(backfill)))

    return describe


def ids(db, where="true"):
    return db.column(f"select id from t where {where} order by 1")


@pytest.mark.parametrize("model", ["microbatch", "keyed microbatch"])
def test_part_of_a_batch_is_backfilled_without_the_rest(db, run, model):
    run(**MODELS[model])
    db.execute("update src set amount = 2; delete from src where id <= 8")
    run(backfill=WEEK, **MODELS[model])
    assert (ids(db, "amount = 2"), ids(db, "id <= 8")) == (list(range(9, 15)), list(range(1, 8)))


def test_a_total_over_the_batch_is_never_partial(db, run):
    sql = f"select '{{{{ model.batch.event_time_start }}}}'::date as at, sum(amount) from src where {IN_BATCH}"
    run(sql, **YEARLY)
    db.execute("update src set amount = 2")
    assert "backfill a window that includes that row's at" in run(sql, backfill=WEEK, **YEARLY).warnings[0]
    assert db.value("select sum(sum) from t") == 31
    run(sql, backfill=(f"{LAST}-01-01", WEEK[1]), **YEARLY)
    assert db.value("select sum(sum) from t") == 62


def test_the_rest_of_a_window_that_a_backfill_began_is_loaded(db, run):
    db.execute(f"insert into src values (0, '{YEAR}-01-01Z', 1)")
    run(**{**YEARLY, "begin": f"{YEAR}-01-01"}, lookback=0)
    run(backfill=WEEK, **YEARLY, lookback=0)
    run(**YEARLY, lookback=0)
    assert ids(db) == list(range(32))


@pytest.mark.parametrize("model", ["keyed microbatch", "merge", "delete+insert"])
def test_a_key_does_not_draw_in_its_rows_outside_the_window(db, run, model):
    db.execute("update src set id = 10 where id in (2, 20); update src set id = 11 where id = 3")
    run(**MODELS[model])
    outside = f"select * from t where at < '{WEEK[0]}Z' or at >= '{WEEK[1]}Z' order by at"
    before = db.rows(outside)
    db.execute(f"update src set amount = 2; delete from src where at < '{WEEK[0]}Z' or id = 11")
    run(backfill=WEEK, **MODELS[model])
    assert db.rows(outside) == before
    assert ids(db, "amount = 2") == [8, 9, *[10] * (model == "delete+insert"), 12, 13, 14]


@pytest.mark.parametrize("model", ["keyed microbatch", "merge", "delete+insert"])
def test_a_row_that_crosses_the_edge_is_neither_lost_nor_doubled(db, run, model):
    run(**MODELS[model])
    db.execute("update src set at = at + interval '7 days' where id in (2, 10)")
    db.execute("update src set at = at - interval '1 week' where id = 11")
    run(backfill=WEEK, **MODELS[model])
    assert db.rows("table t order by id") == db.rows("table src order by id")


@pytest.mark.parametrize("left", ["id <> 14", "id > 14"])
def test_a_corrected_total_may_have_a_lower_checkpoint(db, run, left):
    sql = f"""select date '{WEEK[0]}' as day, count(id), max(at) as at from (select) one
        left join src on at >= '{WEEK[0]}Z' and at < '{WEEK[1]}Z'"""
    options = {"unique_key": "day", "checkpoint_column": "at", "event_time": "day"}
    run(sql, **options)
    db.execute(f"delete from src where not {left}")
    run(sql, backfill=WEEK, **options)
    assert db.rows("table t") == db.rows(sql)


def test_a_later_row_outside_the_window_stays_and_is_reported(db, run):
    run(**MERGE)
    db.execute("update src set at = at - interval '10 days' where id = 20")
    assert "backfill a window that holds them" in run(backfill=WEEK, **MERGE).warnings[0]
    run(backfill=(WEEK[0], f"{LAST}-04-01"), **MERGE)
    assert db.rows("table t order by id") == db.rows("table src order by id")


@pytest.mark.parametrize("model", ["microbatch", "merge"])
@pytest.mark.parametrize("transaction", [True, False])
def test_hooks_take_a_backfill_for_an_incremental_run(db, run, model, transaction):
    first_only = "{% if not is_incremental() %} {} {% endif %}".replace
    hooks = {
        "pre_hook": {"sql": first_only("{}", "drop table if exists {{ this }}"), "transaction": transaction},
        "post_hook": {"sql": first_only("{}", "create index made on {{ this }} (amount)"), "transaction": transaction},
    }
    run(**MODELS[model], **hooks)
    index = db.value("select 'made'::regclass::oid")
    run(backfill=WEEK, **MODELS[model], **hooks)
    assert (len(ids(db)), db.value("select 'made'::regclass::oid")) == (31, index)


def test_a_backfill_does_not_become_a_rebuild(db, run):
    run(on_schema_change="full_refresh", **MERGE)
    db.execute("alter table src add extra int; delete from src where id < 8")
    with pytest.raises(IncrementalError, match="without a backfill"):
        run(backfill=WEEK, on_schema_change="full_refresh", **MERGE)
    assert len(ids(db)) == 31


@pytest.mark.repeat_remotely
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("asked", "left"), [({"backfill": WEEK}, 24), ({"full_refresh": True}, 0)])
def test_emptying_must_be_allowed(db, run, plan, model, asked, left):
    options = MODELS[model] | asked
    run(**MODELS[model])
    assert plan(**options).failure is None
    db.execute("delete from src where id < 15" if left else "truncate src")
    with pytest.raises(IncrementalError, match=r"(?s)would empty.*allow_empty"):
        run(**options)
    assert len(ids(db)) == 31
    assert "allow_empty" in plan(**options).failure
    assert plan(allow_empty=True, **options).failure is None
    run(allow_empty=True, **options)
    assert len(ids(db)) == left
    run(**options)


def test_one_empty_batch_among_filled_ones_stops_a_backfill(db, run, plan):
    db.execute(f"insert into src values (0, '{YEAR}-01-01Z', 1)")
    run(**YEARLY)
    db.execute("delete from src where id = 0")
    options = {**YEARLY, "backfill": (f"{LAST}-01-01", f"{YEAR + 1}-01-01")}
    assert "allow_empty" in plan(**options).failure
    with pytest.raises(IncrementalError, match=r"(?s)batch 2 of 2.*allow_empty"):
        run(**options)
    assert len(ids(db)) == 32


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ("truncate src; alter table src add extra int", {"on_schema_change": "full_refresh"}),
        ("truncate src; create view on_t as table t", {"full_refresh": True}),
        ("update src set amount = 1", {"full_refresh": True, "deleted_column": "amount"}),
    ],
)
def test_every_kind_of_rebuild_is_guarded(db, run, plan, change, options):
    run(**MERGE)
    db.execute(change)
    assert "allow_empty" in plan(**MERGE, **options).failure
    with pytest.raises(IncrementalError, match="allow_empty"):
        run(**MERGE, **options)
    assert len(ids(db)) == 31


@pytest.mark.parametrize("options", [{"materialized": "table"}, {"incremental_strategy": "auto"}])
def test_a_table_that_only_mirrors_its_query_may_become_empty(db, run, options):
    run(**options)
    db.execute("delete from src")
    run(full_refresh=True, **options)
    assert ids(db) == []


def test_the_allowance_is_not_for_a_models_config(run):
    with pytest.raises(IncrementalError, match="belongs to one run"):
        run("{{ config(allow_empty=true) }} table src", **MERGE)


def test_a_backfill_runs_only_the_batches_that_can_have_rows(db, run, plan, log):
    run(**YEARLY)
    db.execute("insert into t values (0, '1999-01-01Z', 1); insert into src values (0, '1999-01-01Z', 2)")
    options = {**YEARLY, "backfill": ("0202-01-01", "2205-01-01")}
    assert "in 3 batches" in plan(**options).reads
    log.clear()
    assert "left out" in run(**options).warnings[0]
    assert (sum(line.startswith("Batch ") for line in log), ids(db, "amount = 2")) == (3, [0])
    with pytest.raises(IncrementalError, match="nothing to backfill"):
        run(**YEARLY, backfill=("2205-01-01", "2206-01-01"))


def test_a_mistyped_year_makes_few_tasks():
    windows = backfill_windows("0202-01-01", "2205-01-01", "year")
    assert len(windows) == YEAR - 1970 + 1
    assert (windows[0][0][:4], windows[0][1][:4], windows[-1][0][:4], windows[-1][1][:4]) == (
        ("0202", "1971", str(YEAR), "2205")
    )
