"""Steering and asking the planner, for the provider's own statements."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from airflow_incremental.postgres import settings
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session

# Postgres's default suits many small sessions; with it, sorting or hashing a batch spills to disk.
_WORK_MEMORY = "greatest(pg_size_bytes(current_setting('work_mem')), pg_size_bytes('64MB')) / 1024 || 'kB'"

LOOK_UP_EACH_ROW = ("enable_hashjoin", "enable_mergejoin", "enable_material")
JOIN_IN_BULK = ("enable_nestloop",)


def begin_bulk_work(session: Session) -> None:
    """Tune the session for a batch. The user's query is read before this, under the user's own settings."""
    # Compiling these simple statements takes longer than it saves.
    settings.override(session, work_mem=_WORK_MEMORY, jit="'off'")


def end_bulk_work(session: Session) -> None:
    settings.restore(session, "work_mem", "jit")


def without(session: Session, methods: tuple[str, ...]) -> AbstractContextManager[None]:
    """Keep the planner from the given methods within the block."""
    return settings.overridden(session, **dict.fromkeys(methods, "'off'"))


def sample(session: Session, table: Relation, columns: list[Name] | None) -> None:
    """Gather just enough statistics to look rows up. With columns named, autovacuum still does the full job later."""
    if columns != []:
        with settings.overridden(session, default_statistics_target="'10'"):
            session.execute(f"analyze {table} {f'({commas(dict.fromkeys(columns))})' if columns else ''}")


def cost(session: Session, query: str) -> float:
    return float(_plan(session, query)["Total Cost"])


def is_one_scan(session: Session, rows: str) -> bool:
    """Whether the rows come straight from one table."""
    plan = _plan(session, f"select * from {rows}")
    return "Relation Name" in plan and "Plans" not in plan and plan["Node Type"] != "Foreign Scan"


def null_shares(session: Session, table: Relation, columns: list[Name]) -> list[float]:
    """The share of each column's values that the planner takes to be NULL."""
    known = session.rows(f"""
        select attname, null_frac from pg_stats
        where schemaname = {literal(table.schema.text)} and tablename = {literal(table.name.text)}""")
    return [next((share for name, share in known if name == column.text), 0.0) for column in columns]


def _plan(session: Session, query: str) -> dict[str, Any]:
    return dict(session.value(f"explain (format json) {query}")[0]["Plan"])
