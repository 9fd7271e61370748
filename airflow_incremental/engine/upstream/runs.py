"""Reading, in the histories of a query's tables, what the runs on them wrote. ``notes`` puts that there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from airflow_incremental.engine.history import store
from airflow_incremental.engine.upstream.notes import VERSION, WROTE_ROWS
from airflow_incremental.postgres.dependencies import Read
from airflow_incremental.postgres.names import literal
from airflow_incremental.postgres.session import Session

# The id of a table's latest run or batch. Then the id and the attempt of its latest run, since batches' rows go away.
Position = tuple[int, int, str]
_REBUILT = ("table", "materialized_view")


class Range(NamedTuple):
    """The values of one column in the rows that a run wrote. It has no ends if all of them are NULL, or none came."""

    column: str
    lowest: str | None
    highest: str | None
    has_null: bool


@dataclass(frozen=True)
class Write:
    """
    A run or a batch that changed rows.

    :param is_replacement: it deleted rows of a window that it replaced.
    :param ranges: of those columns that it kept track of.
    """

    is_rebuild: bool
    is_replacement: bool
    ranges: list[Range]


@dataclass(frozen=True)
class History:
    """
    What the history says of a table or a view of ours.

    :param unseen: the writes after the position that was given. None if some may be missing.
    :param fingerprints: of the model which defined the view as it is now, by the column that may have a ceiling.
    :param is_rebuilt_always: it is a ``table`` model or a materialized view.
    """

    position: Position
    unseen: list[Write] | None
    fingerprints: dict[str, str]
    is_rebuilt_always: bool


def can_be_read(relation: Read) -> bool:
    return bool(relation.neighbour and relation.neighbour["is_readable"])


def is_hidden(table: Read) -> bool:
    """Whether it may well be a table of ours, although this role cannot ask its history."""
    history = table.neighbour
    return bool(history and history["owner_writes"] and not history["is_readable"] and not table.definition)


def read(session: Session, relations: Sequence[Read], seen: Mapping[str, Position]) -> dict[int, History]:
    """The history of each relation that has one, by oid."""
    asked = " union all ".join(_select(each, seen.get(each.relation.label)) for each in relations)
    rules, found = {each.oid: each.rule for each in relations}, {}
    for oid, latest, success, attempt, kind, note, is_whole, unseen in session.rows(asked):
        if latest:
            view = _opened(note)
            writes = [_write(*each) for each in unseen or ()] if is_whole else None
            fingerprints = view["fingerprints"] if rules[oid] and view.get("rule") == rules[oid] else {}
            found[oid] = History((latest, success or 0, attempt or ""), writes, fingerprints, kind in _REBUILT)
    return found


def _select(relation: Read, seen: Position | None) -> str:
    latest, success, attempt = seen or (0, 0, "")
    runs = f"{store.table_for(relation.relation)} where target = {literal(relation.relation.name.text)}"

    def newest(status: str) -> str:
        # With an equality, the planner may walk the primary key backwards through the runs of every other table.
        return f"from {runs} and status between '{status}' and '{status}' order by status desc, id desc limit 1"

    replaces = "rows_deleted > 0 and (mode = 'backfill' or strategy = 'microbatch')"
    # Old rows are pruned by a later run, and a history that was lost begins its ids anew.
    is_whole = f"""{bool(seen)} and (last.id is null and {success} = 0 or exists (
        select from {runs} and id = {success} and attempt::text = {literal(attempt)}
            and (id = last.id or finished_at > now() - interval '{store.RETENTION}')))"""
    return f"""
        select {relation.oid}::bigint, greatest(last.id, (select id {newest("progress")})),
            last.id, last.attempt::text, last.materialized, last.note, {is_whole}, (
                select json_agg(json_build_array(mode, {replaces}, resume->'{store.NOTE}')) from {runs}
                and status in ('success', 'progress') and id > {latest} and {bool(seen)}
                and ({WROTE_ROWS} or mode = 'full_refresh'))
        from (select) one
        left join (select id, attempt, materialized, resume->'{store.NOTE}' as note {newest("success")}) last on true"""


def _write(mode: str | None, replaces: bool | None, note: dict[str, Any] | None) -> Write:
    ranges = [Range(*each) for each in _opened(note).get("ranges") or ()]
    return Write(mode in ("create", "full_refresh"), bool(replaces), ranges)


def _opened(note: dict[str, Any] | None) -> dict[str, Any]:
    return note if note and note["version"] == VERSION else {}
