"""
Keys that the source and the target disagree on, though the run's own read did not bring them.

Those that the source may still have are read after all and added to the stage. The rest are *gone*.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import find_column, source_of
from airflow_incremental.engine.sources.base import Into, Reader
from airflow_incremental.engine.sources.selection import EVERYTHING, Selection, is_set
from airflow_incremental.engine.strategies import keys
from airflow_incremental.engine.strategies.batch import STAGE
from airflow_incremental.engine.strategies.keys import DEST, KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import HardDeletesOption
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Relation, commas, temporary

_SCANNED, _COMPARED, _FLAGGED = temporary("scanned"), temporary("compared"), temporary("flagged")
_WANTED, _FETCHED, _GONE = temporary("wanted"), temporary("fetched"), temporary("gone")
# Where a key was seen, one bit each: the table, the stage, and the source's list without and with its flag set.
_STORED, _READ, _LIVE, _SET = 1, 2, 4, 8
_NOT_LISTED = "keys_sql does not return"


@dataclass
class Absences:
    """:ivar gone: once ``around_read`` has ended, the stored keys that are gone, if there are any."""

    run: Run
    prepared: Prepared
    table: Table
    turn: Turn
    gone: KeyList | None = None

    @contextmanager
    def around_read(self) -> Iterator[None]:
        """The source's keys are listed before the read, so that a key which arrives meanwhile is in the stage."""
        run, prepared = self.run, self.prepared
        if prepared.window and prepared.query.key:
            yield
            self._compare_window()
        elif prepared.plan.is_incremental:
            option = run.options.hard_deletes if run.options.on_hard_delete != "ignore" else None
            scanned = self._scan(option) if option else None
            yield
            if prepared.query.flag and prepared.selection != EVERYTHING:
                self._fetch_flagged(prepared.query.flag)
            if option:
                self._compare_all(option, scanned)
        else:
            yield
        if "_whole" in vars(self):
            self._whole.close()

    @cached_property
    def _whole(self) -> Reader:
        """The query without the filter of its incremental branch, which would make rows look gone."""
        return source_of(self.run).open(self.run.model.render(incremental=False), "whole")

    @cached_property
    def _key(self) -> str:
        for incoming in self.prepared.query.named(self.prepared.query.key):
            stored = self.table.columns[incoming.name]
            if stored.type.widened_for(incoming.type) is None:
                raise IncrementalError(
                    f"the key {stored.name.label} is {stored.type} in the table and {incoming.type} in the query, "
                    "so it cannot be told which rows are gone.",
                    f"Cast it to {stored.type} in the query, or rebuild the table with full_refresh.",
                )
        return commas(self.prepared.query.key)

    @property
    def _stored(self) -> str:
        """A query for the keys of the table's live rows."""
        live = self.prepared.query.is_live(DEST, self.table)
        return f"select {self._key} from {self.table.relation} {DEST} where {live}"

    def _compare_window(self) -> None:
        window = self.prepared.window
        assert window
        unread = f"{self._stored} and {window.condition()} except select {self._key} from {STAGE}"
        with self.run.report.step("compare keys"):
            # A batch's query may know only its own window. A backfill's knows where a row has moved to.
            if self.prepared.plan.mode == "backfill":
                self._fetch(unread)
            self.gone = self._list(_GONE, unread)

    def _scan(self, option: HardDeletesOption) -> str | None:
        """List the source's keys, and return SQL for the side of each. None if the stage will hold them all."""
        run, query, into = self.run, self.prepared.query, Into.temporary(_SCANNED)
        if option.keys_sql:
            rendered = run.model.render_option("keys_sql", option.keys_sql, incremental=False, is_query=True)
            with run.report.step("compare keys"):
                reader = source_of(run).open(rendered, "keys")
                found = (find_column("unique_key", name.text, reader.columns, _NOT_LISTED) for name in query.key)
                reader.copy(EVERYTHING, [reader.columns[name] for name in found], {}, into)
                reader.close()
            return str(_LIVE)
        is_unfiltered = self.prepared.rendered.sql == run.model.render(incremental=False).sql
        if is_unfiltered and self.prepared.selection == EVERYTHING:
            return None
        names = dict.fromkeys([*query.key, *([query.flag.name] if query.flag else [])])
        with run.report.step("compare keys"):
            self._whole.copy(EVERYTHING, query.named(list(names)), {}, into)
        return f"case when {is_set(query.flag)} then {_SET} else {_LIVE} end" if query.flag else str(_LIVE)

    def _compare_all(self, option: HardDeletesOption, scanned: str | None) -> None:
        key = self._key
        sides = [f"select *, {_STORED} from ({self._stored}) s", f"select {key}, {_READ} from {STAGE}"]
        sides += [f"select {key}, {scanned} from {_SCANNED}"] if scanned else []
        # Grouping takes NULLs as equal, and finds the differences of both sides in one pass.
        differing = f"""
            select {key}, bit_or(_incremental_side) = {_STORED} as _incremental_gone, count(*) as _incremental_rows
            from ({" union all ".join(sides)}) sides({key}, _incremental_side) group by {key}
            having bit_or(_incremental_side) in ({_STORED}, {_STORED | _SET}, {_LIVE})"""
        with self.run.report.step("compare keys"):
            if self.run.session.execute(Into.temporary(_COMPARED).filled_by(differing)):
                self.gone = self._list(_GONE, f"select {key} from {_COMPARED} where _incremental_gone")
                self._guard(option, _SCANNED if scanned else STAGE)
                self._fetch(f"select {key} from {_COMPARED} where not _incremental_gone")

    def _guard(self, option: HardDeletesOption, scanned: Relation) -> None:
        if self.gone is None:
            return
        lost, stored, has_rows = self.run.session.row(f"""
            select (select sum(_incremental_rows) from {_COMPARED} where _incremental_gone),
                (select count(*) from ({self._stored}) s), exists (select from {scanned})""")
        if not has_rows:
            raise IncrementalError(
                f"the source is empty, so hard_deletes would take all {stored:,} rows for gone.",
                "Check the source. If it is right, run once without hard_deletes and empty the table by hand.",
            )
        if lost / stored > option.max_fraction:
            raise IncrementalError(
                f"{lost:,} of {stored:,} rows are gone from the source, which is more than the "
                f"max_fraction of {option.max_fraction} that hard_deletes allows.",
                f"If the source is right, set hard_deletes={{'action': {option.action!r}, 'max_fraction': 1}}.",
            )

    def _fetch_flagged(self, flag: Column) -> None:
        """A flag can be set without a new checkpoint value."""
        query, session = self.prepared.query, self.run.session
        with self.run.report.step("compare keys"):
            self._whole.copy(Selection(flagged=flag), query.named(query.key), {}, Into.temporary(_FLAGGED))
            flagged = keys.listed(session, _FLAGGED, query.named(query.key))
            stored = flagged.rows_in(self.table.relation, self._key)
            self._fetch(f"({stored}) except select {self._key} from {STAGE}")

    def _fetch(self, wanted: str) -> None:
        """Add all rows of these keys to the stage."""
        run, query = self.run, self.prepared.query
        listed = self._list(_WANTED, wanted)
        if listed:
            selection = Selection(key=query.key, listed=_WANTED)
            query.copy(selection, Into.temporary(_FETCHED), self.turn.clock, self._whole)
            rows = listed.rows_in(_FETCHED, "*")
            run.report.result.rows_read += run.session.execute(f"insert into {STAGE} {rows}")
            run.session.later(f"drop table {_FETCHED}")
        run.session.later(f"drop table {_WANTED}")

    def _list(self, relation: Relation, select: str) -> KeyList | None:
        query, session = self.prepared.query, self.run.session
        if not session.execute(Into.temporary(relation).filled_by(select)):
            return None
        return keys.listed(session, relation, query.named(query.key))
