"""What an auto model's run saw and did, in words for the page and the commands."""

from __future__ import annotations

from collections.abc import Mapping

SourceChanges = Mapping[str, int | None]


def each_source(changes: SourceChanges | None) -> list[str]:
    """Say how many rows of each table had changed. The tables that had none come last."""
    ordered = sorted((changes or {}).items(), key=lambda item: (item[1] == 0, item[0]))
    return [f"{table}: {'unknown' if rows is None else f'{rows:,} changed'}" for table, rows in ordered]


def summary(method: str | None, reason: str | None, changes: SourceChanges | None) -> str:
    """Say in one line what led to the method. It is empty for a run that has none."""
    if method == "partial" and not changes:
        return reason or ""
    if method == "partial":
        return ", ".join(each_source({table: rows for table, rows in (changes or {}).items() if rows != 0}))
    return {"full": f"because {reason}", "skipped": "no source has changed"}.get(method or "", "")
