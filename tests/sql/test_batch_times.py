from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from airflow_incremental.sql import batch_limits, batch_times

COLUMNS = {"orders": "id cart ordered loaded", "carts": "cart opened", "days": "day cart"}
BATCH = "with __batch__o as (select * from orders where loaded >= '2024-03-01' and loaded < '2024-03-02')"
CASES = {
    "windowed": [
        "select loaded as at from O join carts using (cart)",
        ", a as (select * from O) select date_trunc('day', min(a.loaded))::date as at from a",
        "select opened as at from carts left join O using (cart)",
        "select opened as at, (select count(*) from O) from carts",
        "select day as at from O right join days on loaded::date = day",
        "select d as at from generate_series((select min(loaded) from O), now(), '1 day') d left join O on loaded = d",
        "select day as at from days cross join (select distinct cart from O) c",
        "select day as at from days join (select cart from O) c using (cart) left join O o on o.loaded::date = day",
        "select at from (select current_date - row_number() over () as at from (select 1 union select 2) n) s, O",
        "select generate_series(1, 9) as at, cart from O",
    ],
    "brought": [
        "select ordered as at from O",
        "select loaded at time zone 'Asia/Tokyo' as at from O",
        "select date_trunc('month', loaded) as at from O",
        "select case when id > 1 then loaded - interval '1 day' end as at from O",
        "select current_date as at, count(*) from O",
        "select opened as at from O left join carts using (cart)",
        "select opened as at from carts c, O o where c.cart = o.cart",
        "select opened as at from carts where cart in (select cart from O)",
        "select opened as at from carts c where exists (select from O o where o.cart = c.cart)",
        "select (select min(opened) from carts c where c.cart = o.cart) as at from O o",
        "select at from O o, lateral (select opened from carts c where c.cart = o.cart) c(at)",
        "select at from O, generate_series(ordered, loaded, '1 day') at",
        "select loaded as at from O union all select ordered from O",
    ],
    "mixed": [
        "select coalesce(ordered, day) as at from days full join O on ordered = day",
        "select ordered as at from O union all select opened from carts",
        "select from from O",
    ],
}


@pytest.mark.parametrize(("expected", "sql"), [(kind, sql) for kind, listed in CASES.items() for sql in listed])
def test_where_a_batch_s_rows_are_dated(expected, sql):
    def find(name):
        return SimpleNamespace(columns=COLUMNS[name.text].split())

    assert batch_times.dating(f"{BATCH} {sql.replace('O', '__batch__o')}", "at", "day", find) == expected


OWN_FILTERS = {
    "windowed": [
        "select loaded as at from orders where loaded >= S and loaded < E",
        "select * from (select loaded::date as at from orders) o where at >= S and E > at",
        "select min(loaded) as at from orders where loaded::date = '2024-03-01'",
        "select S::date as at, count(*) from orders where loaded >= S and loaded < E",
        "select ordered as at from orders where loaded >= S::date - 3 and loaded < E",
        "select ordered as at from orders where loaded >= '2024-02-27' and loaded < E",
        "select ordered as at from orders where loaded + 3 >= S and loaded - 3 < E",
        "select ordered as at from orders where loaded >= S",
        "select ordered as at from orders where ordered < E and loaded >= S",
        "select ordered as at from orders where loaded >= S and loaded < E or id = 1",
        "select day as at from days left join orders on loaded >= S and loaded < E and loaded::date = day",
        "select day as at from days left join orders on day >= S and day < E",
        "with b as (select S as s, E as e) select at from b, generate_series(s, e, '1 day') at",
        "select c.opened as at from carts c, orders o where c.cart = o.cart and o.loaded >= S and o.loaded < E"
        " and c.opened >= S::date - 7 and c.opened < E",
        "select ordered as at from orders where what Postgres cannot read",
        "select min(loaded) as at from orders where id in (select id from orders where loaded >= S and loaded < E)",
        "select c.opened as at from carts c join orders o on c.cart = o.cart and o.loaded = S",
    ],
    "brought": [
        "select ordered as at from orders where loaded >= S and loaded < E",
        "select `ordered` as at from `orders` where `loaded` >= S and `loaded` < E",
        "select ordered as at from orders where loaded >= S and loaded < E and ordered < E",
        "select ordered as at from orders where loaded >= S and loaded < S::date + interval '1 day'",
        "select ordered as at from orders where loaded >= S at time zone 'UTC' and loaded < E at time zone 'UTC'",
        "select ordered as at from orders where to_char(loaded, 'YYYYMMDD')::int = 20240301",
        "select ordered as at from orders where loaded >= to_timestamp(1709251200.0) and loaded < E",
        "select ordered as at from orders where coalesce(loaded, ordered) >= S and coalesce(loaded, ordered) < E",
        "select ordered as at from orders where loaded >= S and loaded < E or ordered >= S and ordered < E",
        "with o as (select * from orders where loaded >= S) select ordered as at from o where loaded < E",
        "with b as (select S::date s, E::date e) select ordered as at from orders join b on loaded >= s and loaded < e",
        "select opened as at from carts c join orders o on c.cart = o.cart where o.loaded >= S and o.loaded < E",
        "select at from (select min(loaded) a, max(loaded) as at from orders group by cart) c where a >= S and a < E",
        "select E as at, count(*) from orders",
    ],
    "overlapping": [
        "select ordered as at from orders where loaded between S and E",
        "select ordered as at from orders where loaded between S and E::timestamp - interval '1 second'",
    ],
}


