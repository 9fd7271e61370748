"""A pytest plugin with an application's database of each kind, which is also the Airflow connection `app`."""

import json
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from harness.mariadb import throwaway_mariadb

from tests.support.database import Database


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
    # Settings that would each spoil a careless read.
    with throwaway_mariadb("--default-time-zone=+05:30", "--character-set-server=latin1") as url:
        yield url


@pytest.fixture
def mariadb_app(mariadb, monkeypatch):
    import MySQLdb

    parts, name = urlsplit(mariadb), f"test_{uuid4().hex}"
    address = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    with closing(App(f"{mariadb}/{name}", MySQLdb.connect(**address, charset="utf8mb4", autocommit=True))) as app:
        app.execute(f"create database {name} character set utf8mb4;\n use {name};\n set sql_mode = ''")
        monkeypatch.setenv("AIRFLOW_CONN_APP", app.url)
        yield app
        app.execute(f"drop database {name}")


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
    """`run`, with the query on `app`."""
    return lambda *arguments, **options: run(*arguments, source_conn_id="app", **options)
