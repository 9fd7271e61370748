"""Where a run's own date may stand without making another query of it."""

import sys
from functools import partial

import pytest

from airflow_incremental.engine.sources.dbapi.mysql import MySQL
from airflow_incremental.engine.sources.dbapi.sqlite import SQLite
from airflow_incremental.model.fingerprint import row_choosing_words, words
from airflow_incremental.model.jinja.quoting import POSTGRES

JOIN = "from orders o join customers c using (cid)"


def is_harmless(sql, quoting=POSTGRES):
    renderings = (sql.replace("DS", day) for day in ("'2024-01-01'", "'2025-01-01'"))
    first, second = (row_choosing_words(each, quoting.as_postgres(each), "at", words(sql)) for each in renderings)
    return first == second


@pytest.mark.parametrize(
    "sql",
    [
        "select *, DS as loaded_on from orders",
        "select 'é' as accent, * from orders where paid and at <= DS::timestamptz + '2 days'",
        "select * from orders where (AT < DS or at is null) and paid;",
        f"select o.* {JOIN} where o.at < DS",
        f"select o.id, o.at, c.name {JOIN} where at < DS",
        f"select c.at {JOIN} where c.at < DS",
        "select o.at from orders o join customers c on c.id = o.cid and o.at < DS",
        "select id, max(at) as at from orders where at < DS group by id",
        "select date_trunc('day', at)::date as at from orders where at < DS",
        "with due as (select * from orders where at < DS), final as (select d.* from due d) select * from final",
        "select o.at from (select * from orders where at < DS) o join customers using (cid)",
        "select at from old where at < DS union all select at from new where at < DS",
        "select date(at at time zone 'UTC') as at from orders where at < DS",
        f"select greatest(o.at, c.at) as at {JOIN} where o.at < DS and c.at < DS",
        "select * from orders where (paid and at < DS) or (urgent and at < DS)",
        "select at, name from (select * from orders where at < DS) o left join customers using (cid)",
        # As a template gives them when it may not ask the database.
        "select from orders where at < DS",
        "select * from orders where cid in () and at < DS",
    ],
)
def test_a_ceiling_on_the_checkpoint_is_harmless(sql):
    assert is_harmless(sql)


@pytest.mark.parametrize(
    "sql",
    [
        f"select o.* {JOIN} where c.at < DS",
        f"select o.id, o.at {JOIN} where c.at < DS",
        f"select max(c.at), o.at {JOIN} where c.at < DS group by 2",
        f"select greatest(o.at, c.at) as at {JOIN} where c.at < DS",
        "select paid_at as at from orders where at < DS",
        "select * from orders where cid in (select cid from customers where at < DS)",
        "select o.* from orders o join (select * from customers where at < DS) c using (cid)",
        "select * from (select at, paid_at from orders where at < DS) swapped(paid_at, at)",
        "select * from orders where at < DS or urgent",
        "select * from orders where not at < DS",
        "select * from orders where at < DS::date - delay",
        "select * from orders where at > DS",
        "select o.at from orders o left join customers c on o.at < DS",
        "with due as (select * from orders where at < DS) select a.* from due a join due b on b.parent = a.id",
        "select at from old where at < DS union all select at from new",
        "select at from old where at < DS union all select at from new where at < '2100-01-01'",
        "select at, generate_series(starts, DS, '1 day') as day from subscriptions",
        "select at, jsonb_array_elements_text(DS) from orders",
        "select at, total from days left join (select at, total from sales where at < DS) s using (at)",
        "select at from days full join (select at from sales where at < DS) s using (at)",
        "select at, null from old where at < DS union all select placed, at from new where at < DS",
        f"select o.* {JOIN} where cid in () and c.at < DS",
        "select o.* from orders o, customers c where cid in () and c.at < DS",
        "select paid_at as at from orders where cid in () and at < DS",
        "select * from orders where cid in () or at < DS",
    ],
)
def test_any_other_bound_chooses_rows(sql):
    assert not is_harmless(sql)


def test_a_query_too_deep_to_follow_chooses_rows(request):
    # Airflow raises the limit for good whenever it copies a task, as an earlier test may have had it do.
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)
    assert not is_harmless(" union all ".join(["select at from t where at < DS"] * 600))


@pytest.mark.parametrize(
    ("sql", "dialect", "expected"),
    [
        ("select o.* from `orders` o join `customers` c using (cid) where o.at < DS", MySQL(None), True),
        ("select o.* from `orders` o join `customers` c using (cid) where c.at < DS", MySQL(None), False),
        ("select * from orders where at < DS and paid || urgent", MySQL(None), False),
        ("select * from orders where at < DS and code || kind = 'ab'", SQLite(), True),
        ("select * from orders where at < DS + interval 1 day", MySQL(None), True),
        (f"select o.* {JOIN} where c.at < DS + interval 1 day", MySQL(None), False),
        (f"select o.*, DS + interval 1 day as due {JOIN}", MySQL(None), True),
    ],
)
def test_another_database_s_sql(sql, dialect, expected):
    assert is_harmless(sql, dialect) == expected
