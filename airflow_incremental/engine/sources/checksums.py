"""A checksum of rows of integers that Postgres, MySQL and SQLite work out alike."""

from __future__ import annotations

from collections.abc import Sequence

# Their product fits in 32 bits.
_PRIMES = (46337, 46327)


def select_list(columns: Sequence[str]) -> str:
    """SQL for the count and a sum. The sum is of products, since 3 and 7 would add up like 4 and 6."""
    factors = []
    for prime in _PRIMES:
        factor = f"{columns[0]} % {prime}"
        for column in columns[1:]:
            factor = f"({factor} * 31 + {column} % {prime}) % {prime}"
        factors.append(f"({factor})")
    return f"count(*), coalesce(sum({' * '.join(factors)}), 0)"
