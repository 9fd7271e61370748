"""
Hashes of rows, in SQL, that two Postgres databases work out alike whatever their settings and versions.

Postgres's own hash of a row will not do. It takes 1.0 for 1.00 and for -1.0, and folds a bigint or a time into 32
bits. It is also linear, so a sum of such hashes stays the same when two rows swap values.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.types import TIMESTAMP, TIMESTAMPTZ, ColumnType

_SEED_BITS = 62
_HASHES_BYTES_SINCE = 180000
_SENT = {
    "date": "date_send({})",
    TIMESTAMP.family: "timestamp_send({})",
    TIMESTAMPTZ.family: "timestamptz_send({})",
    "double precision": "float8send({})",
    "real": "float4send({})",
    "bytea": "{}",
}
# How these print depends on a session's settings, and their binary form does not.
_STYLED = {*_SENT, "interval", *(f"{of}{kind}" for of in ("date", "ts", "tstz") for kind in ("range", "multirange"))}


class Hashes:
    """
    Writes the SQL, under seeds that follow from a ``secret``, by default a new one.

    Columns of different kinds never hash alike.

    :param recodes: the two databases store text in different encodings.
    :param version: that of the older of the two servers.
    """

    def __init__(self, secret: bytes | None = None, *, recodes: bool = False, version: int = 0) -> None:
        self.secret = secret or secrets.token_bytes(8)
        self._recodes, self._version = recodes, version

    def row(self, columns: Sequence[Column]) -> str:
        """A bigint, never NULL, for a row's values as the columns' types hold them."""
        cells = []
        for column in columns:
            seed, null = self._seed(column.name, kind_of(column.type)), self._seed(column.name, None)
            cells.append(f"coalesce({self._cell(column, seed)}, {null})")
        # Each column has its own seed, so equal values do not cancel. The last step keeps sums from being linear.
        return f"hashint4extended(0, {' # '.join(cells)})"

    def name(self, column: Column) -> str:
        return str(column.name)

    def quotient(self, column: Column, divisor: int) -> str:
        """A whole number divided by another, rounded towards zero."""
        if column.type.is_integer:
            return f"({column.name} / {divisor})"
        return f"div(nullif({column.name}::numeric, 'NaN'), {divisor})::bigint"

    def _cell(self, column: Column, seed: int) -> str:
        kind, value = kind_of(column.type), value_of(column)
        if kind == "integer":
            # As the seed, all 64 bits count.
            return f"hashint4extended(1, {value} # {seed}::bigint)"
        if kind == "uuid":
            return f"uuid_hash_extended({value}, {seed})"
        if kind in _SENT:
            binary = _SENT[kind].format(value)
        elif column.type.family in _STYLED:
            binary = f"record_send(row({value}))"
        else:
            # A cast to text can lose something, such as the spaces that end a char(n). A row's text does not.
            text = f"{value}::text" if kind in ("text", "numeric", "boolean") else f"row({value})::text"
            if not self._recodes:
                return f'hashtextextended({text} collate "C", {seed})'
            binary = f"convert_to({text}, 'UTF8')"
        if self._version >= _HASHES_BYTES_SINCE:
            return f"hashbyteaextended({binary}, {seed})"
        # Before that, only an array's hash can reach the one for bytes. Its hash of NULL ignores the seed.
        return f"hash_array_extended(array[{binary}], {seed}) # {seed}"

    def _seed(self, *purpose: object) -> int:
        drawn = blake2b(repr(purpose).encode(), key=self.secret, digest_size=8).digest()
        return int.from_bytes(drawn, "big") >> (64 - _SEED_BITS)


class HashPair(NamedTuple):
    """SQL for the same numbers in the two databases."""

    source: Hashes
    target: Hashes


def kind_of(kind: ColumnType) -> str:
    """Name the types whose values are hashed alike."""
    if kind.is_integer:
        return "integer"
    family = "text" if kind.family == "character varying" else kind.family
    return f"{family}[]" if kind.is_array else family


def value_of(column: Column) -> str:
    """SQL for a column's value in its type, where that is one that every database has."""
    kind = column.type
    is_built_in = kind.family in {*_STYLED, "text", "character varying", "uuid"} or kind.is_number
    return f"{column.name}::{kind.base}" if is_built_in else str(column.name)
