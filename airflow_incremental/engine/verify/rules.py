"""
What each kind of model is meant to hold. The rules are SQL on one row that found no equal on the other side.

Rows are judged among their *peers*: those that share their key or, with no key, their checkpoint or event time.

| Column | Meaning |
|---|---|
| ``stored`` | The row is the table's, and not the query's |
| ``in_source``, ``in_table`` | How many peers each side has, the row included |
| ``lacking``, ``strays`` | How many of these found no equal |
| ``is_twin`` | The other side has the same row, but less often |
| ``is_edited`` | Something other than a run wrote it; ``edited`` counts such strays |
| ``is_flagged`` | A peer has ``deleted_column`` set |
| ``is_listed`` | ``keys_sql`` returns its key |
| ``is_old`` | It lies outside the time that the source and the batches cover |
| ``pairs`` | How many of the strays are paired with a row that is lacking |
| ``kind`` | Its verdict: missing, extra, different or kept. ``can_pair`` and ``is_kept`` come before that. |
| ``is_due`` | The next run reads a peer |
"""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.verify import pending
from airflow_incremental.postgres.names import Name

_BACKFILL = "If the source is right, backfill their window."


@dataclass(frozen=True)
class Rules:
    """
    :param peers: the columns that peers share.
    :param can_pair: the row and one of the other side may be one row with other values.
    :param is_kept: the model keeps this stored row, although the query does not return it.
    :param is_brought: the next run puts it right, given that it reads a peer.
    :param is_found: the next run puts it right, whatever it reads.
    :param is_held: a repair could lose data by rewriting it, for the reason ``why_held``.
    """

    peers: list[Name] = field(default_factory=list)
    can_pair: str = "true"
    is_kept: str = "false"
    is_brought: str = "true"
    is_found: str = "false"
    is_held: str = "false"
    why_held: str = ""


def of(scope: Scope) -> Rules:
    options, key = scope.run.options, scope.query.key
    if not options.keeps_rows or options.strategy == "auto":
        return Rules(key, can_pair=str(bool(key)))
    if options.strategy == "microbatch":
        return _of_batches(scope)
    return _of_keys(scope) if key else _of_append(scope)


def _of_keys(scope: Scope) -> Rules:
    option, is_snapshot = scope.run.options.hard_deletes, scope.strategy.keeps_history
    is_gone, is_found = "in_source = 0 and not is_flagged", "is_flagged"
    if option and option.action != "ignore":
        is_gone += " and is_listed"
        if option.keys_sql:
            is_found += " or in_source = 0 or (in_table = 0 and is_listed)"
        elif scope.strategy.one_row_per_key:
            is_found += " or in_source = 0 or in_table = 0"
        else:
            is_found += " or in_source <> in_table"
    return Rules(
        scope.query.key,
        is_kept=is_gone,
        # A merge makes the copies of a key alike, and may well leave them.
        is_brought="in_table <= 1" if scope.strategy.one_row_per_key else "true",
        is_found=is_found,
        is_held="in_table > 1 and in_source > 0" if is_snapshot else "false",
        why_held="Some keys have more than one current row, and a repair deletes no history. Close the outdated ones.",
    )


def _of_append(scope: Scope) -> Rules:
    run, checkpoint = scope.run, scope.query.checkpoint
    why_held = "A repair cannot tell which stored row stands for which of the source's, and an append keeps its rows."
    if checkpoint:
        return Rules(
            [checkpoint],
            can_pair="not (stored and is_twin)",
            is_kept="not is_twin",
            is_brought="kind = 'missing'",
            is_held="pairs > 0 and in_source + in_table > 2 and (edited < strays or strays > lacking)",
            why_held=f"{why_held} {_BACKFILL}",
        )
    is_filtered = pending.filters_by_hand(run)
    return Rules(
        can_pair=f"case when stored then is_edited and not is_twin else not (is_due and {is_filtered}) end",
        # With no filter, each run appends the same rows again.
        is_kept="not is_twin" if is_filtered else "true",
        is_brought="kind = 'missing'",
        is_held="pairs > 0",
        why_held=f"{why_held} If the source is right, rebuild the table with full_refresh.",
    )


def _of_batches(scope: Scope) -> Rules:
    assert scope.query.ordered_by
    is_dropped = "in_source = 0" if scope.query.key else "kind = 'extra' and not is_twin"
    return Rules(
        scope.query.key or [scope.query.ordered_by],
        is_kept="in_source = 0 and is_old",
        is_held=f"{is_dropped} and not is_edited",
        why_held=f"The source dropped rows of windows that no run loads again. A repair leaves them. {_BACKFILL}",
    )
