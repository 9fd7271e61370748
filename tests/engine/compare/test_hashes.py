"""No difference hides behind a hash, and none is invented by a setting."""

from collections import Counter
from contextlib import closing
from functools import partial
from itertools import combinations

import pytest

from tests.support.database import Database

# For each type, values that a careless hash would confuse.
POSTGRES = {
    "bigint": ["0", "1", "4294967296", "4294967297", "-1", "-9223372036854775808"],
    "numeric": ["1.0", "1.00", "-1.0", "0", "NaN"],
    "double precision": ["0", "-0", "0.3", "0.30000000000000004", "NaN", "5e-324"],
    "real": ["0", "-0", "1", "1.0000001"],
    "text": ["", " ", "NULL", "<null>", "a", "A", "é", "a "],
    "bpchar": ["a", "a ", ""],
    "boolean": ["true", "false"],
    "bytea": ["", "\\x00", "\\x0000"],
    "date": ["2000-01-01", "2000-02-01", "2000-01-02", "infinity"],
    "timestamp": ["2000-01-01", "2000-01-01 01:11:34.967297", "2000-01-01 00:00:00.000001"],
    "timestamptz": ["2024-10-27 00:30Z", "2024-10-27 01:30Z"],
    "interval": ["1 day", "24 hours", "30 days", "1 month"],
    "uuid": ["0" * 32, "0" * 31 + "1"],
    "json": ['{"a":1}', '{"a": 1}', "null"],
    "jsonb": ["1.0", "1.00", '"é"'],
    "text[]": ["{}", "{NULL}", '{"NULL"}', '{"a,b"}', "{a,b}", "[0:1]={a,b}"],
    "timestamptz[]": ["{2024-01-01 00:00Z}", "{}"],
    "bytea[]": ["{a}", "{b}"],
    "tstzrange": ["[2024-01-01 00:00Z,)", "(2024-01-01 00:00Z,)"],
    "point": ["(1,2)", "(2,1)"],
}
MYSQL = {
    "bigint unsigned": ["0", "18446744073709551615"],
    "int(5) zerofill": ["1", "10"],
    "decimal(9,2)": ["1", "-1", "0.5"],
    "double": ["0", "0.3", "0.30000000000000004", "5e-324", "1.7976931348623157e308", "-1e20", "1", "2", "4"],
    "float": ["0.1", "1", "1.0000001", "3e38"],
    "varchar(9)": ["", " ", "N", "NULL", "a", "A", "a ", "ä", "😀", "\\"],
    "varchar(9) character set latin1": ["é", "e", "€"],
    "varbinary(9)": ["", "a", "\0"],
    "date": ["0001-01-01", "2024-02-29"],
    "datetime(6)": ["2024-01-10", "2024-01-10 00:00:00.000001", "2024-01-10 00:00:00.1", "2024-01-10 00:00:10"],
    "timestamp(3) null": ["2024-01-01", "2024-01-01 00:00:00.001"],
    "time(6)": ["00:00:00", "-00:00:00.5", "00:00:00.5", "838:59:59", "24:00:00"],
    "year": ["2024", "1999"],
    "bit(8)": ["a", "b"],
    "enum('a', 'é')": ["a", "é"],
    "json": ['{"a": 1}', '{"a": "é"}', "null"],
}
ODD_SETTINGS = {
    "timezone": "Asia/Kathmandu",
    "datestyle": "German",
    "intervalstyle": "sql_standard",
    "bytea_output": "escape",
    "extra_float_digits": "-3",
}


@pytest.fixture
def auto(pull):
    return partial(pull, incremental_strategy="auto", unique_key="id")


def plant(app, types):
    """Make a row for each two values of a type, and return how many: `src` has the one, and `changed` the other."""
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(types))
    pairs = [(n, a, b) for n, values in enumerate(types.values()) for a, b in combinations([None, *values], 2)]
    for side, table in enumerate(["src", "changed"]):
        app.execute(f"create table {table} (id integer, {columns})")
        for row, (n, *values) in enumerate(pairs):
            app.execute(f"insert into {table} (id, c{n}) values (%s, %s)", [row, values[side]])
        # With these, the parts that differ are not so many that all rows are read.
        app.execute(f"insert into {table} (id) values {', '.join(f'({len(pairs) + n})' for n in range(100))}")
    return len(pairs)


def assert_all_are_found(app, auto, types):
    planted = plant(app, types)
    auto()
    assert auto().method == "skipped"
    result = auto("select * from changed")
    assert (result.method, result.rows_updated) == ("partial", planted)
    assert auto("select * from changed").method == "skipped"


def test_between_postgres_databases_of_other_settings_and_encodings(server, db, auto, monkeypatch):
    name = db.value("select current_database()") + "_latin"
    db.execute(f"create database {name} encoding 'LATIN1' template template0")
    monkeypatch.setenv("AIRFLOW_CONN_APP", f"{db.url}_latin")
    for setting, value in ODD_SETTINGS.items():
        db.execute(f"alter database {name} set {setting} = '{value}'")
    try:
        with closing(Database(f"{db.url}_latin")) as app:
            assert_all_are_found(app, auto, POSTGRES)
    finally:
        db.execute(f"drop database {name} with (force)")


def test_into_a_target_of_other_settings(db, postgres_app, auto):
    for setting, value in ODD_SETTINGS.items():
        db.execute(f"alter database {db.value('select current_database()')} set {setting} = '{value}'")
    assert_all_are_found(postgres_app, auto, POSTGRES)


@pytest.mark.parametrize("app", ["mariadb", "mysql"], indirect=True)
def test_from_mysql(db, app, auto):
    db.execute(f"alter database {db.value('select current_database()')} set intervalstyle = 'iso_8601'")
    assert_all_are_found(app, auto, MYSQL)


@pytest.mark.parametrize("app", ["postgres", "mariadb"], indirect=True)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(1, 'x|', 'y')", "(1, 'x', '|y')"),
        ("(1, ':1:x', '')", "(1, '', ':1:x')"),
        ("(1, 'x', null)", "(1, null, 'x')"),
        ("(1, 'x', 'x')", "(1, 'y', 'y')"),
        ("(1, 'a', 'x'), (1, 'b', 'y')", "(1, 'a', 'y'), (1, 'b', 'x')"),
        ("(1, 'a', 'x')", "(1, 'a', 'x'), (1, 'a', 'x'), (1, 'a', 'x')"),
    ],
)
def test_values_that_move_and_twins(db, app, auto, before, after):
    others = ", ".join(f"({n}, '', '')" for n in range(2, 50))
    app.execute(f"create table src (id integer, a text, b text);\n insert into src values {before}, {others}")
    auto(unique_key=None)
    app.execute(f"delete from src where id = 1;\n insert into src values {after}")
    assert auto(unique_key=None).method == "partial"
    assert Counter(db.rows("select * from t")) == Counter(app.rows("select * from src"))
