"""Matching keys so that NULL equals NULL and an index can still be used."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.query import VIEW, Query
from airflow_incremental.engine.strategies import by_value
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
        return " and ".join(_tests(f"{alias}.{name}", null) for name, null in self.is_null.items())

    def joins(self, ours: str, theirs: str) -> str:
        """That ``theirs`` has the same key as ``ours``, a row of this shape."""
        return " and ".join(
            _tests(f"{theirs}.{name}", null) if null else f"{theirs}.{name} = {ours}.{name}"
            for name, null in self.is_null.items()
        )


def shapes(session: Session, rows: Relation, key: list[Name]) -> list[Shape]:
    found = session.rows(f"select distinct {commas(_tests(name, null=True) for name in key)} from {rows}")
    return [Shape(dict(zip(key, nulls, strict=True))) for nulls in found]


def has_duplicates(session: Session, rows: Relation, key: list[Name]) -> bool:
    return bool(session.rows(f"select 1 from {rows} group by {commas(key)} having count(*) > 1 limit 1"))


def rows_sharing_a_key(query: Query, condition: str) -> str:
    """A SELECT of the query's rows whose key has a row that meets the condition. Its shapes are not known yet."""
    key = commas(query.key)
    has_null = " or ".join(_tests(name, null=True) for name in query.key)
    image = by_value.image(query.columns[name] for name in query.key)
    return f"""
        with picked as materialized (select distinct {key} from {VIEW} where {condition})
        select * from {VIEW} where ({key}) in (select {key} from picked)
        union all
        select * from {VIEW} where exists (select from picked where {has_null})
            and ({has_null}) and {image} in (select {image} from picked where {has_null})"""


def _tests(value: object, null: bool) -> str:
    # For a composite value with a NULL field, IS NULL and IS NOT NULL are both false. This form tests the value itself.
    return f"{value} is {'not ' if null else ''}distinct from null"
