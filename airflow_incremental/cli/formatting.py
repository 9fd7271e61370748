"""What ``compile``, ``plan``, ``run`` and ``verify`` print for people."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import indent

from airflow_incremental.cli.console import Row
from airflow_incremental.engine.result import COUNTS, SchemaChange
from airflow_incremental.monitoring import methods

_MARGIN = " " * 16
_FIGURES = ("target", "mode", *COUNTS, "checkpoint_after", "duration")


def compiled(row: Row) -> str:
    # A line break in a table's name would end the comment.
    return f"-- {' '.join(row['target'].splitlines())} ({row['mode']})\n{row['sql']}"


def plan(row: Row) -> str:
    because = f", because {row['reason']}"
    sections = {
        "Strategy": [row["strategy"]],
        "Method": [row["method"] and row["method"] + because],
        "Sources": methods.each_source(row["source_changes"]),
        "Checkpoint": [row["checkpoint"]],
        "Reads": [row["reads"]],
        "Rebuild": [row["rebuild"]],
        "Schema": [SchemaChange(**change).forecast for change in row["schema_changes"]],
        "In the way": row["in_the_way"],
        "New indexes": row["new_indexes"],
        "Also": row["also"],
        "Warnings": row["warnings"],
        "WOULD FAIL": [row["failure"]],
    }
    lines = [f"{row['target']}: {row['mode']} run{'' if row['method'] else because}"]
    if not row["reason"]:
        lines = [row["target"]]
    for title, entries in sections.items():
        if text := "\n".join(str(entry) for entry in entries if entry is not None):
            lines.append(f"  {title}".ljust(len(_MARGIN)) + indent(text, _MARGIN).lstrip())
    return "\n".join(lines)


def verified(results: Sequence[Row]) -> list[Row]:
    counts = ("target", "matches", "missing", "extra", "different", "pending", "kept", "repaired")
    return [{**{name: row[name] for name in counts}, "columns": ", ".join(row["columns"])} for row in results]


def figures(results: Sequence[Row]) -> list[Row]:
    """The columns of a table of runs. Those of auto models are there only if one has run."""
    if not any(row["method"] for row in results):
        return [{name: row[name] for name in _FIGURES} for row in results]
    # The log has the checkpoints and the unchanged rows, which a terminal has no room for beside the note.
    return [
        {
            **{name: row[name] or "" for name in ("target", "mode", "method")},
            **{name: row[name] for name in (*COUNTS[:-1], "duration")},
            "note": methods.summary(row["method"], row["reason"], row["source_changes"]),
        }
        for row in results
    ]
