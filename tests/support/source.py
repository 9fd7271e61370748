"""A source that is written to in Postgres and in Python alike, so that a test knows its rows without asking."""

from dataclasses import astuple, dataclass, field
from datetime import datetime, timedelta, timezone
from itertools import count

from tests.support.promises import WIDENINGS, Row


@dataclass(frozen=True)
class Stamp:
    type: str
    sql: str
    future: datetime | None


STAMPS = {
    "sequence": Stamp("bigint", "nextval('stamps')", None),
    "clock": Stamp("timestamp with time zone", "now()", datetime(2999, 1, 1, tzinfo=timezone.utc)),
    "UTC clock": Stamp("timestamp without time zone", "timezone('utc', now())", datetime(2999, 1, 1)),
}


@dataclass
class Transaction:
    """`changes` maps a row's place to its new version, or to None if it is deleted."""

    connection: object
    at: object
    changes: dict[int, Row | None] = field(default_factory=dict)


class Source:
    """The view `src` over a table that never changes shape, since open transactions would block an ALTER TABLE."""

    def __init__(self, db, stamp):
        self.db, self.stamp = db, stamp
        self.committed: dict[int, Row] = {}
        self.open: list[Transaction] = []
        self.newest_at = None
        self.types = {"serial": "integer", "id": "integer", "region": "text", "at": stamp.type, "extra_0": "integer"}
        self.types |= {column: next(iter(kinds)) for column, kinds in WIDENINGS.items()}
        self._numbers = count(1)
        self._idle = []
        db.execute(f"""
            create sequence stamps;
            create table raw (place int, serial int, id int, region text, at {stamp.type},
                amount numeric, price numeric, label text)""")
        self._publish()

    def begin(self):
        """Take a stamp and write nothing yet, which is when a transaction is hardest to notice."""
        connection = self._idle.pop() if self._idle else self.db.connect()
        cursor = connection.cursor()
        cursor.execute(f"select {self.stamp.sql}")
        self.open.append(Transaction(connection, cursor.fetchone()[0]))
        return self.open[-1]

    def commit(self, transaction):
        transaction.connection.commit()
        self.committed = {place: row for place, row in (self.committed | transaction.changes).items() if row}
        if any(row and row.at == transaction.at for row in transaction.changes.values()):
            self.newest_at = max(transaction.at, self.newest_at or transaction.at)
        self._release(transaction)

    def roll_back(self, transaction):
        transaction.connection.rollback()
        self._release(transaction)

    def new_row(self, key, at, widest):
        """:param widest: use values that need all of their columns' present types."""
        values = [
            kinds[self.types[column]] if widest else next(iter(kinds.values())) for column, kinds in WIDENINGS.items()
        ]
        return Row(next(self._numbers), *key, at, *values)

    def future_at(self):
        return self.stamp.future + timedelta(days=next(self._numbers))

    def is_future(self, at):
        return bool(self.stamp.future and at and at >= self.stamp.future)

    def insert(self, transaction, row):
        self.put(transaction, next(self._numbers), row)

    def put(self, transaction, place, row):
        cursor = transaction.connection.cursor()
        cursor.execute("delete from raw where place = %s", [place])
        if row:
            cursor.execute("insert into raw values %s", [(place, *astuple(row))])
        transaction.changes[place] = row

    def unlocked(self):
        locked = {place for transaction in self.open for place in transaction.changes}
        return {place: row for place, row in self.committed.items() if place not in locked}

    def add_column(self, column):
        self.types[column] = "integer"
        self._publish()

    def remove_column(self, column):
        del self.types[column]
        self._publish()

    def widen(self, column):
        kinds = list(WIDENINGS[column])
        self.types[column] = kinds[min(kinds.index(self.types[column]) + 1, len(kinds) - 1)]
        self._publish()

    def close(self):
        for connection in [*self._idle, *(transaction.connection for transaction in self.open)]:
            connection.close()

    def _release(self, transaction):
        self.open.remove(transaction)
        self._idle.append(transaction.connection)

    def _publish(self):
        columns = ", ".join(
            f"{'nullif(serial % 3, 0)' if column.startswith('extra_') else column}::{kind} as {column}"
            for column, kind in self.types.items()
        )
        self.db.execute(
            f"drop view if exists src; create view src as select {columns} from raw; grant select on src to public"
        )
