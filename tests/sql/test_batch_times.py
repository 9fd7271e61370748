from types import SimpleNamespace

import pytest

from airflow_incremental.sql import batch_times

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
