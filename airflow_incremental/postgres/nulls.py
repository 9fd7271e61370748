"""Testing for NULL. For a composite value with a NULL field, IS NULL and IS NOT NULL are both false."""

from __future__ import annotations

from collections.abc import Iterable


def null_test(value: object, null: bool) -> str:
    return f"{value} is {'not ' if null else ''}distinct from null"


def has_null(values: Iterable[object]) -> str:
    return " or ".join(null_test(value, null=True) for value in values)
