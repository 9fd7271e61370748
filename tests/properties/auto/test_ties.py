"""Queries that may return any of several tied rows. The table must hold one of their possible results."""

from collections import Counter
from random import Random

import pytest

from tests.properties.auto import changes, tables

# Each has `k` and `g`, which are fixed, and `id`, which may be that of any row of `b` with the same `k` and `g`.
QUERIES = {
    "distinct on": "select distinct on (k) k, g, id from b order by k, g",
    "row number": "select k, g, id, row_number() over (partition by k order by g) as fixed from b",
    "first row, joined": """
        select f.k, f.g, f.id, a.s as fixed from a
        right join (select *, row_number() over (partition by k order by g) as place from b) f on f.k = a.k
        where f.place = 1""",
    "first row, joined by the tied value": """
        select f.k, f.g, f.id from (select distinct on (k) * from b order by k, g) f left join a on a.id = f.id""",
    "lateral limit": """
        select f.k, f.g, f.id, a.id as fixed from a, lateral (select * from b where b.k = a.k order by g limit 1) f""",
}


@pytest.mark.parametrize("name", QUERIES)
def test_the_table_holds_one_of_the_possible_results(db, hook, run, name):
    random, sql = Random(name), QUERIES[name]
    db.execute(";".join(tables.create(random)))
    db.execute(f"insert into b {tables.rows(random, 'b', 25)}")
    fixed = "select k, g, to_jsonb(q) -> 'fixed' from"
    with hook.connected():
        run(sql, incremental_strategy="auto")
        for _ in range(6):
            db.execute(f"insert into b {tables.rows(random, 'b', 2)}")
            db.execute(changes.write(random, "b", ["b"])[0])
            db.execute(f"update a set k = {tables.value(random, 'a', 'k')} where id % 3 = {random.randrange(3)}")
            # Moves rows within the table, and with them the choice among ties.
            db.execute(f"update b set d = d where id % 2 = {random.randrange(2)}")
            assert run(sql, incremental_strategy="auto").method == "partial"
            assert Counter(db.rows(f"{fixed} t q")) == Counter(db.rows(f"{fixed} ({sql}) q"))
            assert db.rows("select k, g, id from t except select k, g, id from b") == []
            if name == "row number":
                assert db.rows("select k, g, id from t except all select k, g, id from b") == []
