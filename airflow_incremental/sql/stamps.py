"""The columns of a query's outermost select list that are just the time of the run."""

from __future__ import annotations

from collections.abc import Collection

from airflow_incremental.postgres.names import Name
from airflow_incremental.sql import parser
from airflow_incremental.sql.relational import syntax
from airflow_incremental.sql.relational.expressions import is_stamp

_HINTS = ("now", "timestamp")


def named_in(sql: str, run_time: Collection[str]) -> set[Name]:
    """
    Find them by the query's text alone, for a database whose catalog is not at hand.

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
