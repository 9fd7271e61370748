"""Giving each row that differs its verdict, in the target's database. No row passes through the worker."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.verify.columns import Compared
from airflow_incremental.engine.verify.edits import Edits
from airflow_incremental.engine.verify.pending import NextRun
from airflow_incremental.engine.verify.rules import Rules
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import Name, Relation, commas, temporary
from airflow_incremental.postgres.session import Session

IS_FAULT = "(kind <> 'kept' and not is_pending)"
IS_GONE = "(kind = 'extra' and in_source = 0 and not is_flagged)"
# A pair counts once.
IS_COUNTED = "not (stored and kind = 'different')"
_KINDS = temporary("kinds")
_SOURCE, _STORED, _FLAGGED, _NEXT, _LISTED = range(5)


@dataclass(frozen=True)
class Sides:
    """
    The rows to judge.

    :param source: holds those of the query, without the ones that yield to a newer one.
    :param size: how many live rows the query has, with those outside ``source``, which are known to be stored.
    :param stored: a query for those of ``table``, with their ``tableoid``, ``ctid`` and ``xmin``.
    :param is_flagged: SQL for whether a row of the query has ``deleted_column`` set.
    :param listed: holds what ``keys_sql`` returns.
    :param is_old: SQL for whether a stored row lies outside the time that the source and the batches cover.
    """

    source: Relation
    size: int
    stored: str
    table: Relation
    columns: dict[Name, Compared]
    is_flagged: str = "false"
    listed: Relation | None = None
    is_old: str = "false"


class Verdicts(NamedTuple):
    """
    :param rows: SQL, to stand after FROM, for each row that found no equal; both rows of a pair are there. Beside the
        columns that ``rules`` lists it has ``is_pending``, ``is_held``, and a ``kind``: missing, extra, different or
        kept.
    :param live: how many live rows the table has.
    :param has_lost: rows that the next run would bring count as missing, since the table has lost some.
    """

    rows: str
    live: int
    has_lost: bool


def judge(session: Session, sides: Sides, rules: Rules, next_run: NextRun, edits: Edits) -> Verdicts:
    unmatched = _unmatched(sides, rules, next_run, edits)
    session.execute(Into.temporary(_KINDS).filled_by(_kinds(unmatched, rules)))
    planner.sample(session, _KINDS, [Name("stored")])
    is_brought = f"({rules.is_brought})"
    is_sure = "true" if next_run.is_all_pending else f"(is_new and {is_brought})"
    is_unedited = "edited = 0" if rules.peers else "not is_edited"

    def is_expected(is_read: str) -> str:
        is_put_right = f"({is_read} and {is_brought} or {rules.is_found})"
        return "false" if next_run.doubt else f"({is_put_right} and {is_unedited})"

    lacking, strays, foreign, missing, doubtful, has_due_edits = session.row(f"""
        select count(*) filter (where not stored), count(*) filter (where stored),
            count(*) filter (where is_edited and kind = 'kept'
                or kind = 'extra' and (is_edited or is_twin and not {is_expected("is_due")})),
            count(*) filter (where kind = 'missing' and not {is_sure} and not {is_expected("is_due")}),
            count(*) filter (where kind = 'missing' and not {is_sure} and {is_expected("is_due")}),
            bool_or(is_edited and is_due)
        from {_KINDS}""")
    live = sides.size - lacking + strays
    # Rows that are surely missing may account for the loss.
    has_lost = bool(doubtful and live - foreign + missing < edits.least_rows)
    # A run that reaches back only for what was done to the table will not do so once that is repaired.
    is_read = "is_due and (is_usual or kind = 'missing')" if has_lost or has_due_edits else "is_due"
    is_pending = f"kind <> 'kept' and ({is_sure} or {is_expected(is_read)} and not ({has_lost} and kind = 'missing'))"
    rows = f"(select *, {is_pending} as is_pending, {rules.is_held} as is_held from {_KINDS}) verdicts"
    return Verdicts(rows, live, has_lost)


def peer_columns(rules: Rules) -> list[str]:
    return [f"peer_{number}" for number in range(len(rules.peers))]


def _pool(sides: Sides, rules: Rules, next_run: NextRun, edits: Edits) -> str:
    """All rows of both sides, each with its values as text. That tells apart what equality would not."""

    def select(side: object, rows: object, *, has_values: bool = True, **facts: str) -> str:
        values = {name: each.stored if side == _STORED else each.incoming for name, each in sides.columns.items()}
        cells = commas(f'({value})::text collate "C"' for value in values.values()) if has_values else ""
        outputs = [
            *(f"{values[name]} as {alias}" for name, alias in zip(rules.peers, peer_columns(rules), strict=True)),
            f'{side} as side, tableoid as table_oid, ctid as row_ctid, array[{cells}]::text[] collate "C" as cells',
            *(f"{facts.get(name, 'false')} is true as {name}" for name in ("new", "due", "usual", "old", "edited")),
            f"{values[next_run.dated_by] if has_values and next_run.dated_by in values else 'null'} as dated",
        ]
        return f"select {commas(outputs)} from {rows} as r"

    side = f"case when {sides.is_flagged} then {_FLAGGED} else {_SOURCE} end"
    replaced = next_run.is_replaced
    selects = [
        select(side, sides.source, new=next_run.is_new, due=next_run.is_due, usual=next_run.is_usual),
        select(_STORED, f"({sides.stored})", due=replaced, usual=replaced, old=sides.is_old, edited=edits.is_edited),
        select(_NEXT, next_run.rows) if next_run.rows else None,
        select(_LISTED, sides.listed, has_values=False) if sides.listed else None,
    ]
    return " union all ".join(filter(None, selects))


def _unmatched(sides: Sides, rules: Rules, next_run: NextRun, edits: Edits) -> str:
    """Pair off equal rows, and give the surplus of either side with what is known of its peers."""
    peers, window = peer_columns(rules), "peers" if rules.peers else "equal"

    def count(side: int, over: str) -> str:
        return f"count(*) filter (where side = {side}) over {over}"

    def has(condition: str) -> str:
        return f"bool_or({condition}) over {window}"

    is_due = f"""({has(f"due and side <> {_STORED} or side = {_NEXT}")}
        or {has("due")} and {count(_SOURCE, window)} = 0)"""
    if next_run.dated_by:
        is_same = "min(dated) over peers is not distinct from max(dated) over peers and count(dated) over peers <> 1"
        is_due += f" and not ({is_same} and {count(_STORED, window)} > 0)"
    # Of equal rows, any may be picked as the surplus one.
    has_edits = f"exists (select from {sides.table} where {edits.is_edited})"
    is_edited_twin = f"side = {_STORED} and {count(_SOURCE, 'equal')} > 0 and {has_edits}"
    return f"""
        select * from (
            select {commas([*peers, "side", "table_oid", "row_ctid", "cells"])}, side = {_STORED} as stored,
                row_number() over equal - case side when {_STORED} then {count(_SOURCE, "equal")} else 0 end as copy,
                {count(_SOURCE, "equal")} as equal_in_source, {count(_STORED, "equal")} as equal_in_table,
                {count(_SOURCE, window)} as in_source, {count(_STORED, window)} as in_table,
                {has("new")} as is_new, {is_due} as is_due, {has("usual")} as is_usual, old as is_old,
                {has(f"side = {_FLAGGED}")} as is_flagged, {has(f"side = {_LISTED}")} as is_listed,
                edited or {is_edited_twin} as is_edited
            from ({_pool(sides, rules, next_run, edits)}) pool
            window peers as (partition by {commas(peers) or "cells"}),
                equal as (partition by {commas([*peers, "cells"])} order by side, row_ctid
                    rows between unbounded preceding and unbounded following)) counted
        where case side when {_SOURCE} then copy > equal_in_table when {_STORED} then copy > equal_in_source end"""


def _kinds(unmatched: str, rules: Rules) -> str:
    """
    Pair the rest with their peers. Those left over are missing, extra or kept.

    The two rows of a pair have the same ``place``, and as ``peers`` the first of those that the table lacks.
    """
    # All figures share one window, since each further one is another pass over the rows.
    return f"""
        select *, case when can_pair and place <= pairs then 'different' when not stored then 'missing'
            when {rules.is_kept} then 'kept' else 'extra' end as kind
        from (
            select *,
                row_number() over peers - stored::int * count(*) filter (where not stored) over peers as place,
                least(count(*) filter (where can_pair and stored) over peers,
                    count(*) filter (where can_pair and not stored) over peers) as pairs,
                count(*) filter (where not stored) over peers as lacking,
                count(*) filter (where stored) over peers as strays,
                count(*) filter (where is_edited) over peers as edited,
                first_value(row_ctid) over peers as peers
            from (
                select *, {rules.can_pair} as can_pair from (
                    select *, least(equal_in_source, equal_in_table) > 0 as is_twin from ({unmatched}) u) facts
                ) candidates
            window peers as (partition by {commas(peer_columns(rules)) or "null::int"}
                order by stored, can_pair desc, is_edited desc, cells
                rows between unbounded preceding and unbounded following)) placed"""
