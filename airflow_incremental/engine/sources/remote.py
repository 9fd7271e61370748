"""What all sources in another database share: their rows reach the target's database through COPY."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count

from psycopg2 import errorcodes

from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.sources import filters, listed_keys
from airflow_incremental.engine.sources.base import Into, Reader
from airflow_incremental.engine.sources.filters import ALL_ROWS, Constants, RowFilter
from airflow_incremental.engine.sources.watermarks import Candidate
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.copy import Pipe
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation, check_length, commas, literal, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.worker import Job

SAMPLE_SIZE = 100
SHOWN_CHARACTERS = 100
_copies = count()


@dataclass
class SourceContext:
    """
    The run that reads from the source ``conn_id``: its session on the target's database, and its log.

    Runs that share their connections, one after the other, each put in their own log.
    """

    conn_id: str
    session: Session
    log: RunLog

    def on_wait(self) -> None:
        """While the source thinks: keeps the transaction from idling out, and raises if it is cancelled or lost."""
        try:
            self.session.execute("select")
        except DatabaseError as error:
            # After a COPY that failed, the source is still asked for the row at fault.
            if error.code != errorcodes.IN_FAILED_SQL_TRANSACTION:
                raise
        self.log.progress()

    def error(self, cause: str, remedy: str, *, sample: str = "", retryable: bool = False) -> IncrementalError:
        remedy = remedy or ("Run it again." if retryable else "Fix the query or the data, then run the model again.")
        return IncrementalError(f"on the source {self.conn_id!r}: {cause}", remedy, sample=sample, retryable=retryable)

    def explain_value(self, error: DatabaseError, name: Name, description: str, remedy: str) -> None:
        error.cause = f"on the source {self.conn_id!r}: column {name.label} holds {description}."
        error.remedy, error.is_located = remedy, True

    def check_names(self, names: Sequence[Name]) -> None:
        for position, name in enumerate(names):
            check_length(name)
            if name in names[:position]:
                raise self.error(
                    f"column {name.label} is specified more than once.",
                    "Give each column of the query a name of its own.",
                )

    def changed_meanwhile(self) -> IncrementalError:
        return self.error("the query's columns changed during the run.", "", retryable=True)


class RemoteReader(Reader):
    def __init__(self, context: SourceContext, columns: dict[Name, Column]) -> None:
        self._context = context
        self.columns = columns

    def copy(self, row_filter: RowFilter, columns: Sequence[Column], constants: Constants, into: Into) -> int:
        session = self._context.session
        sent = [column if column.name in constants else self.columns[column.name] for column in columns]
        if into.create:
            session.later(into.filled_by(f"select {commas(f'null::{c.type_sql} as {c.name}' for c in sent)} limit 0"))
        elif [c.type for c in catalog.columns_of(session, into.relation).values()] != [c.type for c in sent]:
            # COPY converts nothing.
            return session.execute(into.filled_by(filters.select(self.peek(row_filter), columns, constants)))
        if isinstance(row_filter.listed, Relation):
            keys = listed_keys.if_few(session, row_filter.listed, row_filter.key, self.columns)
            if keys and not keys.rows:
                return 0
            row_filter = replace(row_filter, listed=keys) if keys else ALL_ROWS
        return self._transfer(row_filter, sent, constants, into.relation)

    def peek(self, row_filter: RowFilter, names: Collection[Name] = ()) -> str:
        table = temporary(f"copy_{next(_copies)}")
        self.copy(
            row_filter, [self.columns[name] for name in dict.fromkeys(names or self.columns)], {}, Into.temporary(table)
        )
        return str(table)

    def close(self) -> None:
        """Do nothing: between reads, a reader holds nothing in either database."""

    @abstractmethod
    def _transfer(self, row_filter: RowFilter, columns: list[Column], constants: Constants, table: Relation) -> int:
        """Have the source send the rows to a table that is ready for them, by way of ``_stream``."""

    def _stream(
        self,
        table: Relation,
        options: str,
        start: Callable[[Pipe], Job[None]],
        meanwhile: Callable[[], object] = lambda: None,
        noun: str = "rows",
    ) -> int:
        """COPY rows into the table. ``start`` sets the source's thread to ``send`` them through the pipe."""
        pipe, log = Pipe(), self._context.log
        log.detail = lambda: f"{pipe.rows:,} {noun} and {pipe.bytes:,} bytes"
        try:
            rows = pipe.receive(self._context.session, f"copy {table} from stdin ({options})", start(pipe), meanwhile)
        except DatabaseError as error:
            if error.session is not self._context.session:
                error.line = pipe.rows + 1
            raise
        finally:
            log.detail = None
        log.say(f"Read {rows:,} {noun} and {pipe.bytes:,} bytes from {self._context.conn_id}")
        return rows

    def _if_sorted_alike(self, candidate: Candidate, column: Column, highest: list[str]) -> Candidate:
        """Void the candidate unless the target sorts the source's ``highest`` values in the same descending order."""
        ordered = f"select array(select value from {texts_table(highest)} order by value::{column.type_sql} desc)"
        if self._context.session.value(ordered) == highest:
            return candidate
        self._context.log.warn(
            f"The source and the target sort {column.name.label} differently, so the checkpoint does not move. "
            "Give it a collation in the query that sorts as the target does, or choose a number or a time."
        )
        return replace(candidate, limit=None)


def texts_table(texts: Sequence[str | None]) -> str:
    """SQL, to stand after FROM, for the texts as the column ``value``."""
    return f"unnest(array[{commas(map(literal, texts))}]::text[]) as value"
