"""Whether a seed has to be loaded. Each run notes a hash of the file and its config, and one of the table."""

from __future__ import annotations

import json
from typing import Any

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.model import fingerprint
from airflow_incremental.model.options.values import hook_item
from airflow_incremental.postgres.names import literal
from airflow_incremental.sql import lexer

_VERSION = 1
# The options that only a load puts into effect.
_LOAD_OPTIONS = {"indexes", "unlogged", "checks"}
# A hook of these statements has nothing to do again while the table stays.
_LASTING = ("create", "alter", "grant", "revoke", "comment", "analyze", "vacuum", "begin", "commit")


def why_load(run: Run) -> str | None:
    """The reason to load the file into the table that exists, if there is one."""
    assert run.model.seed
    last = _last(run)
    if run.options.full_refresh:
        return "a full refresh was asked for"
    if last is None:
        return "the table was not loaded from the file by the last run"
    if not all(map(_is_lasting, _hooks(run))):
        return "the seed has a hook that may change rows"
    if last["file"] != _digest(run):
        return f"{run.model.seed.label} or its config has changed"
    return None if last["table"] == run.session.value(_table_hash(run)) else "the table was changed by something else"


def note(run: Run, *, is_loaded: bool) -> str:
    """SQL for the note in the run's history row, which is written after ``post_hook``."""
    if not is_loaded:
        return f"{literal(json.dumps(_last(run)))}::jsonb"
    return f"jsonb_build_object('version', {_VERSION}, 'file', {literal(_digest(run))}, 'table', ({_table_hash(run)}))"


def _last(run: Run) -> dict[str, Any] | None:
    if not store.exists(run.session, store.table_for(run.target)):
        return None
    latest = store.latest_of(run.target, ["success"])
    found = run.session.value(f"select resume->'{store.NOTE}' from ({latest}) latest where materialized = 'seed'")
    return found if found and found["version"] == _VERSION and "file" in found else None


def _digest(run: Run) -> str:
    options = run.options.model_dump(include=_LOAD_OPTIONS)
    return fingerprint.digest([run.model.seed_digest, options, _hooks(run)])


def _hooks(run: Run) -> list[str]:
    """The hooks' SQL, as far as that is known without running any."""
    hooks = [(name, hook.sql) for name in ("pre_hook", "post_hook") for hook in getattr(run.options, name)]
    return [run.model.preview_option(name, sql, incremental=False).sql for name, sql in hooks if sql.strip()]


def _is_lasting(sql: str) -> bool:
    # A template that prints nothing may run SQL of its own.
    starts = [statement[0].text.lower() for statement in lexer.statements(hook_item(sql)["sql"])]
    return bool(starts) and all(word in _LASTING for word in starts)


def _table_hash(run: Run) -> str:
    return f"""
        select md5(concat_ws(' ', count(*), sum(hashtextextended(row(stored.*)::text, 0)), (
            select array_agg(row(attname, format_type(atttypid, atttypmod)) order by attnum) from pg_attribute
            where attrelid = {literal(str(run.target))}::regclass and attnum > 0 and not attisdropped)))
        from {run.target} stored"""
