"""The columns of a query that are just the time of the run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection

from airflow_incremental.postgres.names import Name
from airflow_incremental.sql import parser
from airflow_incremental.sql.parser import Node
from airflow_incremental.sql.relational import syntax
from airflow_incremental.sql.relational.expressions import is_stamp

_HINTS = ("now", "timestamp")
_CLOCKS = {"now", "transaction_timestamp", "statement_timestamp", "clock_timestamp", "utc_timestamp", "sysdate"}
_PURE = {"timezone", "date", "date_trunc", "to_char"}


def named_in(sql: str, run_time: Collection[str]) -> set[Name]:
    """
    Find those of the outermost select list by the query's text alone, for a database whose catalog is not at hand.

    :param run_time: the ways in which ``run_started_at`` may be written.
    """
    # Most queries can be spared the parser's import.
    if not any(hint in sql.lower() for hint in _HINTS) and not any(text in sql for text in run_time):
        return set()
    statements = parser.parse(sql)
    outputs = statements[0]["stmt"].get("SelectStmt", {}).get("targetList", []) if statements else []
    found = set()
    for output in (each["ResTarget"] for each in outputs):
        if is_stamp(output["val"], run_time):
            found.add(
                Name(output.get("name") or syntax.function_name(syntax.uncast(output["val"])) or "current_timestamp")
            )
    return found


def at_any_depth(sql: str, is_of_run: Callable[[str], bool]) -> set[str]:
    """
    Name the columns that every select list either makes from the clock alone, or passes on under their own name.

    This takes more for a stamp than auto does, since other models need not keep such a column up to date.

    :param is_of_run: tells whether a quoted value was printed by the run.
    """
    sources = defaultdict(set)
    for output in parser.find(parser.parse(sql) or [], "ResTarget"):
        if (name := output.get("name")) and _passed_on(output["val"]) != name:
            sources[name].add(_reads_clock(output["val"], is_of_run) is True)
    return {name for name, is_stamp in sources.items() if all(is_stamp)}


def _passed_on(value: Node) -> str | None:
    name: str | None = value.get("ColumnRef", {"fields": [{}]})["fields"][-1].get("String", {}).get("sval")
    return name


def _reads_clock(value: Node, is_of_run: Callable[[str], bool]) -> bool | None:
    """True for a value of the clock alone, False for a constant, and None for anything else."""
    if "TypeCast" in value:
        return _reads_clock(value["TypeCast"]["arg"], is_of_run)
    if "A_Const" in value:
        return is_of_run(value["A_Const"].get("sval", {}).get("sval", ""))
    if "SQLValueFunction" in value:
        return any(word in value["SQLValueFunction"]["op"] for word in ("TIME", "DATE"))
    name = value["FuncCall"]["funcname"][-1]["String"]["sval"] if "FuncCall" in value else None
    if name not in _CLOCKS | _PURE:
        return None
    arguments = [_reads_clock(each, is_of_run) for each in value["FuncCall"].get("args", ())]
    return None if None in arguments else name in _CLOCKS or any(arguments)
