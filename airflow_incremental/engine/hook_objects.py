"""
Indexes, constraints, triggers and policies that a ``post_hook`` makes.

dbt starts each build from a bare table, so hooks are written to add these every time. Here they would survive the
rebuild, and the hook would fail or add a twin. So the run notes what each hook made, and removes that just before the
same hook runs in a rebuild.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.model.options import HookOption
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.names import literal
from airflow_incremental.sql import lexer


class HookObjects:
    """:ivar made: for each hook, by a hash of its text, the kind and name of what it made."""

    def __init__(self, run: Run) -> None:
        self._run = run
        last = store.last_success(run.session, run.target) if run.options.post_hook else None
        earlier = last.hook_objects if last else {}
        self.made = {key: earlier.get(key, []) for key in map(_key, run.options.post_hook)}

    @contextmanager
    def noting(self, hook: HookOption) -> Iterator[bool]:
        """Yields whether the hook has anything left to do."""
        run, key, before = self._run, _key(hook), self._present()
        own = {name for name in self.made[key] if name in before}
        is_due = True
        if own and run.report.result.mode != "incremental":
            drops, table = ";".join(before[name] for name in sorted(own)), catalog.existing(run.session, run.target)
            # If a foreign key relies on what it made, that stays, and a hook of one statement has no more to do.
            is_dropped = locks.drop_unless_needed(run.session, drops, table, run.options.lock_wait)
            is_due = is_dropped or len(lexer.statements(hook.sql)) > 1
        yield is_due
        after = self._present().keys()
        self.made[key] = sorted(after - before.keys() | after & own)

    def _present(self) -> dict[str, str]:
        """The statement that drops each, by kind and name."""
        rows = self._run.session.rows(f"""
            select found.* from (select {literal(str(self._run.target))}::regclass) target(name), lateral (
                select 'constraint ' || conname, format('alter table %s drop constraint %I', name, conname)
                from pg_constraint where conrelid = name and contype in ('c', 'f', 'p', 'u', 'x')
                union all
                select 'index ' || relname, 'drop index ' || c.oid::regclass
                from pg_index join pg_class c on c.oid = indexrelid
                where indrelid = name
                    and not exists (select from pg_constraint where conrelid = name and conindid = c.oid)
                union all
                select 'trigger ' || tgname, format('drop trigger %I on %s', tgname, name)
                from pg_trigger where tgrelid = name and not tgisinternal
                union all
                select 'policy ' || polname, format('drop policy %I on %s', polname, name)
                from pg_policy where polrelid = name) found""")
        return {row[0]: row[1] for row in rows}


def _key(hook: HookOption) -> str:
    return hashlib.sha256(hook.sql.encode()).hexdigest()[:16]
