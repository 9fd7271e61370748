"""Pieces of SQL. A ``Name`` or ``Relation`` quotes itself when printed, so that cannot be forgotten."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from dataclasses import dataclass

from airflow_incremental.errors import IncrementalError

MAX_NAME_BYTES = 63

_QUOTED = r'"(?:[^"]|"")+"'
_PART = rf'({_QUOTED}|[^."]+)'
_TABLE = re.compile(rf"(?:{_PART}\.)?{_PART}")
_BARE = re.compile(r"[^\W\d][\w$]*")
# Postgres folds ASCII letters only.
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@dataclass(frozen=True)
class Name:
    text: str

    def __str__(self) -> str:
        return '"' + self.text.replace('"', '""') + '"'

    @property
    def label(self) -> str:
        """The name for a message: quoted only where Postgres would not read it back."""
        return self.text if _BARE.fullmatch(self.text) and self.text == self.text.translate(_LOWER) else str(self)


@dataclass(frozen=True)
class Relation:
    schema: Name
    name: Name

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def label(self) -> str:
        return f"{self.schema.label}.{self.name.label}"

    def sibling(self, name: str) -> Relation:
        return Relation(self.schema, Name(name))


def temporary(name: str) -> Relation:
    return Relation(Name("pg_temp"), Name(f"_incremental_{name}"))


def literal(value: str | int | None) -> str:
    if value is None:
        return "null"
    if isinstance(value, int):
        return str(value)
    if "\0" in value:
        raise IncrementalError("a value holds a NUL character, which Postgres cannot store.", "Remove it.")
    quoted = "'" + value.replace("'", "''") + "'"
    # An E-string reads the same whatever standard_conforming_strings says.
    return " E" + quoted.replace("\\", "\\\\") if "\\" in value else quoted


def commas(items: Iterable[object], prefix: str = "") -> str:
    return ", ".join(f"{prefix}{item}" for item in items)


def readings(written: str) -> list[Name]:
    """What a name that a user wrote can mean, best first: exactly as written, then as Postgres reads it."""
    if re.fullmatch(_QUOTED, written):
        return [Name(written[1:-1].replace('""', '"'))]
    folded = written.translate(_LOWER)
    return [Name(written), Name(folded)] if folded != written and _BARE.fullmatch(written) else [Name(written)]


def match(written: str, names: Iterable[Name]) -> Name | None:
    known = set(names)
    return next((name for name in map(cut, readings(written)) if name in known), None)


def split_table(written: object) -> tuple[str | None, str]:
    """Split ``table`` or ``schema.table``, either part optionally in double quotes."""
    parts = _TABLE.fullmatch(written.strip()) if isinstance(written, str) else None
    if not parts:
        raise IncrementalError(
            f"{written!r} is not a table name.",
            "Write table or schema.table, with double quotes around a part that holds a dot or a quote.",
        )
    return parts[1], parts[2]


def check_length(name: Name) -> None:
    if len(name.text.encode()) > MAX_NAME_BYTES:
        raise IncrementalError(
            f"the name {name.label} is longer than the {MAX_NAME_BYTES} bytes that Postgres keeps.", "Shorten it."
        )


def cut(name: Name) -> Name:
    """What Postgres makes of the name where it stands in SQL."""
    return suffixed(name.text, "")


def suffixed(stem: str, suffix: str) -> Name:
    """``stem`` cut so that the suffix survives the length limit."""
    room = MAX_NAME_BYTES - len(suffix.encode())
    return Name(stem.encode()[:room].decode(errors="ignore") + suffix)


def null_test(value: object, null: bool) -> str:
    """SQL that tests for NULL. For a composite value with a NULL field, IS NULL and IS NOT NULL are both false."""
    return f"{value} is {'not ' if null else ''}distinct from null"


def hashed(values: Iterable[object]) -> str:
    """SQL for a number that is the same for values that are equal or NULL alike. Others may share it."""
    return f"hash_record_extended(row({commas(values)}), 0)"


def has_null(values: Iterable[object]) -> str:
    return " or ".join(null_test(value, null=True) for value in values)
