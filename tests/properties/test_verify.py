"""Random differences are planted beside ordinary writes. A verify finds exactly those, and a repair removes them."""

import random
from collections import Counter

import pytest

pytestmark = pytest.mark.repeat_remotely

# Neighbours that a careless hash takes for each other.
VALUES = {
    "a": [None, "", "NULL", "<null>", "x|", "x", "x,", '"x"', "X", "é"],
    "b": [None, "", "y", "|y", ",y"],
    "f": [None, "0", "-0", "0.1", "0.10000000000000002", "NaN"],
    "n": [None, "1", "1.0", "1.00", "-1"],
}
MODELS = {
    "merge": {"unique_key": "id", "checkpoint_column": "at"},
    "hard_deletes": {"unique_key": "id", "checkpoint_column": "at", "hard_deletes": "delete"},
    "delete+insert": {"incremental_strategy": "delete+insert", "unique_key": "id", "checkpoint_column": "at"},
    "append": {"checkpoint_column": "at"},
    "snapshot": {"materialized": "snapshot", "unique_key": "id", "strategy": "timestamp", "updated_at": "at"},
    "auto": {"incremental_strategy": "auto", "unique_key": "id"},
    "table": {"materialized": "table"},
}
ROWS = 300
COLUMNS = "id, a, b, f, n, at"


@pytest.mark.parametrize("kind", MODELS)
def test_a_verify_finds_exactly_the_planted_differences(db, hook, kind):
    chance = random.Random(f"verify {kind}")
    model = {"sql": "select * from src", "target": "t", **MODELS[kind]}
    rows = {key: {name: chance.choice(values) for name, values in VALUES.items()} for key in range(ROWS)}
    db.execute("create table src (id int, a text, b text, f float8, n numeric, at timestamptz)")
    insert = "insert into src values (%s, %s, %s, %s, %s, timestamptz '2024-01-01Z' + %s * interval '1 minute');"
    db.execute(insert * ROWS, [value for key, row in rows.items() for value in (key, *row.values(), key)])
    hook.materialize(**model)
    is_current = "dbt_valid_to is null" if kind == "snapshot" else "true"
    stored = f"select row({COLUMNS})::text from t where {is_current} order by 1"
    untouched, kept = list(rows), 0
    chance.shuffle(untouched)

    def some():
        return [untouched.pop() for _ in range(chance.randrange(8))]

    for _ in range(2):
        right, expected, columns = db.column(stored), Counter(), Counter()
        for key in some():
            db.execute("delete from t where id = %s", [key])
            expected["missing"] += 1
        for key in some():
            for name in chance.sample(list(VALUES), chance.randint(1, 2)):
                other = chance.choice([value for value in VALUES[name] if value != rows[key][name]])
                db.execute(f"update t set {name} = %s where id = %s", [other, key])
                columns[name] += kind != "table"
            expected.update(["missing", "extra"] if kind == "table" else ["different"])
        for key in some() if kind in ("hard_deletes", "auto", "table") else ():
            db.execute("insert into t select -1 - id, a, b, f, n, at from t where id = %s", [key])
            expected["extra"] += 1
        for key in some() if kind in ("delete+insert", "append", "table") else ():
            db.execute("insert into t select * from t where id = %s", [key])
            expected["extra"] += 1
        if kind not in ("auto", "table"):
            for key in some():
                db.execute("insert into src select id + %s, a, b, f, n, now() from src where id = %s", [ROWS, key])
                expected["pending"] += 1
            for key in some():
                db.execute("delete from src where id = %s", [key])
                expected["pending"] += kind == "hard_deletes"
                kept += kind != "hard_deletes"

        found = hook.verify(**model, repair=True)

        names = ("missing", "extra", "different", "pending")
        assert {name: getattr(found, name) for name in names} == {name: expected[name] for name in names}
        assert (found.columns, found.kept, found.is_right) == (+columns, kept, True)
        assert db.column(stored) == right
        hook.materialize(**model)
        after = hook.verify(**model)
        assert (after.matches, after.pending, after.kept) == (True, 0, kept)
