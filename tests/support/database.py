"""Plain psycopg2 access to the test server, independent of the code under test."""

import time
from contextlib import closing, contextmanager
from urllib.parse import quote, urlsplit
from uuid import uuid4

import psycopg2

ROLE_PASSWORD = "s3cret-for-tests"


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, url):
        self.url = url
        self.roles = []
        self._connections = []
        self._connection = self.connect(autocommit=True)

    def connect(self, *, autocommit=False, role=None):
        """Another session, closed when the test ends."""
        connection = psycopg2.connect(self.url_as(role) if role else self.url)
        connection.autocommit = autocommit
        self._connections.append(connection)
        return connection

    def begin(self, sql, role=None):
        """Run SQL in a transaction that stays open, and return its connection."""
        connection = self.connect(role=role)
        connection.cursor().execute(sql)
        return connection

    def execute(self, sql, parameters=None):
        with self._connection.cursor() as cursor:
            cursor.execute(sql, parameters)

    def rows(self, sql, parameters=None):
        with self._connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            return cursor.fetchall()

    def value(self, sql, parameters=None):
        return self.rows(sql, parameters)[0][0]

    def column(self, sql, parameters=None):
        return [row[0] for row in self.rows(sql, parameters)]

    def types(self, table="t"):
        """Column name to type, in the table's order."""
        sql = """select attname, format_type(atttypid, atttypmod) from pg_attribute
            where attrelid = %s::regclass and attnum > 0 and not attisdropped order by attnum"""
        return dict(self.rows(sql, [table]))

    def tables(self):
        """Every table and view that is not Postgres's own, temporary ones included."""
        return self.column("""select relname from pg_class where relkind in ('r', 'p', 'v', 'm')
            and relnamespace not in ('pg_catalog'::regnamespace, 'information_schema'::regnamespace) order by 1""")

    def wait_for(self, sql, seconds=60):
        """Poll until the query gives a true value. The limit only keeps a broken test from hanging."""
        deadline = time.monotonic() + seconds
        while not ((rows := self.rows(sql)) and rows[0][0]):
            assert time.monotonic() < deadline, f"never became true: {sql}"
            time.sleep(0.02)
        return rows[0][0]

    def create_role(self, name):
        self.execute(f"create role {quoted(name)} login password '{ROLE_PASSWORD}'")
        self.roles.append(name)
        return name

    def url_as(self, role):
        parts = urlsplit(self.url)
        address = parts.netloc.rpartition("@")[2]
        return parts._replace(netloc=f"{quote(role, safe='')}:{ROLE_PASSWORD}@{address}").geturl()

    def close(self):
        for connection in self._connections:
            connection.close()


class Server:
    def __init__(self, url):
        self.url = url

    @contextmanager
    def database(self):
        name = f"test_{uuid4().hex}"
        self._administer(f"create database {name}")
        database = Database(urlsplit(self.url)._replace(path=f"/{name}").geturl())
        try:
            yield database
        finally:
            database.close()
            self._administer(f"drop database {name} with (force)", *(f"drop role {quoted(r)}" for r in database.roles))

    def _administer(self, *statements):
        with closing(Database(self.url)) as admin:
            for statement in statements:
                admin.execute(statement)
