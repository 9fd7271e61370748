"""Random changes to a source and to its copy: `auto` undoes exactly the difference, whatever the database."""

import random
from collections import Counter

import pytest

from airflow_incremental.engine.compare import narrowing

NOTES = [None, "", " ", "a", "A", "a ", "N", "NULL", "x|", "é", "😀"]
SIZES = [None, 0.0, 0.3, 0.30000000000000004, -1e300, 1e-300]
STEPS = 6


def new_row(draw, serial, stride):
    return serial * stride, f"{draw.choice('aB_')}{serial}", draw.choice(NOTES), draw.choice(SIZES)


def write(database, table, removed, added):
    mark = "?" if getattr(database, "kind", "") == "sqlite" else "%s"
    if removed:
        database.execute(f"delete from {table} where id in ({', '.join(map(str, removed))})")
    if added:
        rows = ", ".join([f"({', '.join([mark] * 4)})"] * len(added))
        database.execute(f"insert into {table} values {rows}", [value for row in added for value in row])


def change(draw, database, table, serials, stride, *, has_key):
    """Delete, update and insert a few rows or many, and without a key make twins."""
    rows = sorted(database.rows(f"select * from {table}"), key=repr)
    touched = {row[0]: row for row in draw.sample(rows, min(len(rows), draw.choice([0, 1, 3, 20, 400])))}
    added = [(*row[:2], draw.choice(NOTES), row[3]) for row in touched.values() if draw.random() < 0.7]
    added += [new_row(draw, serials.pop(), stride) for _ in range(draw.choice([0, 0, 2, 30]))]
    write(database, table, touched, added + ([] if has_key else added[:2] * draw.choice([0, 1, 2])))


@pytest.mark.parametrize("key", [None, "id", "code"])
@pytest.mark.parametrize("app", ["postgres", "mariadb", "mysql", "sqlite"], indirect=True)
def test_the_table_equals_the_source_and_equal_rows_stay(db, app, pull, key, monkeypatch):
    draw = random.Random(f"{app.kind} {key}")
    serials, stride = draw.sample(range(-1000, 1000), 2000), draw.choice([1, 7, 2**40])
    app.execute("create table src (id bigint, code varchar(9), note varchar(9), size double precision)")
    write(app, "src", [], [new_row(draw, serials.pop(), stride) for _ in range(900)])
    methods = {pull(incremental_strategy="auto", unique_key=key).method}
    for _ in range(STEPS):
        for database, table in draw.choice([[(app, "src")], [(app, "src"), (db, "t")], [(db, "t")]]):
            change(draw, database, table, serials, stride, has_key=bool(key))
        wanted, stored = Counter(app.rows("select * from src")), Counter(db.rows("select * from t"))
        for threshold in ("_WORTH_A_SAMPLE", "_WORTH_SIFTING"):
            monkeypatch.setattr(narrowing, threshold, draw.choice([0, 10**6]))
        versions = set(db.rows("select ctid, xmin from t"))
        result = pull(incremental_strategy="auto", unique_key=key)
        assert Counter(db.rows("select * from t")) == wanted
        assert len(versions & set(db.rows("select ctid, xmin from t"))) == (wanted & stored).total()
        assert result.rows_inserted + result.rows_updated == (wanted - stored).total()
        assert result.rows_deleted + result.rows_updated == (stored - wanted).total()
        assert (result.method == "skipped") == (wanted == stored and app.kind != "sqlite")
        methods.add(result.method)
    assert "partial" in methods or app.kind == "sqlite"
