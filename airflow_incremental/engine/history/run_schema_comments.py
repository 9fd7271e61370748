"""Which schema's runs write a function or a test's stored failures. With no history, their comment has to say."""

from __future__ import annotations

import re

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name, Relation

_OPENING = "airflow-incremental, format 1: written by runs for the schema "
_LINE = re.compile(rf"^{_OPENING}(.*)$", re.MULTILINE)


def is_noted(comment: str | None) -> bool:
    return bool(_LINE.search(comment or ""))


def check(name: Relation, comment: str | None, run_schema: Name) -> None:
    """Raise if it is not this run's to replace."""
    earlier = _LINE.search(comment or "")
    if earlier and name.schema != run_schema and earlier[1] != run_schema.label:
        raise IncrementalError(
            f"this run is for the schema {run_schema.label}, but runs for the schema {earlier[1]} write {name.label}.",
            "To build a copy, let its schema follow target.schema, in its config or in generate_schema_name. "
            "If this run should replace it, remove its comment in the database.",
        )


def noted(comment: str | None, run_schema: Name) -> str:
    """The comment with this schema in place of any other."""
    return f"{without_note(comment)}\n{_OPENING}{run_schema.label}".strip()


def without_note(comment: str | None) -> str:
    return _LINE.sub("", comment or "").strip()
