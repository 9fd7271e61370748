"""Floating-point numbers keep every bit, as values and in the constants that select rows."""

import math
import random
import struct

import pytest

SOURCES = ["sqlite", "mariadb", "mysql", "mysql mysql-connector-python"]
EDGES = {"d": [-1.4781864062369966e-28, 5e-324, 1.7976931348623157e308, 1e15, 2.0**63, 0.1], "f": [0.5, 2.0**-149]}


@pytest.fixture(params=SOURCES)
def app(request, monkeypatch):
    kind, _, client = request.param.partition(" ")
    found = request.getfixturevalue(f"{kind}_app")
    found.kind = kind
    if client:
        monkeypatch.setenv("AIRFLOW_CONN_APP", f"{found.url}?client={client}")
    return found


def drawn(code, count):
    """Finite numbers of a `struct` format: half are any bits, and half are of everyday size."""
    rng, size = random.Random(1), struct.calcsize(code)
    bits = [rng.randbytes(size) for _ in range(count // 2)]
    bits += [struct.pack(code, rng.uniform(-1, 1) * 10.0 ** rng.randint(-20, 20)) for _ in range(count // 2)]
    return sorted({*EDGES[code], *filter(math.isfinite, (struct.unpack(code, each)[0] for each in bits))})


def insert(app, values):
    if app.kind == "sqlite":
        app.execute("insert into src values " + ", ".join(["(?)"] * len(values)), values)
    else:
        app.execute("insert into src values " + ", ".join(f"({value:.17e})" for value in values))


@pytest.mark.parametrize(("kind", "code"), [("double", "d"), ("float", "f")])
def test_values_keys_and_checkpoints(db, app, pull, kind, code):
    values, model = drawn(code, 900), {"unique_key": "x", "checkpoint_column": "x"}
    app.execute(f"create table src (x {kind})")
    loaded = 0
    for end in (100, 300, 600, len(values)):
        insert(app, values[loaded:end])
        assert pull(**model).rows_inserted == end - loaded
        loaded = end
    assert db.column("select x::float8 from t order by x") == values

    db.execute("delete from t where x < (select max(x) from t)")
    assert pull(**model, hard_deletes="delete").rows_inserted == len(values) - 1
    assert db.column("select x::float8 from t order by x") == values
