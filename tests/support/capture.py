"""A model that does no more than a run's dealings with the captures, and checks every delta that it is given."""

import json
from collections import Counter
from contextlib import contextmanager

import psycopg2

from airflow_incremental.engine.auto import capture
from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.session import Database


class Follower:
    """Keeps a copy of some columns of its sources in memory, and asserts that copy plus log equals the table."""

    def __init__(self, db, target="t", role=None, **sources):
        self.url = db.url_as(role) if role else db.url
        self.target = Relation(Name("public"), Name(target))
        self.sources = sources
        self.stored = None
        self.copies = {}
        self.warnings = []

    def session(self):
        return Database(lambda: psycopg2.connect(self.url)).session()

    def needs(self, session):
        return {
            session.value(f"select '{table}'::regclass::oid"): [Name(column) for column in columns]
            for table, columns in self.sources.items()
        }

    def look(self):
        """As the dry run does."""
        with self.session() as session, session.transaction(commit=False):
            session.execute("set transaction read only")
            return capture.look(session, self.target, self.needs(session), self.stored)

    def run(self, *, pre=None, write=None, post=None, meanwhile=None, prune=True):
        """Run once and return the reading. `meanwhile` is called between the snapshot and the look."""
        with self.session() as session:
            with self._transaction(session, pre, commit=False):
                needs = self.needs(session)
                needs_install = capture.look(session, self.target, needs, self.stored).needs_install
            if needs_install:
                capture.install(session, self.target, needs, self.warnings.append)
            with self._transaction(session, pre, commit=True):
                if meanwhile:
                    meanwhile()
                reading = capture.look(session, self.target, needs, self.stored)
                copies = {oid: self._rows(session, reading.sources[oid], names) for oid, names in needs.items()}
                session.execute(write or f"create table if not exists {self.target} (id int)")
                for oid, names in needs.items():
                    self._check(session, reading.sources[oid], names, self.copies.get(oid), copies[oid])
                stored = capture.finish(session, self.target, reading)
                if post:
                    session.execute(post)
            self.stored, self.copies = json.loads(json.dumps(stored)), copies
            if prune:
                capture.prune(session, self.target)
        return reading

    def changes(self, **options):
        """Run, and return the one source's count of changes, or else its gap."""
        (log,) = self.run(**options).sources.values()
        return log.gap or log.changes

    @contextmanager
    def _transaction(self, session, pre, commit):
        with session.transaction(commit=commit):
            session.execute(f"set transaction isolation level repeatable read; select 1; {pre or ''}")
            yield

    def _rows(self, session, log, names):
        if log.gap and ("GRANT SELECT" in log.gap or "foreign" in log.gap):
            return None
        return Counter(
            text for (text,) in session.rows(f"select row({commas(names, 's.')})::text from {log.relation} s")
        )

    def _check(self, session, log, names, before, now):
        if log.changes is None:
            return
        aliases = [f"a{position}" for position in range(len(names))]
        delta = f"select row({commas(aliases)})::text, w from ({log.select(names)}) d({commas([*aliases, 'w'])})"
        total = Counter(before)
        for text, weight in session.rows(delta):
            total[text] += weight
        assert {text: count for text, count in total.items() if count} == dict(now)


def logs(db):
    """The logs that have columns of a source, oldest first."""
    return db.column("""select oid::regclass::text from pg_class c where relname ~ '^log_[0-9]+$'
        and relnatts > 4 order by relname""")


def triggers(db, table):
    return db.column("select tgname from pg_trigger where tgrelid = %s::regclass and not tgisinternal", [table])
