"""Comparing the table's keys with the stage's, and going back to the source for the rows of some."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import source_of
from airflow_incremental.engine.sources.base import Into, Reader
from airflow_incremental.engine.sources.selection import Selection
from airflow_incremental.engine.strategies import keys
from airflow_incremental.engine.strategies.batch import STAGE
from airflow_incremental.engine.strategies.keys import DEST, KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.model import Rendered
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas, temporary

GONE, FETCHED = temporary("gone"), temporary("fetched")
_WANTED = temporary("wanted")


@dataclass(frozen=True)
class Refetcher:
    run: Run
    prepared: Prepared
    table: Table
    turn: Turn

    @property
    def key(self) -> str:
        return commas(self.prepared.query.key)

    @property
    def stored(self) -> str:
        """A query for the keys of the table's live rows."""
        live = self.prepared.query.is_live(DEST, self.table)
        return f"select {self.key} from {self.table.relation} {DEST} where {live}"

    @property
    def whole(self) -> Rendered:
        """The query without the filter of its incremental branch, which would make rows look gone."""
        return self.run.model.render(incremental=False)

    def reader(self, rendered: Rendered) -> AbstractContextManager[Reader]:
        zone = self.run.options.batch_timezone if self.prepared.query.batched_by else None
        return closing(source_of(self.run).open(rendered, "other", zone=zone))

    def check_key(self, columns: Mapping[Name, Column], origin: str = "the query") -> None:
        for name in self.prepared.query.key:
            stored, incoming = self.table.columns[name], columns[name]
            if stored.type.widened_for(incoming.type) is None:
                raise IncrementalError(
                    f"the key {name.label} is {stored.type} in the table and {incoming.type} in {origin}, "
                    "so it cannot be told which rows are gone.",
                    f"Cast it to {stored.type} in {origin}, or rebuild the table with full_refresh.",
                )

    def list_keys(self, relation: Relation, select: str) -> KeyList | None:
        """Put a query's rows in a temporary table. None if there are none."""
        query, session = self.prepared.query, self.run.session
        if not session.execute(Into.temporary(relation).filled_by(select)):
            return None
        return keys.listed(session, relation, query.named(query.key))

    def fetch(self, wanted: str, origins: Sequence[tuple[Rendered, str]] | None = None) -> None:
        """
        Add the rows of some keys to the stage.

        :param wanted: a query for the keys.
        :param origins: renderings to look in, each with a condition that its rows must meet.
        """
        if listed := self.list_keys(_WANTED, wanted):
            for rendered, condition in [(self.whole, "true")] if origins is None else origins:
                self.read_aside(rendered, Selection(key=self.prepared.query.key, listed=_WANTED))
                self.add_to_stage(listed.rows_in(FETCHED, "*", condition))
        self.run.session.later(f"drop table {_WANTED}")

    def read_aside(self, rendered: Rendered, selection: Selection) -> None:
        """Fill ``FETCHED``."""
        with self.reader(rendered) as reader:
            self.prepared.query.copy(selection, Into.temporary(FETCHED), self.turn.clock, reader)

    def add_to_stage(self, select: str) -> int:
        """:param select: picks from ``FETCHED``, which is then dropped."""
        added = self.run.session.execute(f"insert into {STAGE} {select}")
        self.run.session.later(f"drop table {FETCHED}")
        self.run.report.result.rows_read += added
        return added
