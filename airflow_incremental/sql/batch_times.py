"""
Whether a batch of a query whose inputs are filtered can give rows that are dated outside it.

With ``orders`` filtered on ``loaded_at``:

| The event time | Its rows are |
|---|---|
| ``date_trunc('day', orders.loaded_at)`` | ``windowed``: all lie in the batch |
| ``days.day`` of ``days left join orders`` | ``windowed``: each batch has all days, and is right about its own |
| ``orders.ordered_at``; ``carts.opened_at`` of ``orders join carts using (cart_id)`` | ``brought`` by the batch |
| ``coalesce(orders.ordered_at, days.day)`` | ``mixed``: some of each |
| ``orders.ordered_at``, filtered by BETWEEN | ``overlapping``: brought, and at the very end by the next batch too |

A query's own filter counts too, if it cuts out just the batch, as ``batch_filters.py`` tells. A wider one serves to
compute the batch's rows.
"""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from airflow_incremental.sql.batch_trace import BATCH_PREFIX, Find, trace

Dating = Literal["windowed", "brought", "overlapping", "mixed"]


def dating(sql: str, column: str, unit: str, find: Find, printed: tuple[datetime, datetime] | None = None) -> Dating:
    """
    Judge an output column, for batches of one ``unit``.

    :param printed: the start and the end of the batch, if the template has asked for them.
    """
    has_inputs = BATCH_PREFIX in sql
    if not (has_inputs or printed):
        return "windowed"
    unknown: Dating = "mixed" if has_inputs else "windowed"
    if not (traced := trace(sql, column, unit, find, printed)):
        return unknown
    tracer, sources = traced
    picked = tracer.picked()
    if not has_inputs and all(map(tracer.has_own_range, sources)):
        return "windowed"
    if not any(each.use in picked and not tracer.is_within(each) for each in sources):
        return "windowed"
    is_brought = all(each.use in picked for each in sources)
    if tracer.own_filter.includes_end:
        return "overlapping" if is_brought and not has_inputs else dating(sql, column, unit, find)
    return "brought" if is_brought else "mixed"
