"""A pytest plugin with an application's database of each kind, which is also the Airflow connection `app`."""

import json
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from harness.mariadb import throwaway_mariadb
from harness.mysql import throwaway_mysql

from tests.support.database import ROLE_PASSWORD, Database

# Each would spoil a careless read.
AWKWARD_SETTINGS = ("--default-time-zone=+05:30", "--character-set-server=latin1", "--max-allowed-packet=16M")


def numbers(count):
    """MySQL and MariaDB: a table with the numbers from 1 in its column `seq`."""
    return f"json_table(concat('[', repeat('0,', {count - 1}), '0]'), '$[*]' columns (seq for ordinality)) as numbers"


class App(Database):
    """`Database`'s plain queries, over another driver."""

    def __init__(self, url, connection):
        self.url = url
        self._connections = [connection]
        self._connection = connection

    def execute(self, sql, parameters=None):
        for statement in sql.split(";\n"):
            self.rows(statement, parameters)

    def rows(self, sql, parameters=None):
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(sql, *[parameters] if parameters else [])
            return list(cursor.fetchall())


@pytest.fixture
def postgres_app(server, monkeypatch):
    with server.database() as database:
        monkeypatch.setenv("AIRFLOW_CONN_APP", database.url)
        yield database


@pytest.fixture(scope="session")
def mariadb():
    with throwaway_mariadb(*AWKWARD_SETTINGS) as url:
        yield url


@pytest.fixture(scope="session")
def mysql():
    with throwaway_mysql(*AWKWARD_SETTINGS) as url:
        yield url


@pytest.fixture
def mariadb_app(mariadb, monkeypatch):
    yield from _read_only_app("mariadb", mariadb, monkeypatch)


@pytest.fixture
def mysql_app(mysql, monkeypatch):
    yield from _read_only_app("mysql", mysql, monkeypatch)


def _read_only_app(kind, server_url, monkeypatch):
    """The test acts as the administrator. The app's URL is that of a user who can only select."""
    import MySQLdb

    parts, name = urlsplit(server_url), f"test_{uuid4().hex[:20]}"
    address = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    url, user = f"mysql://{name}:{ROLE_PASSWORD}@{parts.hostname}:{parts.port}/{name}", f"{name}@'{parts.hostname}'"
    with closing(App(url, MySQLdb.connect(**address, charset="utf8mb4", autocommit=True))) as app:
        app.kind = kind
        app.execute(f"""
            create database {name} character set utf8mb4;
            create user {user} identified by '{ROLE_PASSWORD}';
            grant select on {name}.* to {user};
            use {name};
            set sql_mode = '' """)
        monkeypatch.setenv("AIRFLOW_CONN_APP", app.url)
        yield app
        app.execute(f"drop database {name};\n drop user {user}")


@pytest.fixture
def sqlite_app(tmp_path, monkeypatch):
    path = tmp_path / "app.db"
    monkeypatch.setenv("AIRFLOW_CONN_APP", json.dumps({"conn_type": "sqlite", "host": str(path)}))
    with closing(App(str(path), sqlite3.connect(path, isolation_level=None))) as app:
        yield app


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def app(request):
    found = request.getfixturevalue(f"{request.param}_app")
    found.kind = request.param
    return found


@pytest.fixture
def pull(run):
    """`run` for an incremental model, with the query on `app`."""
    return lambda *arguments, **options: run(
        *arguments, source_conn_id="app", **{"materialized": "incremental", **options}
    )
