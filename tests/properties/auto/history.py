"""One seed's history: tables, one or two models, and steps that each change something, run and check."""

from collections import Counter
from contextlib import closing
from random import Random
from uuid import uuid4

import psycopg2
from psycopg2 import errors

from tests.properties.auto import changes, expressions, sizes, tables
from tests.properties.auto.models import Model
from tests.properties.auto.queries import Draw

MOST_ROWS_AT_FIRST = 200
# Far below the size from which a run may be `full` because that is cheaper.
MOST_ROWS = 2000


class Failure(AssertionError):
    def __init__(self, seed, cause, script):
        self.seed, self.cause = seed, cause
        replay = f"python benchmarks/run.py auto-property --seeds {seed}"
        super().__init__("\n".join([f"Seed {seed}: {cause}", f"To replay it: {replay}", *script]))


def prepare(db):
    """Make a role that is no superuser, to own the tables and run the models. Returns its URL."""
    role, name = db.create_role(f"owner_{uuid4().hex[:8]}"), db.value("select current_database()")
    # Tables that were never analyzed look large enough for JIT, which would then take most of the time.
    for setting in ("jit = off", "search_path = shop", "statement_timeout = '60s'"):
        db.execute(f"alter database {name} set {setting}; set {setting}")
    db.execute(f"grant create on database {name} to {role}; set role {role}")
    return db.url_as(role)


def play(db, hook, seed, steps, tally):
    """Play a history in a prepared database, and count what happens in `tally`. Raises Failure."""
    history = History(db, hook, Random(seed), tally)
    try:
        with closing(history), hook.connected(), sizes.any_way(seed):
            history.start()
            for _ in range(steps):
                history.step()
                if any(model.has_run and model.size > MOST_ROWS for model in history.models):
                    break
    except Exception as error:
        cause = str(error).split("\nassert ")[0] if isinstance(error, AssertionError) else repr(error)
        raise Failure(seed, cause, history.script) from error


