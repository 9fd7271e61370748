"""Choosing the parts, from a sample of the stored rows. A poor choice costs time, and nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import isqrt
from statistics import median
from typing import NamedTuple

from airflow_incremental.engine.compare.comparison import Comparison
from airflow_incremental.engine.compare.parts import Buckets, Parts, Ranges
from airflow_incremental.engine.sources.filters import DEST
from airflow_incremental.engine.sources.hashes import Hashes, kind_of
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TIMESTAMP, TIMESTAMPTZ

_SAMPLED_PAGES = 128
_MOST_CANDIDATES = 6
# Each is a part to sample, and every fourth measures how far apart the values lie.
_QUANTILES, _STEP = [n / 34 for n in range(1, 34)], 4
_PART_ROWS, _FEWEST_PARTS = 64, 256
# Shares of different values in a column's sample.
_VARIED, _NEARLY_UNIQUE = 1 / 8, 0.9
# How much fuller or emptier than the usual one a range may be.
_UNEVENNESS = 16
# What MySQL's BIGINT UNSIGNED becomes. Only in ranges this wide does the number of a part fit a bigint.
_UNSIGNED, _UNSIGNED_WIDTH = "numeric(20,0)", 16
_PLAIN_KINDS = ("integer", "uuid", "date", TIMESTAMP.family, TIMESTAMPTZ.family, "bytea", "boolean", "text")


class Survey(NamedTuple):
    """About how many rows the table has, and its parts. It has none if no column of the key can be hashed."""

    rows: int
    parts: Parts | None


class _Seen(NamedTuple):
    """A column in the sample: its share of different values, and its quantiles if it holds whole numbers."""

    position: int
    variety: float
    quantiles: Sequence[int]


def survey(session: Session, comparison: Comparison) -> Survey:
    if not (comparison.names and comparison.table.is_table):
        return Survey(0, None)
    key, pairs = comparison.key, list(zip(comparison.stored_columns, comparison.incoming_columns, strict=True))
    plain = [n for n, pair in enumerate(pairs) if _hashes_equals_alike(session, *pair)]
    in_key = [n for n in plain if comparison.names[n] in key]
    is_keyed = bool(in_key or (key and not comparison.may_split_keys))
    usable = in_key if is_keyed else plain
    candidates = sorted(usable, key=lambda n: not _is_whole(*pairs[n]))[:_MOST_CANDIDATES]
    rows, seen = _sample(session, comparison.table, comparison.condition, {n: pairs[n] for n in candidates})
    # Larger parts mean fewer hashes to send, and more rows for each difference. The root keeps the two in balance.
    size = max(1, min(_PART_ROWS, rows // _FEWEST_PARTS), isqrt(rows) // 50)
    varied = sorted((each for each in seen if each.variety >= _VARIED), key=lambda each: -round(each.variety, 1))
    for each in varied:
        if width := _width(each.quantiles, rows, size):
            is_narrow = all(column.type.is_integer for column in pairs[each.position])
            return Survey(rows, Ranges(each.position, max(width, 1 if is_narrow else _UNSIGNED_WIDTH), each.quantiles))
    # Without a key any columns will do, and one is quicker to hash than all.
    distinctive = [each.position for each in varied[:1] if each.variety > _NEARLY_UNIQUE]
    positions = in_key if is_keyed else distinctive or range(len(pairs))
    return Survey(rows, Buckets(positions, max(_FEWEST_PARTS, rows // size)) if positions else None)


def _hashes_equals_alike(session: Session, stored: Column, incoming: Column) -> bool:
    """Whether equal values have one hash. 1.0 and 1.00 do not, nor 'a' and 'A' if a collation ignores case."""
    kind = kind_of(stored.type)
    has_fixed_scale = kind == "numeric" and "(" in stored.type.base and stored.type.base == incoming.type.base
    is_deterministic = "select collisdeterministic from pg_collation where oid = {}::regcollation"
    return (
        kind == kind_of(incoming.type)
        and (kind in _PLAIN_KINDS or has_fixed_scale)
        and all(
            session.value(is_deterministic.format(literal(each)))
            for each in {stored.collation, incoming.collation}
            if each
        )
    )


def _is_whole(stored: Column, incoming: Column) -> bool:
    return all(column.type.is_integer or column.type.base == _UNSIGNED for column in (stored, incoming))


def _sample(
    session: Session, table: Table, condition: str, pairs: dict[int, tuple[Column, Column]]
) -> tuple[int, list[_Seen]]:
    name = literal(str(table.relation))
    pages = session.value(f"""
        select sum(pg_relation_size(relid)) / current_setting('block_size')::int
        from (select relid from pg_partition_tree({name}) union select {name}::regclass) tables""")
    share = min(1.0, _SAMPLED_PAGES / max(1.0, float(pages)))
    figures = ["count(*)"]
    for stored, incoming in pairs.values():
        quantiles = f"percentile_disc(array{_QUANTILES}) within group (order by nullif({stored.name}::numeric, 'NaN'))"
        figures += [f"count(distinct {Hashes().row([stored])})", quantiles if _is_whole(stored, incoming) else "null"]
    count, *found = session.row(f"""
        select {commas(figures)} from {table.relation} {DEST} tablesample system ({share * 100}) repeatable (0)
        where {condition}""")
    seen = [
        _Seen(position, distinct / max(1, count), [int(value) for value in values or ()])
        for position, distinct, values in zip(pairs, found[::2], found[1::2], strict=True)
    ]
    return round(count / share), seen


def _width(quantiles: Sequence[int], rows: int, size: int) -> int:
    """That of a range with about ``size`` rows, or 0 if no one width suits the whole table."""
    spans = sorted(high - low for low, high in pairwise(quantiles[::_STEP]))
    if not (spans and (usual := median(spans))):
        return 0
    # The widest may be a gap, which does no harm.
    is_even = spans[0] * _UNEVENNESS >= usual >= spans[-2] / _UNEVENNESS
    rows_in_span = rows * _STEP * _QUANTILES[0]
    return min(round(usual * size / max(1, rows_in_span)), 2**62) if is_even else 0
