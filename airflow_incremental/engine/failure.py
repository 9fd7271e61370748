"""Giving a database error its way out."""

from __future__ import annotations

import re
from contextlib import suppress

from psycopg2 import errorcodes

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation, commas, literal, match

_DENIED = re.compile(r"permission denied (?:for|to create temporary tables in) (\w+(?: view| table)?) (.+)")
_REMEDY_BY_CODE = {
    errorcodes.SERIALIZATION_FAILURE: "Run it again. If a hook updates a shared row, give it 'transaction': False.",
    errorcodes.DUPLICATE_COLUMN: "Give each column of the query a name of its own.",
    errorcodes.DEPENDENT_OBJECTS_STILL_EXIST: "Change or drop that object, then run the model again.",
    errorcodes.GENERATED_ALWAYS: "Leave that column out of the query, or list it in merge_exclude_columns.",
    errorcodes.DATATYPE_MISMATCH: "Cast the column in the query, or change the table by hand.",
    errorcodes.FOREIGN_KEY_VIOLATION: "Fix the rows on one side of that foreign key, then run the model again.",
}


def explain(run: Run, error: DatabaseError) -> None:
    """Say in which step the error arose and what to do about it. Call this after the rollback."""
    # The connection may be gone; the error is worth more than the advice.
    with suppress(IncrementalError):
        if error.code == errorcodes.INSUFFICIENT_PRIVILEGE:
            error.remedy = _grant(run, error.primary)
        elif error.code == errorcodes.LOCK_NOT_AVAILABLE:
            blocked = locks.blocked(run.session)
            error.cause, error.remedy = blocked.cause, blocked.remedy
    error.remedy = _REMEDY_BY_CODE.get(error.code, error.remedy)
    if error.is_too_long_to_index:
        error.remedy = (
            "Make that index a hash index, or index the md5() of the value. "
            "The provider replaces only its own indexes, and none that a foreign key relies on."
        )
    if error.code == errorcodes.CHECK_VIOLATION and error.primary.startswith("no partition of relation"):
        error.remedy = "Set partition_by, so that partitions are made as needed, or add that partition."
    if error.row:
        error.sample = f"It is in the row with {_row_key(run, error.row)}.\n{error.sample}".strip()
    if error.step and not error.is_located:
        error.cause = f"failed at the step '{error.step}': {error.cause}"
    if error.step == "apply" and error.position is not None and run.options.incremental_predicates:
        error.remedy = f"Check incremental_predicates. {error.remedy}".strip()
    if not error.remedy:
        error.remedy = "Run it again." if error.retryable else "Fix the query or the data, then run the model again."


def _row_key(run: Run, row: dict[Name, str | None]) -> str:
    key = [name for written in run.options.unique_key if (name := match(written, row))]
    return commas(f"{name.label}={'NULL' if row[name] is None else row[name]}" for name in key or list(row)[:3])


def _grant(run: Run, message: str) -> str:
    role = Name(run.session.value("select current_user")).label
    denied = _DENIED.fullmatch(message)
    if not denied:
        if message.startswith("must be owner"):
            return f"An administrator can run: ALTER TABLE {run.target.label} OWNER TO {role};"
        return f"Ask an administrator to give the role {role} that privilege."
    kind, name = denied[1], Name(denied[2])
    if kind == "database":
        is_temporary = "temporary" in message
        what = f"{'TEMPORARY' if is_temporary else 'CREATE'} ON DATABASE {Name(run.session.info.dbname).label}"
    elif kind == "schema":
        what = f"{'USAGE, CREATE' if name == run.target.schema else 'USAGE'} ON SCHEMA {name.label}"
    elif kind in ("function", "procedure"):
        what = f"EXECUTE ON {kind.upper()} {name.label}"
    elif kind in ("table", "view", "materialized view", "foreign table", "sequence"):
        what = _relation_grant(run, name, "USAGE ON SEQUENCE" if kind == "sequence" else "SELECT ON")
    else:
        what = f"USAGE ON {kind.upper()} {name.label}"
    return f"An administrator can run: GRANT {what} TO {role};"


def _relation_grant(run: Run, name: Name, to_read: str) -> str:
    needed = {run.target: "SELECT, INSERT, UPDATE, DELETE", store.table_for(run.target): "SELECT, INSERT, DELETE"}
    # The message leaves out the schema, so look for a relation of that name on which something is lacking.
    rows = run.session.rows(f"""
        select nspname, array(
            select privilege from unnest(array['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege
            where not has_table_privilege(c.oid, privilege))
        from pg_class c join pg_namespace n on n.oid = c.relnamespace where relname = {literal(name.text)}
        order by has_schema_privilege(n.oid, 'usage') desc, nspname <> {literal(run.target.schema.text)}""")
    for schema, lacking in rows:
        relation = Relation(Name(schema), name)
        if any(privilege in needed.get(relation, "SELECT") for privilege in lacking):
            return f"{needed[relation]} ON {relation.label}" if relation in needed else f"{to_read} {relation.label}"
    # It can read them all, so a hook tried to write.
    return f"INSERT, UPDATE, DELETE ON {name.label}"
