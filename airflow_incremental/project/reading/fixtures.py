"""The rows that a unit test gives its model, or expects of it."""

from __future__ import annotations

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.options.values import lowered
from airflow_incremental.project.reading.package import Package

_FORMATS = ("dict", "csv", "sql")


@dataclass(frozen=True)
class Fixture:
    """
    Either ``rows``, which may leave out columns, or ``sql``. With neither, it stands for a seed's own rows.

    :param label: what to call it in a message, with its file and line.
    """

    label: str
    rows: Sequence[Mapping[Any, Any]] | None = None
    sql: str | None = None

    @classmethod
    def read(cls, entry: Mapping[str, Any], package: Package, label: str) -> Fixture:
        form, rows = lowered(entry.get("format") or "dict"), entry.get("rows")
        if form not in _FORMATS:
            raise IncrementalError(f"{label} cannot have the format {form!r}.", did_you_mean(str(form), _FORMATS))
        if form == "dict":
            is_listed = isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
            if entry.get("fixture") or not (is_listed or rows is None):
                raise IncrementalError(
                    f"{label} has no list of rows.", "Write rows: [{id: 1}], or set format to csv or sql."
                )
            return cls(label, rows)
        text = _file(package, str(entry["fixture"]), form, label) if entry.get("fixture") else rows
        if not isinstance(text, str):
            raise IncrementalError(f"{label} has no {form} text.", "Put it under 'rows', or name a file in 'fixture'.")
        return cls(label, sql=text) if form == "sql" else cls(label, _csv_rows(text, label))


def _file(package: Package, name: str, suffix: str, label: str) -> str:
    files = [file for file in package.files("test") if file.folders[:1] == ("fixtures",) and file.suffix == suffix]
    named = [file for file in files if file.stem == name]
    if len(named) > 1:
        raise IncrementalError(f"{label} could mean {named[0].label} or {named[1].label}.", "Rename one.")
    if not named:
        hint = did_you_mean(name, (file.stem for file in files)) if files else "Put it in tests/fixtures."
        raise IncrementalError(f"{label} names the fixture {name!r}, and there is no {name}.{suffix}.", hint)
    return named[0].text


def _csv_rows(text: str, label: str) -> list[dict[str, str | None]]:
    try:
        rows = list(csv.DictReader(StringIO(text)))
    except csv.Error as error:
        raise IncrementalError(f"{label} cannot be read as CSV: {error}.", "Fix it.") from None
    for number, row in enumerate(rows, start=1):
        if None in row:
            raise IncrementalError(
                f"{label} has more values in row {number} than in its header.", "Quote a value that holds a comma."
            )
    return [{column: value or None for column, value in row.items()} for row in rows]
