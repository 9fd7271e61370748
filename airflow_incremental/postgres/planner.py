"""Steering and asking the planner, for the provider's own statements."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from airflow_incremental.postgres import settings
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session

# Postgres's default suits many small sessions; with it, sorting or hashing a batch spills to disk.
_WORK_MEMORY = "greatest(pg_size_bytes(current_setting('work_mem')), pg_size_bytes('64MB')) / 1024 || 'kB'"

LOOK_UP_EACH_ROW = ("enable_hashjoin", "enable_mergejoin", "enable_material")
JOIN_IN_BULK = ("enable_nestloop",)

# The steps of a plan that pass a table's rows on, each by itself, and show their expressions.
_PASSING_ON = re.compile(
    r"(Seq|Index|Index Only|Bitmap Heap|Bitmap Index) Scan|Bitmap(And|Or)|Nested Loop|(Hash|Merge) Join"
    r"|Append|Gather( Merge)?|Hash|Materialize|Memoize|Result|Sort"
)
# About that of scanning 50,000 rows.
_TRIFLING_COST = 1000
_NAME = r'(?:[a-z_][a-z0-9_$]*|"(?:[^"]|"")*")'
# Perhaps under casts.
_COLUMN = re.compile(rf"(?!true$|false$)\(*{_NAME}(?:\.{_NAME})?(?:\)::[\w .]+(?:\([\d,]+\))?[\w ]*(?:\[])?)*")


def begin_bulk_work(session: Session) -> None:
    """Tune the session for a batch. The user's query is read before this, under the user's own settings."""
    # Compiling these simple statements takes longer than it saves.
    settings.override(session, work_mem=_WORK_MEMORY, jit="'off'")


def end_bulk_work(session: Session) -> None:
    settings.restore(session, "work_mem", "jit")


def without(session: Session, methods: tuple[str, ...]) -> AbstractContextManager[None]:
    """Keep the planner from the given methods within the block."""
    return settings.overridden(session, **dict.fromkeys(methods, "'off'"))


def grouping_by_hash(session: Session) -> AbstractContextManager[None]:
    """For groups that are far fewer than the rows, whatever the planner takes them to be."""
    return settings.overridden(session, work_mem=_WORK_MEMORY, enable_sort="'off'")


def in_few_groups(select: str) -> str:
    """
    The same rows, to stand after FROM, with their statistics hidden behind a UNION.

    The planner takes the groups of ``id / 64`` to be as many as the ids, and so sees no use for parallel workers.
    """
    return f"({select} union all select * from ({select}) t where false)"


def grouping_by_sort(session: Session) -> AbstractContextManager[None]:
    """For groups that are nearly as many as the rows, which a hash table would spill."""
    return without(session, ("enable_hashagg",))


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


class Outline(NamedTuple):
    """
    What a query does to get some rows.

    :param copied: the columns that come as they are from a table's rows. None do if rows are grouped or ranked.
    :param is_quick: it finds about as many rows as expected, and scans no table that costs more than they do.
    """

    copied: Collection[Name] = ()
    is_quick: bool = False


def outline(session: Session, rows: str, names: Sequence[Name], expected: int) -> Outline:
    plan = _plan(session, f"select {commas(names)} from {rows} as r", "verbose")
    steps, outputs = list(_steps(plan)), list(_outputs(plan))
    if not all(_PASSING_ON.fullmatch(step["Node Type"]) for step in steps):
        return Outline()
    copied = [name for n, name in enumerate(names) if all(_COLUMN.fullmatch(output[n]) for output in outputs)]
    scanned = sum(step["Total Cost"] for step in steps if step["Node Type"] == "Seq Scan")
    return Outline(copied, max(scanned, plan["Plan Rows"] / 10) <= max(expected, _TRIFLING_COST))


def is_unique(session: Session, rows: str, name: Name) -> bool:
    """Whether an integer column comes straight from one table, which has a unique index on it."""
    plan = _plan(session, f"select {name} from {rows} as r where {name} = 1", "verbose")
    if "Relation Name" not in plan or "Plans" in plan:
        return False
    table, alias = Relation(Name(plan["Schema"]), Name(plan["Relation Name"])), literal(plan["Alias"])
    found = session.rows(f"""
        select 1 from pg_index i join pg_attribute a on (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
        where i.indrelid = {literal(str(table))}::regclass and i.indisunique and i.indisvalid and i.indnkeyatts = 1
            and i.indpred is null
            and {literal(plan["Output"][0])} in (quote_ident(a.attname), format('%I.%I', {alias}, a.attname))""")
    return bool(found)


def null_shares(session: Session, table: Relation, columns: list[Name]) -> list[float]:
    """The share of each column's values that the planner takes to be NULL."""
    known = session.rows(f"""
        select attname, null_frac from pg_stats
        where schemaname = {literal(table.schema.text)} and tablename = {literal(table.name.text)}""")
    return [next((share for name, share in known if name == column.text), 0.0) for column in columns]


def _plan(session: Session, query: str, *options: str) -> dict[str, Any]:
    return dict(session.value(f"explain ({commas(['format json', *options])}) {query}")[0]["Plan"])


def _steps(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from _steps(child)


def _outputs(plan: dict[str, Any]) -> Iterator[list[str]]:
    """The plan's select list, or that of each branch."""
    if "Output" in plan:
        yield plan["Output"]
    else:
        for child in plan.get("Plans", ()):
            if child["Parent Relationship"] == "Member":
                yield from _outputs(child)
