from typing import NamedTuple

import pytest

from airflow_incremental.sql import origins


class Table(NamedTuple):
    root: str
    columns: tuple = ("id", "at")
    definition: str | None = None


TABLES = {
    "a": Table("a"),
    "b": Table("b", ("id", "seen")),
    "v": Table("v", definition="select a.id, a.at::date as at from a;"),
}


def traced(sql):
    """Each use of a table, with the value that the output equals (=) or is no lower than (>=)."""
    uses = origins.trace(sql, "at", lambda name: TABLES.get(name.text))
    return "; ".join(
        " ".join([table, *(("=" if o.is_exact else ">=") + o.applied_to(o.column) for o in found)])
        for table, found in uses
    )


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("table v", "a =(at)::pg_catalog.date"),
        ("select * from a join b using (id)", "a =at; b"),
        ("select x.at from a x join a y on x.id = y.id", "a =at; a"),
        ("select at from a full join b c(id, at) using (at)", "a =at; b =seen"),
        ("select id as at, at as id from a", "a =id"),
        ("with a(at) as (select seen from b) select * from a", "b =seen"),
        ("select * from a union all select * from b", "a =at; b =seen"),
        ("select * from a union all select seen, id from b", "a =at; b =id"),
        ("select * from a union all select *, now() from unnest(array[1]) n union all table b", "a =at; b =seen"),
        ("select n.*, at from a, unnest(array[1]) n union all table b", "a; b"),
        ("select greatest(at, seen) as at from a, b", "a >=at; b >=seen"),
        ("select least(at, seen) as at from a, b", "a; b"),
        ("select id, max(at) as at from a group by 1", "a >=at"),
        ("select id, max(at) filter (where id > 0) as at from a group by 1", "a"),
        ("select id, min(at) as at from a group by 1", "a"),
        ("select at, sum(id) over (order by at) from a", "a >=at"),
        (
            "select at at time zone 'UTC' - interval '4 h' as at from a",
            "a =(timezone('UTC', at) - '4 h'::pg_catalog.interval)",
        ),
        ("select date_trunc(id, at) as at from a", "a"),
        ("select 0 - id as at from a", "a"),
        ("select at::text from a", "a"),
        ("select * from a where id in (select id from a)", "a; a =at"),
        ("with recursive r as (table a union all select id, at - 1 from r) table r", "a"),
        ("select from from", ""),
    ],
)
def test_an_output_is_traced_to_each_use_of_a_table(sql, expected):
    assert traced(sql) == expected


def test_ctes_that_double_at_each_step_are_given_up():
    steps = ", ".join(f"c{n + 1} as (table c{n} union all table c{n})" for n in range(40))
    assert traced(f"with c0 as (table a), {steps} table c40") == ""
