"""Matching keys so that NULL equals NULL and an index can still be used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from airflow_incremental.engine.sources.filters import DEST, SOURCE
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas, has_null, null_test
from airflow_incremental.postgres.session import Session

_SAMPLE_KEYS = 3


@dataclass(frozen=True)
class NullPattern:
    """
    Which parts of a key are NULL.

    IS NOT DISTINCT FROM can use neither an index nor a hash. Rows of one pattern match with plain ``=`` and
    ``IS NULL``, so a statement runs once for each pattern that occurs, and nearly always there is one.

    :param keys: how many keys of this pattern were counted.
    """

    is_null: dict[Name, bool]
    keys: int = 0

    def of(self, alias: str) -> str:
        return " and ".join(null_test(f"{alias}.{name}", null) for name, null in self.is_null.items())

    def joins(self, ours: str, theirs: str) -> str:
        """That ``theirs`` has the same key as ``ours``, a row of this pattern."""
        return " and ".join(
            null_test(f"{theirs}.{name}", null) if null else f"{theirs}.{name} = {ours}.{name}"
            for name, null in self.is_null.items()
        )

    def found_in(self, rows: Relation, condition: str = "true") -> str:
        """That the row ``DEST`` has the key of a row ``SOURCE``, which is of this pattern and meets the condition."""
        equal = "".join(f" and {DEST}.{name} = {SOURCE}.{name}" for name, null in self.is_null.items() if not null)
        # Outside the subquery, or for a key that is all NULL it would be run again for each row that has that key.
        nulls = [null_test(f"{DEST}.{name}", null) for name, null in self.is_null.items() if null]
        return " and ".join(
            [*nulls, f"exists (select from {rows} {SOURCE} where {condition} and {self.of(SOURCE)}{equal})"]
        )


@dataclass(frozen=True)
class KeyStats:
    null_patterns: list[NullPattern]
    has_duplicates: bool


@dataclass(frozen=True)
class KeyList:
    """A table of keys, by which to find rows in another."""

    relation: Relation
    null_patterns: Sequence[NullPattern]

    @property
    def size(self) -> int:
        return sum(pattern.keys for pattern in self.null_patterns)

    def conditions(self) -> list[str]:
        """For each pattern, that the row ``DEST`` has one of the keys."""
        return [pattern.found_in(self.relation) for pattern in self.null_patterns]

    def rows_in(self, table: Relation, outputs: str, limit: str = "true") -> str:
        """A query for the table's rows that have one of the keys."""
        return " union all ".join(
            f"select {outputs} from {table} {DEST} where {limit} and {condition}"
            for condition in self.conditions() or ["false"]
        )


def listed(session: Session, relation: Relation, columns: list[Column]) -> KeyList:
    return KeyList(relation, stats(session, relation, columns).null_patterns)


def repeated(session: Session, rows: Relation, key: list[Name]) -> tuple[str, str] | None:
    """Describe the keys that occur more than once, if any: the words "2 keys occur", and a sentence that shows some."""
    found = session.rows(f"""
        select count(*) over (), {commas(f"left({name}::text, 100)" for name in key)}
        from {rows} group by {commas(key, f"{rows.name}.")} having count(*) > 1 limit {_SAMPLE_KEYS}""")
    if not found:
        return None
    shown = (
        commas(f"{name.label}={'NULL' if value is None else value}" for name, value in zip(key, values, strict=True))
        for _, *values in found
    )
    return "1 key occurs" if found[0][0] == 1 else f"{found[0][0]} keys occur", f"For example: {'; '.join(shown)}."


def stats(session: Session, table: Relation | str, columns: list[Column], *, is_unique: bool = False) -> KeyStats:
    """Count a table's keys. If an index keeps them unique, only those with a NULL in them need looking at."""
    key = [column.name for column in columns]
    if len(key) == 1 and columns[0].type.is_number and not is_unique:
        # Sorting one number takes a third of the time of the grouping below.
        rows, filled, distinct = session.row(f"select count(*), count({key[0]}), count(distinct {key[0]}) from {table}")
        counts = {False: distinct, True: min(1, rows - filled)}
        return KeyStats(
            [NullPattern({key[0]: null}, n) for null, n in counts.items() if n], rows > sum(counts.values())
        )
    nulls = commas(f"null_{n}" for n in range(len(key)))
    found = session.rows(f"""
        select bool_or(copies > 1), count(*), {nulls} from (
            select count(*), {commas(null_test(name, null=True) for name in key)}
            from {table} where {has_null(key) if is_unique else "true"} group by {commas(key)}
        ) keys(copies, {nulls})
        group by {nulls}""")
    null_patterns = [NullPattern(dict(zip(key, row[2:], strict=True)), row[1]) for row in found]
    return KeyStats(null_patterns + [NullPattern(dict.fromkeys(key, False))] * is_unique, any(row[0] for row in found))


def check_comparable(key: list[Name], table: Table, columns: Mapping[Name, Column], origin: str = "the query") -> None:
    """Raise if keys of these types cannot be compared with the table's."""
    for name in key:
        stored, incoming = table.columns[name], columns[name]
        if stored.type.widened_for(incoming.type) is None:
            raise IncrementalError(
                f"the key {name.label} is {stored.type} in the table and {incoming.type} in {origin}, "
                "so the run cannot tell which rows are gone.",
                f"Cast it to {stored.type} in {origin}, or rebuild the table with full_refresh.",
            )
