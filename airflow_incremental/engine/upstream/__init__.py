"""What has happened behind a query since its last run: edited views and functions, and our runs on its tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from typing import Any

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.context import Decision
from airflow_incremental.engine.history import store
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.filters import typed
from airflow_incremental.engine.upstream import runs, tallies
from airflow_incremental.engine.upstream.rows import Affected, Locator
from airflow_incremental.engine.upstream.runs import History, Position
from airflow_incremental.engine.upstream.tallies import Tally
from airflow_incremental.model.fingerprint import digest, words
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.dependencies import Dependencies, Read
from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql import origins

_VERSION = 1
_MAX_LISTED = 5


@dataclass(frozen=True)
class _Seen:
    """
    What a run found behind its query, before it read any row.

    :param definitions: by name, hashes of each. It is unchanged while one of them is.
    :param positions: how far the history of each table of ours went.
    :param oldest_xid: what was written later has this transaction id or a higher one.
    :param storage: that of each table.
    :param tallies: those of each ``table`` model, by the value that they go by.
    :param is_mixed: some rows have been loaded since.
    """

    definitions: dict[str, list[str]] = field(default_factory=dict)
    positions: dict[str, Position] = field(default_factory=dict)
    oldest_xid: int = 0
    storage: dict[str, int] = field(default_factory=dict)
    tallies: dict[str, dict[str, Tally]] = field(default_factory=dict)
    is_mixed: bool = False
    version: int = _VERSION


def after_some_rows(stored: dict[str, Any] | None, days: tuple[date, date] | None = None) -> dict[str, Any] | None:
    """What to store after a batch or a backfill, which loads only some rows. ``days`` are those of a whole backfill."""
    if not stored or stored["version"] != _VERSION:
        return stored
    counted = {
        table: {name: tallies.backfilled(each, *days) if days else each for name, each in found.items()}
        for table, found in stored.get("tallies", {}).items()
    }
    return {**stored, "tallies": counted, "is_mixed": True}


def kept_warnings(starts: Sequence[object]) -> list[str]:
    """Say which periods stay as they are. A table that keeps only recent rows has one such in most runs."""
    listed = commas(map(str, starts[-_MAX_LISTED:])) + " and earlier" * (len(starts) > _MAX_LISTED)
    text = (
        f"The query's tables have fewer rows than were loaded for the periods at {listed}, so those stay as they are. "
        "If the rows are meant to go, backfill those periods."
    )
    return [text] if starts else []


class Upstream:
    """
    What stands behind a described query now, against what was ``stored`` of it.

    With nothing stored, as by an earlier release, nothing counts as changed.

    :param unit: that of the windows, if the query is loaded in batches.
    """

    def __init__(
        self, query: Query, decision: Decision, stored: Mapping[str, Any] | None, unit: str | None = None
    ) -> None:
        self._query, self._unit = query, unit
        self._last = _Seen(**stored) if stored and stored["version"] == _VERSION else None
        self._found = found = query.reader.dependencies(store.TABLE_NAME)
        target = decision.existing
        own = target and (target.oid, target.relation)
        self._relations = [e for e in found.relations.values() if e.root == e.oid and (e.oid, e.relation) != own]
        self._histories: dict[int, History] = {}
        if recorded := [each for each in self._relations if runs.can_be_read(each)]:
            with query.reader.session() as session:
                self._histories = runs.read(session, recorded, self._last.positions if self._last else {})
        self._tallies: dict[str, dict[str, Tally]] = {}
        self._rebuilt: dict[int, list[Affected]] = {}
        for table in self._relations:
            if (history := self._histories.get(table.oid)) and history.is_rebuilt_always and table.is_readable:
                self._tally(table, history, is_loaded=decision.is_incremental)

    @property
    def found(self) -> Dependencies:
        return self._found

    @property
    def state(self) -> dict[str, Any]:
        """What to store once all that ``affected`` names has been read."""
        positions = {
            each.relation.label: history.position
            for each in self._relations
            if (history := self._histories.get(each.oid)) and not each.definition
        }
        return asdict(_Seen(self._definitions, positions, self._found.oldest_xid, self._storage, self._tallies))

    @property
    def is_refilled(self) -> bool:
        """Whether one of the query's tables has been truncated, rewritten or made anew."""
        before = self._last.storage if self._last else {}
        return any(before.get(name, now) != now for name, now in self._storage.items())

    @property
    def edit(self) -> str | None:
        """Which view or function has been edited, in words."""
        # One that only this run or only the last one found is behind an edited one, or in a branch of the template.
        before = self._last.definitions if self._last else {}
        edited = [name for name, now in self._definitions.items() if set(now).isdisjoint(before.get(name, now))]
        if not edited:
            return None
        kind = "function" if edited[0].endswith("()") else "view"
        others = f", and {len(edited) - 1} more," if edited[1:] else ""
        return f"the {kind} {edited[0]}{others} behind the query changed since the last run"

    @cached_property
    def affected(self) -> list[Affected]:
        """Where to look for the rows that our runs have written to the query's tables since."""
        last, found = self._last, [each for listed in self._rebuilt.values() for each in listed]
        others = [each for each in self._relations if each.oid not in self._rebuilt]
        if unseen := [(each, writes) for each in others if last and (writes := self._unseen(each, last)) != []]:
            with self._query.reader.session() as session:
                found += [each for table, writes in unseen for each in self._locator.locate(session, table, writes)]
        return found

    def behind(self, session: Session, column: Column, watermark: str) -> Affected | None:
        """What reaches furthest behind the watermark, if anything does. The session is the target's."""
        affected = [each for each in self.affected if not each.is_short]
        if (anywhere := next((each for each in affected if each.lowest is None), None)) or not affected:
            return anywhere
        collate = f"collate {column.collation}" if column.collation else ""
        listed = commas(f"({number}, {typed(each.lowest, column)} {collate})" for number, each in enumerate(affected))
        first = session.value(f"""
            select number from (values {listed}) written(number, lowest)
            where lowest <= {typed(watermark, column)} order by lowest limit 1""")
        return None if first is None else affected[first]

    def own_columns(self) -> list[Name] | None:
        """The columns that no joined table can change, if the query has one."""
        return self._locator.own_columns()

    def oldest(self) -> str | None:
        """The lowest value that the query's tables can still give the column that orders its rows."""
        with self._query.reader.session() as session:
            return self._locator.oldest(session)

    @property
    def role(self) -> str:
        with self._query.reader.session() as session:
            return Name(session.value("select current_user")).label

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._query, self._found, self._last.oldest_xid if self._last else 0, self._unit)

    def _tally(self, table: Read, history: History, *, is_loaded: bool) -> None:
        """Count a ``table`` model's rows if it has been rebuilt, and note what differs if they were counted before."""
        label, last = table.relation.label, self._last or _Seen()
        before, locator = last.tallies.get(label, {}), self._locator
        wanted = {
            each.applied_to(each.column) + "+" * (not each.is_exact) if each else "": each
            for each in locator.origins_in(table)
        }
        is_known = before.keys() == wanted.keys()
        self._tallies[label] = now = dict(before) if is_known else {}
        if is_known:
            self._rebuilt[table.oid] = []
            if history.unseen == []:
                return
        # A backfill or a failed run may have loaded rows from a build that the next has taken back.
        is_trusted = not last.is_mixed or len(history.unseen or ()) == 1
        for name, origin in wanted.items():
            with self._query.reader.session() as session:
                parts = locator.parts(session, table, origin)
            if not is_known:
                now[name] = tallies.first(parts, is_loaded=is_loaded)
                continue
            found = tallies.compare(
                before[name], parts, is_trusted=is_trusted, keeps_dropped=locator.keeps_dropped(origin)
            )
            now[name] = found.tally
            self._rebuilt[table.oid] += locator.in_parts(table, origin, found)

    @property
    def warnings(self) -> list[str]:
        hidden = [each.relation for each in self._relations if runs.is_hidden(each)]
        role = self.role if hidden else ""
        return [
            f"This role cannot read the history of {table.label}, so each run searches that table for new rows. "
            f"As the owner, run: GRANT SELECT ON {store.table_for(table).label} TO {role};"
            for table in hidden
        ]

    @property
    def _storage(self) -> dict[str, int]:
        return {each.relation.label: each.storage for each in self._relations if each.storage}

    @property
    def _definitions(self) -> dict[str, list[str]]:
        hashes = {name: [digest(text)[:16]] for name, text in sorted(self._found.definitions.items())}
        for view in self._relations:
            if view.definition and view.rule:
                hashes[view.relation.label] += [each[:16] for each in (view.rule, *self._fingerprints(view))]
        return hashes

    def _fingerprints(self, view: Read) -> list[str]:
        """Those of the view's model. Its text may hold values of its run, which they leave out as for any model."""
        history = self._histories.get(view.oid)
        by_ceiling = history.fingerprints if history else {}
        column = _only_origin(self._query, self._found, view) if by_ceiling.keys() - {""} else None
        return [fingerprint for name, fingerprint in by_ceiling.items() if name in ("", column)]

    def _unseen(self, table: Read, last: _Seen) -> list[runs.Write] | None:
        """What runs have written to a table since, or None if no history tells."""
        if table.definition:
            return []
        if history := self._histories.get(table.oid):
            return history.unseen
        return None if runs.is_hidden(table) or table.relation.label in last.positions else []


def _only_origin(query: Query, found: Dependencies, view: Read) -> str | None:
    """The view's column from which every row of the query has its checkpoint, if there is one."""

    def find(name: Relation | Name) -> Read | None:
        return replace(view, definition=None) if found.named(name) is view else found.named(name)

    # Another branch could take the checkpoint past the view's ceiling.
    above = [query.rendered.sql, *(each.definition or "" for each in found.relations.values() if each is not view)]
    if view.oid in found.in_functions or any(word.lower() == "union" for sql in above for word in words(sql)):
        return None
    uses = origins.trace(query.rendered.sql, query.ordered_by.text if query.ordered_by else "", find)
    own = [use.origins for use in uses if use.table == view.oid]
    return next((each.column for each in own[0] if each.is_exact), None) if len(own) == 1 else None
