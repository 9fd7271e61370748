"""Settings for the provider's own statements. They last until the commit at most."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session

# Postgres's default suits many small sessions; with it, sorting or hashing a batch spills to disk.
_WORK_MEMORY = "64MB"

LOOK_UP_EACH_ROW = ("enable_hashjoin", "enable_mergejoin", "enable_material")
JOIN_IN_BULK = ("enable_nestloop",)


def prepare_for_bulk_work(session: Session) -> None:
    """Call this only after the user's query has been read, which runs under the user's own settings."""
    session.later(f"""
        select set_config('work_mem', '{_WORK_MEMORY}', true)
        where pg_size_bytes(current_setting('work_mem')) < pg_size_bytes('{_WORK_MEMORY}')""")
    # Compiling these simple statements takes longer than it saves.
    session.later("set local jit = off")


@contextmanager
def without(session: Session, methods: tuple[str, ...]) -> Iterator[None]:
    """Keep the planner from the given methods. After an error, the rollback restores them."""
    for method in methods:
        session.later(f"set local {method} = off")
    yield
    for method in methods:
        session.later(f"set local {method} to default")


def sample(session: Session, table: Relation, columns: list[Name]) -> None:
    """Gather just enough statistics to look rows up. With columns named, autovacuum still does the full job later."""
    if columns:
        session.execute(f"""
            set local default_statistics_target = 10; analyze {table} ({commas(dict.fromkeys(columns))});
            set local default_statistics_target to default""")


def is_one_scan(session: Session, rows: str) -> bool:
    """Whether the rows come straight from one table."""
    plan = session.value(f"explain (format json) select * from {rows}")[0]["Plan"]
    return "Relation Name" in plan and "Plans" not in plan and plan["Node Type"] != "Foreign Scan"


def null_shares(session: Session, table: Relation, columns: list[Name]) -> list[float]:
    """The share of each column's values that the planner takes to be NULL."""
    known = session.rows(f"""
        select attname, null_frac from pg_stats
        where schemaname = {literal(table.schema.text)} and tablename = {literal(table.name.text)}""")
    return [next((share for name, share in known if name == column.text), 0.0) for column in columns]
