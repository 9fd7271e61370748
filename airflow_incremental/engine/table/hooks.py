"""
``pre_hook`` and ``post_hook``.

dbt starts each build from a bare table, so hooks are written to add indexes, constraints, triggers and policies every
time. Here those would survive the rebuild, and the hook would fail or add a twin. So the run notes what each hook made,
and removes that just before the same hook runs in a rebuild. Its columns stay, and ADD COLUMN passes over them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Sequence

from psycopg2 import errorcodes

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.sources import user_sql
from airflow_incremental.engine.table import edited_columns
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.options import HookOption
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, commas, literal
from airflow_incremental.sql import added_columns, lexer, transactions
from airflow_incremental.sql.added_columns import AddedColumn

_ALREADY_THERE = {errorcodes.DUPLICATE_TABLE, errorcodes.DUPLICATE_OBJECT, errorcodes.INVALID_TABLE_DEFINITION}
_GUARD = "if not exists "


def run_each(run: Run, option: str, *, incremental: bool, in_transaction: bool) -> None:
    """Run the hooks under ``option`` that belong inside the transaction, or those that belong outside."""
    for _, rendered in _rendered(run, option, incremental, in_transaction):
        with run.log.step(option):
            _execute(run, rendered)


def run_post_hooks(run: Run, *, incremental: bool, returned: Collection[Name] | None) -> dict[str, list[str]]:
    """
    Run those that belong inside the transaction, and return what ``made_earlier`` is to give the next run.

    :param returned: the query's columns, if this transaction has read it.
    """
    # An auto model's hooks are written for a new table each time, whatever the mode.
    made, is_auto = made_earlier(run), run.options.strategy == "auto"
    for hook, rendered in _rendered(run, "post_hook", incremental, in_transaction=True):
        with run.log.step("post_hook"):
            added = added_columns.find(rendered.sql, run.target)
            edited_columns.follow(run, added, made, returned if is_auto or not incremental else None)
            before, is_due = _present(run, added), True
            own = before.keys() & made[_key(hook)]
            if own and incremental and is_auto and len(own) == len(made[_key(hook)]) and only_defines(rendered.sql):
                is_due = False
            elif any(before[name] for name in own) and (is_auto or not incremental):
                drops, table = ";".join(before[name] for name in sorted(own)), catalog.existing(run.session, run.target)
                # If a foreign key relies on what it made, that stays, and a hook of one statement has no more to do.
                is_dropped = locks.drop_unless_needed(run.session, drops, table, run.options.lock_wait)
                is_due = is_dropped or len(lexer.statements(hook.sql)) > 1
            if is_due:
                _execute(run, rendered)
            after = _present(run, added).keys()
            made[_key(hook)] = sorted(after - before.keys() | after & own)
    return made


def made_earlier(run: Run) -> dict[str, list[str]]:
    """For each ``post_hook``, by a hash of its text, the kind and name of what it has made; and the columns' hashes."""
    last = store.last_success(run.session, run.target) if run.options.post_hook else None
    stored = last.hook_objects if last else {}
    columns = {key: hashes for key, hashes in stored.items() if key.startswith(edited_columns.PREFIX)}
    return columns | {key: stored.get(key, []) for key in map(_key, run.options.post_hook)}


def _rendered(run: Run, option: str, incremental: bool, in_transaction: bool) -> Iterator[tuple[HookOption, Rendered]]:
    """Render and log each hook when its time comes, so that its template sees what the one before it did."""
    for hook in (hook for hook in getattr(run.options, option) if hook.transaction == in_transaction):
        rendered = run.model.render_option(option, hook.sql, incremental=incremental)
        if in_transaction and (word := transactions.first_control(rendered.sql)):
            raise IncrementalError(
                f"a hook would end the run's transaction at {rendered.excerpt(word.start)}",
                "Remove that statement, or write the hook as {'sql': ..., 'transaction': False}.",
            )
        if lexer.statements(rendered.sql):
            run.log.sql(option, rendered.sql)
            yield hook, rendered


def only_defines(sql: str) -> bool:
    return all(statement[0].text.lower() in ("create", "alter") for statement in lexer.statements(sql))


def _execute(run: Run, hook: Rendered) -> None:
    sql, starts = hook.sql, [each.start for each in added_columns.find(hook.sql, run.target) if not each.is_guarded]
    for start in reversed(starts):
        sql = sql[:start] + _GUARD + sql[start:]
    try:
        run.session.execute(sql)
    except DatabaseError as error:
        for start in starts:
            if error.position is not None and error.position > start:
                error.position -= len(_GUARD)
        if error.code == errorcodes.ACTIVE_SQL_TRANSACTION:
            error.remedy = "Write the hook as {'sql': ..., 'transaction': False}."
        elif error.code in _ALREADY_THERE:
            error.remedy = "It is there from an earlier run. Drop it, or write the hook to bear a second run."
        user_sql.point_at(error, hook, 0, len(hook.sql))
        raise


def _present(run: Run, added: Sequence[AddedColumn]) -> dict[str, str]:
    """
    The target's columns, indexes, constraints, triggers and policies by kind and name, each with what drops it.

    :param added: the constraints in these columns' definitions are left out, since they would not be made again.
    """
    inline = commas(literal(f"{kind} {column.name.text}") for column in added for kind in column.constraints)
    rows = run.session.rows(f"""
        select found.* from (select {literal(str(run.target))}::regclass) target(name), lateral (
            select 'column ' || attname, '' from pg_attribute where attrelid = name and attnum > 0 and not attisdropped
            union all
            select 'constraint ' || conname, format('alter table %s drop constraint %I', name, conname)
            from pg_constraint where conrelid = name and contype in ('c', 'f', 'p', 'u', 'x')
                and not exists (
                    select from pg_attribute where attrelid = name and attnum = any (conkey)
                        and concat(contype, ' ', attname) = any (array[{inline}]::text[]))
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
