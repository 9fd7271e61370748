"""What the engine asks of the database that runs a query."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from airflow_incremental.engine.sources import checksums
from airflow_incremental.engine.sources.filters import Constants, RowFilter, typed
from airflow_incremental.engine.sources.hashes import HashPair
from airflow_incremental.engine.sources.watermarks import Candidate, ResumePoint
from airflow_incremental.model.jinja.quoting import POSTGRES, Quoting
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.activity import Instant
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.dependencies import Dependencies
from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.postgres.session import Row, Session
from airflow_incremental.postgres.worker import T


@dataclass(frozen=True)
class Into:
    """
    A table in the target's database that is to receive rows.

    :param create: the statement that makes it, up to ``AS``. Empty if it exists, with just these columns.
    """

    relation: Relation
    create: str = ""

    @classmethod
    def temporary(cls, relation: Relation) -> Into:
        return cls(relation, f"create temporary table {relation} on commit drop")

    def filled_by(self, select: str) -> str:
        return f"{self.create} as {select}" if self.create else f"insert into {self.relation} {select}"


@dataclass(frozen=True)
class Sums:
    """
    A ``total`` for each ``part`` of a query's rows. Both are in the source's SQL, and fit a bigint.

    :param is_plain: the query groups and ranks nothing itself.
    """

    part: str
    total: str
    is_plain: bool

    def over(self, rows: str) -> str:
        return f"select {self.part} as part, {self.total} as total from {rows} group by 1"


class Reader(ABC):
    """
    One query, ready to be read any number of times.

    :ivar columns: its output, with the types that it has in the target's database.
    """

    columns: dict[Name, Column]

    @abstractmethod
    def copy(self, row_filter: RowFilter, columns: Sequence[Column], constants: Constants, into: Into) -> int:
        """
        Put the selected rows in a table, and return how many they are.

        :param columns: those of the table, in order. Each is one of the query's, or has a constant.
        :param constants: values as Postgres reads them from text. They win over the query's columns.
        """

    @abstractmethod
    def peek(self, row_filter: RowFilter, names: Collection[Name] = ()) -> str:
        """SQL, to stand after FROM in the target's database, for the selected rows. It has at least these columns."""

    def examine(self, row_filter: RowFilter, question: Callable[[Session, str], T]) -> T | None:
        """If Postgres runs the query, give the question a session there and SQL for the selected rows."""
        return None

    def outline(self, row_filter: RowFilter, names: Sequence[Name], expected: int) -> planner.Outline:
        """How the source gets these columns of the selected rows, of which there should be about ``expected``."""
        return self.examine(row_filter, partial(planner.outline, names=names, expected=expected)) or planner.Outline()

    def checksum(self, row_filter: RowFilter, names: Sequence[Name]) -> Row | None:
        """What ``checksums.select_list`` gives for integer columns of the selected rows."""
        sums = checksums.select_list(list(map(str, names)))
        return self.examine(row_filter, lambda session, rows: session.row(f"select {sums} from {rows} as r"))

    @abstractmethod
    def hashes(self) -> HashPair | None:
        """SQL for hashes of its rows and of stored ones, under new seeds. None if hashing would save nothing."""

    @abstractmethod
    def copy_sums(self, row_filter: RowFilter, sums: Sums, table: Relation, meanwhile: Callable[[], object]) -> None:
        """Add the sums of the selected rows to a table. The target does ``meanwhile`` while the source works."""

    def one_instant(self) -> AbstractContextManager[None]:
        """Have another database answer all reads within the block from one snapshot."""
        return nullcontext()

    @abstractmethod
    def candidate_watermark(
        self, instant: Instant, row_filter: RowFilter, column: Column, start: ResumePoint
    ) -> Candidate:
        """Fix the candidate for the next watermark, just before the selected rows are read."""

    @abstractmethod
    def dependencies(self, neighbour: str) -> Dependencies:
        """
        Look up what stands behind the query. Only Postgres lists the relations.

        :param neighbour: the name of a table to look for beside each.
        """

    def session(self) -> AbstractContextManager[Session]:
        """A session in the database that has those relations, with the query's settings."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None:
        """Let go of the query. This happens before the target is altered, unless the run fails first."""


class Source(ABC):
    """A database that runs queries. Its ``quoting`` and ``literal`` are Postgres's, unless it has its own."""

    quoting: Quoting = POSTGRES

    @property
    def age(self) -> timedelta:
        """How long ago the state was that a read sees."""
        return timedelta(0)

    @abstractmethod
    def table_name(self, schema: str, table: str) -> str:
        """What ``{{ source(schema, table) }}`` prints."""

    def literal(self, text: str, column: Column) -> str:
        """What ``{{ checkpoint }}`` prints, for a value as Postgres prints it from that column of the target."""
        return typed(text, column)

    def open_another(self, query: Rendered, zone: str | None) -> Reader:
        """Describe a further rendering of the model's query. One transaction may need thousands."""
        return self.open(query, "other", zone=zone)

    @abstractmethod
    def open(self, query: Rendered, name: str, stored: Table | None = None, zone: str | None = None) -> Reader:
        """
        Describe a query, without reading it.

        :param name: sets it apart from other readers that are open.
        :param stored: the table that the rows are for, whose types bare literals may take.
        :param zone: the time zone to run the query in, if not the connection's own.
        """
