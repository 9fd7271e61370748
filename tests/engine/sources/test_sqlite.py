"""SQLite as the source."""

import json
from datetime import date, datetime
from decimal import Decimal

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.sources.dbapi.connection import DbapiConnection
from tests.support.margin import close_margin

# A column's declared type and value there, and its type and value here.
TYPES = [
    ("integer", -(2**63), "bigint", -(2**63)),
    ("real", 0.1 + 0.2, "double precision", 0.1 + 0.2),
    ("double", float("inf"), "double precision", float("inf")),
    ("decimal(4,1)", 12345.678, "numeric", Decimal("12345.678")),
    ("varchar(2)", "longer", "text", "longer"),
    ("blob", b"\0\xff", "bytea", b"\0\xff"),
    ("boolean", 1, "boolean", True),
    ("date", "2024-02-29", "date", date(2024, 2, 29)),
    ("datetime", "2024-01-02T03:04:05.000006Z", "timestamp without time zone", datetime(2024, 1, 2, 3, 4, 5, 6)),
    ("json", '{"a":  1}', "text", '{"a":  1}'),
    ("", 7, "bigint", 7),
    ("", "2024-01-02 03:04", "timestamp without time zone", datetime(2024, 1, 2, 3, 4)),
    ("", "7", "text", "7"),
    ("", None, "text", None),
]


@pytest.fixture
def app(sqlite_app):
    return sqlite_app


def test_types_arrive_exactly(db, app, pull):
    columns, values, types, expected = zip(*TYPES, strict=True)
    app.execute(f"create table src ({', '.join(f'c{n} {kind}' for n, kind in enumerate(columns))})")
    app.execute(f"insert into src values ({', '.join('?' * len(values))})", values)
    pull()
    assert tuple(db.types().values()) == types
    assert tuple(bytes(v) if isinstance(v, memoryview) else v for v in db.rows("table t")[0]) == expected


def test_a_column_with_no_type_takes_one_that_fits_every_row(db, app, pull):
    app.execute("""
        pragma encoding = 'UTF-16';
        create table src (a, b);
        insert into src values (9007199254740993, 1), (0.5, 'é')""")
    pull("select a, b, count(*) over () as [n; o], cast(a as text) as c from src")
    assert list(db.types().values()) == ["numeric", "text", "bigint", "text"]
    assert db.rows("select a::text, b from t") == [("9007199254740993", "1"), ("0.5", "é")]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("integer", "1.5"),
        ("integer", "''"),
        ("boolean", "2"),
        ("text", "x'ff'"),
        ("text", "'a' || char(0) || 'b'"),
        ("text", "cast(x'ff' as text)"),
        ("date", "'2024-01-01 10:00'"),
        ("datetime", "'2024-01-01 10:00:00+02:00'"),
        ("datetime", "'2024-01-01 10:00:00.1234567'"),
        ("datetime", "'0000-00-00'"),
        ("datetime", "'now'"),
    ],
)
def test_a_value_of_another_kind_is_named_with_its_cure(db, app, pull, kind, value):
    app.execute(f"create table src (id integer, bad {kind});\n insert into src values (1, null), (17, {value})")
    with pytest.raises(IncrementalError, match=r"column bad holds .*\nIt is in the row with id=17") as caught:
        pull(unique_key="id")
    assert db.tables() == ["_incremental_runs"]
    assert pull(f"select id, {caught.value.remedy.partition('example: ')[2]} from src").rows_inserted == 2


@pytest.mark.parametrize("own_filter", ["", "{% if is_incremental() %} where at >= {{ checkpoint }} {% endif %}"])
def test_every_spelling_of_a_time_ties_with_the_checkpoint(db, app, pull, own_filter):
    app.execute("""
        create table src (id integer primary key, at datetime);
        insert into src (at) values ('2024-01-01T23:59:59'), ('2024-01-02 00:00:00.000')""")
    model = {"sql": f"select * from src {own_filter}", "unique_key": "id", "checkpoint_column": "at"}
    pull(**model)
    close_margin(db)
    app.execute("insert into src (at) values ('2024-01-02'), ('2024-01-02T00:00Z'), ('2024-01-02 00:00:00+00:00')")
    result = pull(**model)
    assert (result.rows_read, result.rows_inserted) == (4, 3)


@pytest.mark.parametrize("value", ["1735689600", "''", "'12/31/2024'", "'20.12.2024'", "'Dec 31'"])
def test_another_value_among_the_times_is_not_passed_over(app, pull, value):
    app.execute("create table src (id integer, at datetime);\n insert into src values (1, '2024-01-01')")
    pull(checkpoint_column="at")
    app.execute(f"insert into src values (2, {value})")
    with pytest.raises(IncrementalError, match="column at holds a value that is not a valid timestamp"):
        pull(checkpoint_column="at")


def test_a_key_of_another_kind_is_shown(app, pull):
    app.execute("create table src (id integer);\n insert into src values ('seventeen')")
    with pytest.raises(IncrementalError, match="the row with id=seventeen"):
        pull(unique_key="id")


def test_a_misspelt_file_is_not_created(pull, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_APP", json.dumps({"conn_type": "sqlite", "host": str(tmp_path / "typo.db")}))
    with pytest.raises(IncrementalError, match="unable to open database file"):
        pull()
    assert not (tmp_path / "typo.db").exists()


def test_a_time_checkpoint_uses_the_index(app, pull, monkeypatch):
    app.execute("""
        create table src (id integer, at datetime);
        create index by_time on src (at);
        insert into src values (1, '1999-01-01'), (2, '2024-01-01'), (3, '2999-01-01')""")
    pull(checkpoint_column="at")
    steps, send = [], DbapiConnection.send

    def explained(link, sql, pipe):
        steps.extend(step for *_, step in link.rows(f"explain query plan {sql}"))
        return send(link, sql, pipe)

    monkeypatch.setattr(DbapiConnection, "send", explained)
    assert pull(checkpoint_column="at").rows_read == 2
    assert any("by_time" in step for step in steps)
    assert not any(step.startswith("SCAN") for step in steps)


def test_a_union_rounds_no_integer(db, app, pull):
    app.execute("create table src as select cast(1.5 as real) as x")
    with pytest.raises(IncrementalError, match="a UNION may have rounded"):
        pull("select x from src union all select 9007199254740993")
    pull("select +x as x from src union all select 9007199254740993")
    assert db.column("select x from t order by 1") == [Decimal("1.5"), 9007199254740993]
