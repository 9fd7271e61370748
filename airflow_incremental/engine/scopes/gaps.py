"""
The ids that a table lacks within a range.

If the source has each id once at most, a late row can only be one of those. Looking them up spares a small run the
comparison of a large load that came just before it.
"""

from __future__ import annotations

from airflow_incremental.engine.sources.base import Reader
from airflow_incremental.engine.sources.filters import ALL_ROWS
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Name
from airflow_incremental.postgres.session import Session

# Each is two ids, with none stored between them.
Gaps = list[tuple[int, int]]

_MAX_GAPS = 500
_LEAST_BIGINT = -(2**63)


def find(session: Session, table: Table, name: Name, lowest: int, top: int, rows: int) -> Gaps | None:
    """
    The gaps from ``lowest`` up to the stored id ``top``, unless there are too many.

    :param rows: how many the table has there, without the top one.
    """
    if rows == top - lowest:
        return []
    below = max(lowest - 1, _LEAST_BIGINT)
    found = session.rows(f"""
        select previous, id from (
            select lag(t.{name}::bigint, 1, {below}) over (order by t.{name}) as previous, t.{name} as id
            from {table.relation} t where t.{name} between {lowest} and {top}) pairs
        where previous + 1 < id limit {_MAX_GAPS + 1}""")
    return if_few([(low, high) for low, high in found])


def if_few(gaps: Gaps) -> Gaps | None:
    return gaps if len(gaps) <= _MAX_GAPS else None


def are_empty(reader: Reader, name: Name, gaps: Gaps) -> bool:
    """Whether the source surely has no row in their range that the table lacks."""
    lows, highs = (f"'{{{','.join(str(gap[end]) for gap in gaps)}}}'::bigint[]" for end in (0, 1))

    def ask(session: Session, rows: str) -> bool:
        # OFFSET keeps it a look-up for each gap.
        filled = f"""select 1 from unnest({lows}, {highs}) gap(low, high),
            lateral (select from {rows} as r where r.{name} > gap.low and r.{name} < gap.high offset 0) found limit 1"""
        return planner.is_unique(session, rows, name) and not (gaps and session.rows(filled))

    return bool(reader.examine(ALL_ROWS, ask))
