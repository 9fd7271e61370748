"""Matching keys so that NULL equals NULL and an index can still be used."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.session import Session


@dataclass(frozen=True)
class Shape:
    """
    Which parts of a key are NULL.

    IS NOT DISTINCT FROM can use neither an index nor a hash. Rows of one shape match with plain ``=`` and
    ``IS NULL``, so a statement runs once for each shape that occurs, and nearly always there is one.
    """

    is_null: dict[Name, bool]

    def of(self, alias: str) -> str:
        return " and ".join(f"{alias}.{name} is {'' if null else 'not '}null" for name, null in self.is_null.items())

    def joins(self, ours: str, theirs: str) -> str:
        """That ``theirs`` has the same key as ``ours``, a row of this shape."""
        return " and ".join(
            f"{theirs}.{name} is null" if null else f"{theirs}.{name} = {ours}.{name}"
            for name, null in self.is_null.items()
        )


def shapes(session: Session, rows: Relation, key: list[Name]) -> list[Shape]:
    found = session.rows(f"select distinct {commas(f'{name} is null' for name in key)} from {rows}")
    return [Shape(dict(zip(key, nulls, strict=True))) for nulls in found]