@pytest.mark.parametrize("knows_columns", [True, False])
@pytest.mark.parametrize(("expected", "sql"), [(kind, sql) for kind, listed in OWN_FILTERS.items() for sql in listed])
def test_a_query_s_own_filter(expected, sql, knows_columns):
    def find(name):
        return SimpleNamespace(columns=COLUMNS[name.text].split()) if knows_columns else None

    start, end = (datetime(2024, 3, day, tzinfo=timezone.utc) for day in (1, 2))
    printed = sql.replace(" S", f" '{start}'").replace(" E", f" '{end}'")
    found = batch_times.dating(printed, "at", "day", find, (start, end))
    # Without the tables' columns, a bare name may be any table's.
    assert found == expected or (not knows_columns and " join " in sql and found != "windowed")


def test_the_day_of_an_hour_is_wider_than_the_batch():
    start, end = (datetime(2024, 3, 1, hour, tzinfo=timezone.utc) for hour in (5, 6))
    sql = f"select ordered as at from orders where loaded::date = '{start}'::date"
    assert batch_times.dating(sql, "at", "hour", lambda name: None, (start, end)) == "windowed"


@pytest.mark.parametrize(
    ("expected", "sql"),
    [
        (True, "select ordered as at from orders where loaded >= S"),
        (True, "select loaded as at from orders where loaded > S and loaded <= E"),
        (True, "select loaded as at from orders where loaded between S and E::timestamptz - interval '1 day'"),
        (True, "select distinct ordered as at from orders where loaded < E"),
        (True, "select ordered as at from (select distinct on (id) * from orders) o where loaded < E"),
        (True, "select loaded + 1 as at from orders where loaded + 2 >= S"),
        (True, "select o.ordered as at from orders o join (select distinct cart from carts) c on o.loaded < E"),
        (True, "select ordered as at, (select max(opened) from carts) from orders where loaded >= S"),
        (True, "select ordered as at from orders where loaded >= S union all select opened from carts"),
        (False, "select loaded as at from orders where loaded >= S"),
        (False, "select min(ordered) as at from orders where loaded >= S"),
        (False, "select loaded::date as at from orders where loaded between S and E"),
        (False, "select loaded as at from orders join carts on opened > S where loaded >= S and loaded < E"),
        (False, "select ordered as at from orders where ordered < E and loaded > S"),
        (False, "with o as (select * from orders where loaded < E) select a.ordered as at from o a, o b"),
        (False, "select ordered as at from orders where ordered >= S and ordered < E and loaded < E"),
        (False, "select o.ordered as at from orders o join carts c on c.opened < E where o.id > 5"),
        (False, "select ordered as at, count(*) from orders where loaded >= S group by 1"),
        (False, "select ordered as at, rank() over (order by id) from orders where loaded >= S"),
    ],
)
def test_whether_a_filter_may_miss_rows(expected, sql):
    def find(name):
        return SimpleNamespace(columns=COLUMNS[name.text].split())

    start, end = (datetime(2024, 3, day, tzinfo=timezone.utc) for day in (1, 2))
    printed = sql.replace(" S", f" '{start}'").replace(" E", f" '{end}'")
    assert bool(batch_limits.widening(printed, "at", "day", find, (start, end))) == expected
