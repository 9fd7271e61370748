"""
``pre_hook`` and ``post_hook``.

dbt starts each build from a bare table, so hooks are written to add indexes, constraints, triggers and policies every
time. Here those would survive the rebuild, and the hook would fail or add a twin. So the run notes what each hook made,
and removes that just before the same hook runs in a rebuild. Its columns stay, and ADD COLUMN passes over them.

There is no such note if dbt built the table, or the hook was edited or runs after the commit. Then what is in the
hook's way is removed once the hook has failed on it, and a twin once the hook has made it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.table import edited_columns, foreign_keys, hook_objects, hook_sql
from airflow_incremental.engine.table.hook_objects import Found
from airflow_incremental.engine.table.hook_sql import ALREADY_THERE, Hooks
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.options import HookOption
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name
from airflow_incremental.sql import added_columns, created_objects, lexer


def run_each(run: Run, option: str, *, incremental: bool, in_transaction: bool) -> None:
    """Run the hooks under ``option`` that belong inside the transaction, or those that belong outside."""
    hooks, follows_commit = Hooks(run, option, incremental, in_transaction), option == "post_hook"
    if follows_commit:
        for statement in (statement for postponed in run.postponed.values() for statement in postponed):
            with run.log.step(option):
                _run_after_commit(run, statement, incremental)
    for _, rendered in hooks:
        with run.log.step(option):
            if follows_commit:
                _run_after_commit(run, rendered, incremental)
            else:
                hooks.execute(rendered)


def run_post_hooks(run: Run, *, incremental: bool, returned: Collection[Name] | None) -> dict[str, list[str]]:
    """
    Run those that belong inside the transaction, and return what ``made_earlier`` is to give the next run.

    :param returned: the query's columns, if this transaction has read it.
    """
    made, hooks = made_earlier(run), Hooks(run, "post_hook", incremental, in_transaction=True)
    is_anew = _expects_bare_table(run, incremental)
    for hook, rendered in hooks:
        with run.log.step("post_hook"):
            added = added_columns.find(rendered.sql, run.target)
            edited_columns.follow(run, added, made, returned if is_anew else None)
            before, noted = hook_objects.present(run, added), made[_key(hook)]
            own = before.keys() & noted
            if not is_anew:
                hooks.execute(rendered)
            elif not (incremental and _is_done(run, rendered, noted, before)):
                own = _run_anew(hooks, rendered, own, before)
            after = hook_objects.present(run, added)
            if is_anew and before.keys().isdisjoint(noted):
                others = {name for names in made.values() for name in names}
                hook_objects.drop(run, hook_objects.twins(before, after) - others, after)
            made[_key(hook)] = sorted(after.keys() - before.keys() | after.keys() & own)
    return made


def made_earlier(run: Run) -> dict[str, list[str]]:
    """For each ``post_hook``, by a hash of its text, the kind and name of what it has made; and the columns' hashes."""
    last = store.last_success(run.session, run.target) if run.options.post_hook else None
    stored = last.hook_objects if last else {}
    columns = {key: hashes for key, hashes in stored.items() if key.startswith(edited_columns.PREFIX)}
    return columns | {key: stored.get(key, []) for key in map(_key, run.options.post_hook)}


def only_defines(sql: str) -> bool:
    words = ("create", "alter", "begin", "commit")
    return all(statement[0].text.lower() in words for statement in lexer.statements(sql))


def _expects_bare_table(run: Run, incremental: bool) -> bool:
    # An auto model's hooks are written for a new table each time, whatever the mode.
    return not incremental or run.options.strategy == "auto"


def _is_done(run: Run, hook: Rendered, noted: list[str], found: Mapping[str, Found]) -> bool:
    """Whether all that the hook does is to make objects that are still there. A foreign key may have been set aside."""
    takes_invalid = any(token.text.lower() == "valid" for token in lexer.tokens(hook.sql))
    are_there = all(name in found and (found[name].is_valid or takes_invalid) for name in noted)
    if not (noted and are_there and only_defines(hook.sql)):
        return False
    required = (found.get(f"column {name.text}") for name in created_objects.required_columns(hook.sql, run.target))
    return all(column and column.definition for column in required)


def _run_anew(hooks: Hooks, hook: Rendered, own: set[str], found: Mapping[str, Found]) -> set[str]:
    """Run the hook as on a table that lacks its ``own`` objects. Returns those, with any that were in its way."""
    run = hooks.run
    if unknown := hook_objects.in_the_way(run, hook.sql, found) - own:
        with run.session.attempt(lambda error: error.code in ALREADY_THERE):
            _run_without(hooks, hook, own, found)
            return own
    _run_without(hooks, hook, own | unknown, found)
    return own | unknown


def _run_without(hooks: Hooks, hook: Rendered, names: set[str], found: Mapping[str, Found]) -> None:
    run = hooks.run
    if hook_objects.drop(run, names, found):
        hooks.execute(hook)
    # If a foreign key relies on what it made, that can stay, and a hook of one statement has no more to do.
    elif len(lexer.statements(hook.sql)) > 1:
        with foreign_keys.set_aside(run, foreign_keys.of_models(run)):
            hook_objects.drop(run, names, found)
            hooks.execute(hook)


def _run_after_commit(run: Run, hook: Rendered, incremental: bool) -> None:
    makes_objects = any(token.text.lower() in ("create", "add") for token in lexer.tokens(hook.sql))
    if not (makes_objects and _expects_bare_table(run, incremental)):
        hook_sql.execute(run, hook)
        return
    before = hook_objects.present(run, [])
    try:
        hook_sql.execute(run, hook)
    except DatabaseError as error:
        if error.code not in ALREADY_THERE or not (names := hook_objects.in_the_way(run, hook.sql, before)):
            raise
        with run.session.transaction():
            is_dropped = hook_objects.drop(run, names, before)
        if is_dropped or len(lexer.statements(hook.sql)) > 1:
            hook_sql.execute(run, hook)
    after = hook_objects.present(run, [])
    if twins := hook_objects.twins(before, after):
        with run.session.transaction():
            hook_objects.drop(run, twins, after)


def _key(hook: HookOption) -> str:
    return hashlib.sha256(hook.sql.encode()).hexdigest()[:16]
