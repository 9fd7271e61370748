"""Matching keys so that NULL equals NULL and an index can still be used."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.query import VIEW, Query
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.session import Session


@dataclass(frozen=True)
class Shape:
    """
    Which parts of a key are NULL.

    IS NOT DISTINCT FROM can use neither an index nor a hash. Rows of one shape match with plain ``=`` and
    ``IS NULL``, so a statement runs once for each shape that occurs, and nearly always there is one.

    :param keys: how many keys of this shape were counted.
    """

    is_null: dict[Name, bool]
    keys: int = 0

    def of(self, alias: str) -> str:
        return " and ".join(_tests(f"{alias}.{name}", null) for name, null in self.is_null.items())

    def joins(self, ours: str, theirs: str) -> str:
        """That ``theirs`` has the same key as ``ours``, a row of this shape."""
        return " and ".join(
            _tests(f"{theirs}.{name}", null) if null else f"{theirs}.{name} = {ours}.{name}"
            for name, null in self.is_null.items()
        )


@dataclass(frozen=True)
class Survey:
    shapes: list[Shape]
    has_duplicates: bool


def survey(session: Session, table: Relation, columns: list[Column], *, is_unique: bool = False) -> Survey:
    """:param is_unique: the table has a unique index, so only keys with a NULL in them need looking at."""
    key = [column.name for column in columns]
    if len(key) == 1 and columns[0].type.is_number and not is_unique:
        # Sorting one number takes a third of the time of the grouping below.
        rows, filled, distinct = session.row(f"select count(*), count({key[0]}), count(distinct {key[0]}) from {table}")
        counts = {False: distinct, True: min(1, rows - filled)}
        return Survey([Shape({key[0]: null}, n) for null, n in counts.items() if n], rows > sum(counts.values()))
    nulls = commas(f"null_{n}" for n in range(len(key)))
    found = session.rows(f"""
        select bool_or(copies > 1), count(*), {nulls} from (
            select count(*), {commas(_tests(name, null=True) for name in key)}
            from {table} where {has_null(key) if is_unique else "true"} group by {commas(key)}
        ) keys(copies, {nulls})
        group by {nulls}""")
    shapes = [Shape(dict(zip(key, row[2:], strict=True)), row[1]) for row in found]
    return Survey(shapes + [Shape(dict.fromkeys(key, False))] * is_unique, any(row[0] for row in found))


def has_null(key: list[Name]) -> str:
    return " or ".join(_tests(name, null=True) for name in key)


def rows_sharing_a_key(query: Query, condition: str) -> str:
    """A SELECT of the query's rows whose key has a row that meets the condition. Its shapes are not known yet."""
    key, partial = commas(query.key), has_null(query.key)
    # PARTITION BY takes NULLs as equal, and needs no join that could be planned badly.
    return f"""
        with picked as materialized (select distinct {key} from {VIEW} where {condition})
        select {query.outputs} from {VIEW} where ({key}) in (select {key} from picked)
        union all
        select {query.outputs} from (
            select *, bool_or({condition}) over (partition by {key}) as _incremental_picked
            from {VIEW} where ({partial}) and exists (select from picked where {partial})
        ) with_nulls where _incremental_picked"""


def _tests(value: object, null: bool) -> str:
    # For a composite value with a NULL field, IS NULL and IS NOT NULL are both false. This form tests the value itself.
    return f"{value} is {'not ' if null else ''}distinct from null"
