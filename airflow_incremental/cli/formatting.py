"""What ``compile``, ``plan`` and ``run`` print for people."""

from __future__ import annotations

from textwrap import indent

from airflow_incremental.cli.console import Row
from airflow_incremental.engine.result import COUNTS, SchemaChange

_MARGIN = " " * 16


def compiled(row: Row) -> str:
    # A line break in a table's name would end the comment.
    return f"-- {' '.join(row['target'].splitlines())} ({row['mode']})\n{row['sql']}"


def plan(row: Row) -> str:
    sections = {
        "Strategy": [row["strategy"]],
        "Checkpoint": [row["checkpoint"]],
        "Reads": [row["reads"]],
        "Rebuild": [row["rebuild"]],
        "Schema": [SchemaChange(**change) for change in row["schema_changes"]],
        "In the way": row["in_the_way"],
        "New indexes": row["new_indexes"],
        "Also": row["also"],
        "Warnings": row["warnings"],
        "WOULD FAIL": [row["failure"]],
    }
    lines = [f"{row['target']}: {row['mode']} run, because {row['reason']}"]
    for title, entries in sections.items():
        if text := "\n".join(str(entry) for entry in entries if entry is not None):
            lines.append(f"  {title}".ljust(len(_MARGIN)) + indent(text, _MARGIN).lstrip())
    return "\n".join(lines)


def figures(row: Row) -> Row:
    return {name: row[name] for name in ("target", "mode", *COUNTS, "checkpoint_after", "duration")}
