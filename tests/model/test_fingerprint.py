"""Where a run's own date may stand without making another query of it."""

import pytest

from airflow_incremental.model.fingerprint import row_choosing_words

JOIN = "from orders o join customers c using (cid)"


def is_harmless(sql, is_foreign=False):
    first, second = (
        row_choosing_words(sql.replace("DS", day), "at", is_foreign=is_foreign)
        for day in ("'2024-01-01'", "'2025-01-01'")
    )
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
        "select * from orders where at < DS and this is no SQL",
    ],
)
def test_any_other_bound_chooses_rows(sql):
    assert not is_harmless(sql)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select * from `app`.`orders` where `at` < DS", True),
        ("select o.* from `orders` o join `customers` c using (cid) where c.`at` < DS", False),
        ("select * from orders where at < DS || urgent", False),
        ("select * from orders force index (i) where at < DS", False),
        ("select *, DS as loaded_on from orders force index (i)", True),
    ],
)
def test_another_database_s_sql_has_a_ceiling_only_where_postgres_reads_it_alike(sql, expected):
    assert is_harmless(sql, is_foreign=True) == expected