class History:
    def __init__(self, db, hook, random, tally: Counter):
        self.db, self.hook, self.random, self.tally = db, hook, random, tally
        self.script, self.models, self.views = [], [], {}
        # Open transactions, each with the tables that it has written to.
        self.late = {}

    def start(self):
        self.db.execute("drop schema if exists shop cascade; create schema shop")
        self._execute(";\n".join(tables.create(self.random)))
        self.draw = Draw(self.random)
        self._add_model("m1")
        self._run(self.models[0])
        if self.random.random() < 0.25:
            # Most often a chain, and else a second reader of the same logs.
            self._add_model("m2", ("m1", self.models[0].query) if self.random.random() < 0.75 else None)
        self.tally["queries"] += len(self.models)

    def step(self):
        random = self.random
        self.tally["steps"] += 1
        for connection in [connection for connection in self.late if random.random() < 0.4]:
            self._end(connection, commit=random.random() < 0.85)
        events = [self._write] * 70 + [self._begin_late] * 14 + [self._roll_back] * 5 + [self._maintain]
        events += [self._truncate, self._unseen_write, self._replace_view, self._edit, self._ddl, self._ddl]
        for event in random.choices(events, k=random.choice([0, *[1] * 12, *[2] * 6, 4])):
            event()
        # With two models, each falls behind the other at times.
        for model in [m for m in self.models if random.random() < 0.75] or self.models[:1]:
            self._run(model)

    def close(self):
        for connection in self.late:
            connection.close()

    def _add_model(self, target, upstream=None):
        """Draw queries until one has neither too many rows nor, as a rule, none."""
        while True:
            query = self.draw.model(upstream)
            views = {name: view.sql for name, view in self.draw.views.items() if name not in self.views}
            try:
                creation = "".join(f"create view {name} as {sql};\n" for name, sql in views.items())
                self.db.execute(f"begin; {creation}")
                size = self.db.value(f"select count(*) from (select from ({query.sql}) q limit {MOST_ROWS}) q")
            except errors.FeatureNotSupported:
                # Postgres cannot plan a FULL JOIN whose condition it has reduced to one that it cannot hash.
                size = MOST_ROWS
            finally:
                self.db.execute("rollback")
            if size <= MOST_ROWS_AT_FIRST and (size or self.random.random() < 0.1):
                break
            for name in views:
                del self.draw.views[name]
        if views:
            self._execute(creation.removesuffix(";\n"))
        self.views |= views
        options = {"unique_key": list(query.key)} if query.key and self.random.random() < 0.3 else {}
        self.models.append(Model(self.db, target, query, options))
        self.script.append(f"-- model {target} {options}: {query.sql}")

    def _run(self, model):
        if not model.has_run:
            self._commit_all()
        self.script.append(f"-- run {model.target}")
        was_edited = model.target in model.upset
        result, is_different = model.run(self.hook)
        self.script[-1] += f": {result.method}"
        self.tally.update([result.method, *[f"{result.method}, with rows to write"] * is_different])
        for other in self.models:
            if other is not model and (was_edited or result.mode != "incremental"):
                other.upset.add(model.target)
            elif is_different:
                other.written.add(model.target)

    def _table(self):
        """Most often one that a model reads."""
        read = [table for table in tables.TABLES if any(table in model.query.reads for model in self.models)]
        return self.random.choice(read if read and self.random.random() < 0.9 else tables.TABLES)

    def _writes(self):
        """The statements of a transaction, and the tables in which they are not rolled back."""
        statements, written = [], set()
        for _ in range(self.random.choice([1, 1, 2, 3, 4])):
            sql, touched = changes.write(self.random, self._table(), tables.TABLES)
            if self.random.random() < 0.1:
                sql, touched = f"savepoint s; {sql}; rollback to s", set()
            elif self.random.random() < 0.1:
                sql = f"savepoint s; {sql}; release s"
            statements.append(sql)
            written |= touched
        return ";\n  ".join(statements), written

    def _write(self):
        sql, written = self._writes()
        if self._attempt(f"begin; {sql}; commit"):
            self._note(written=written)

    def _roll_back(self):
        self._attempt(f"begin; {self._writes()[0]}; rollback")

    def _begin_late(self):
        # An open writer would keep a run from putting its triggers in place.
        if len(self.late) == 2 or any(model.may_be_full for model in self.models):
            return
        sql, written = self._writes()
        connection = psycopg2.connect(self.db.url)
        self.late[connection] = set()
        if self._attempt(f"begin; {sql}", connection):
            self.late[connection] = written
        else:
            self._end(connection, commit=False)

    def _end(self, connection, *, commit):
        self.script.append(f"-- in session {connection.info.backend_pid}: {'commit' if commit else 'rollback'}")
        written = self.late.pop(connection)
        with closing(connection):
            connection.cursor().execute("commit" if commit else "rollback")
        if commit:
            self.tally["late commits"] += 1
            self._note(written=written)

    def _commit_all(self, but=None):
        for connection in [connection for connection in self.late if connection is not but]:
            self._end(connection, commit=True)

    def _maintain(self):
        self._commit_all()
        self._execute(f"{self.random.choice(['analyze', 'vacuum', 'vacuum freeze'])} {self._table()}")

    def _truncate(self):
        table = self._table()
        self._upset("truncates", changes.truncate(self.random, table), table)

    def _unseen_write(self):
        table = self._table()
        self._upset("writes past the triggers", changes.unseen_write(self.random, table), table)

    def _ddl(self):
        table = self._table()
        # Postgres does not alter a column under a view.
        views = [name for name in self.views if table in self.draw.views[name].reads]
        sql = [f"drop view {name}" for name in reversed(views)] + [changes.ddl(self.random, table)]
        self._upset("DDL", "; ".join(sql + [f"create view {name} as {self.views[name]}" for name in views]), table)

    def _replace_view(self):
        if self.views:
            name = self.random.choice(list(self.views))
            view = self.draw.views[name]
            self.views[name] = f"select * from ({view.sql}) v where {expressions.condition(self.random, view.columns)}"
            self._upset("replaced views", f"create or replace view {name} as {self.views[name]}", name)

    def _edit(self):
        model = self.random.choice([model for model in self.models if model.has_run])
        self._upset("edits of a target", changes.hand_edit(self.random, model.target, model.query), model.target)

    def _upset(self, kind, sql, relation):
        self._commit_all()
        if self._attempt(sql):
            self.tally[kind] += 1
            self._note(upset={relation})

    def _note(self, written=(), upset=()):
        for model in self.models:
            model.written.update(written)
            model.upset.update(upset)

    def _attempt(self, sql, connection=None):
        """Whether the transaction got past the table's key. Any open one that is in its way commits first."""
        execute = connection.cursor().execute if connection else self.db.execute
        others = [other for other in self.late if other is not connection]
        try:
            limited = sql.replace("begin;", "begin; set local lock_timeout = 5;", 1) if others else sql
            # A trigger cannot tell which of the statements in one message is a MERGE.
            for statement in limited.split(";\n") if "merge" in sql else [limited]:
                execute(statement)
        except errors.UniqueViolation:
            execute("rollback")
            self.script.append(f"-- refused by a key: {' '.join(sql.split())}")
            return False
        except errors.LockNotAvailable:
            execute("rollback")
            self._commit_all(but=connection)
            return self._attempt(sql, connection)
        except Exception:
            self.script.append(f"{sql};")
            execute("rollback")
            raise
        self.script.append(
            f"-- in session {connection.info.backend_pid}: {' '.join(sql.split())}" if connection else f"{sql};"
        )
        return True

    def _execute(self, sql):
        self.script.append(f"{sql};")
        self.db.execute(sql)
