"""Sessions that write to the sources in transactions of random length, so that commits come out of stamp order."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg2

from benchmarks.engine.soak import bank

WRITERS = 8
MOST_ROWS_PER_STATEMENT = 120
ROLLBACK_SHARE = 0.05
LONG_SHARE = 0.01
LONGEST_SECONDS = 6

# Rows are only added to events. Orders are updated too.
SOURCES = "".join(
    f"""
    create table {table} (
        id bigint generated always as identity primary key,
        writer int not null,
        payload float8 not null default random(),
        seq bigserial,
        at timestamptz not null default now());
    create index on {table} (seq);
    create index on {table} (at);
    grant select on {table} to public;"""
    for table in ("events", "orders")
)

# A writer updates only its own rows, so that writers never deadlock.
_WRITE = """
    insert into events (writer) select %(writer)s from generate_series(1, %(rows)s);
    insert into orders (writer) select %(writer)s from generate_series(1, %(rows)s);
    update orders set payload = default, seq = default, at = default
    where writer = %(writer)s and id = any(%(updated)s)"""


class Writers:
    """Write for as long as a `with` block lasts."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._committed = [0] * WRITERS
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(WRITERS)

    def __enter__(self) -> "Writers":
        self._writing = [self._threads.submit(self._write, writer) for writer in range(WRITERS)]
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._threads.shutdown()
        self.check()

    @property
    def rows(self) -> int:
        """Committed so far, to each source."""
        return sum(self._committed)

    def check(self) -> None:
        for writing in self._writing:
            if writing.done():
                writing.result()

    def _write(self, writer: int) -> None:
        with closing(psycopg2.connect(self._url)) as connection, connection.cursor() as cursor:
            while not self._stopping.is_set():
                # Fixes now() some time before the first write.
                cursor.execute("select")
                sizes = [random.randint(1, MOST_ROWS_PER_STATEMENT) for _ in range(random.randint(1, 4))]
                (first_half, second_half), parameters = bank.move(writer, WRITERS)
                cursor.execute(first_half, parameters)
                for rows in sizes:
                    _pause()
                    updated = [random.randint(1, self.rows + 1) for _ in range(rows)]
                    cursor.execute(_WRITE, {"writer": writer, "rows": rows, "updated": updated})
                cursor.execute(second_half, parameters)
                _pause()
                if random.random() < ROLLBACK_SHARE:
                    connection.rollback()
                else:
                    connection.commit()
                    self._committed[writer] += sum(sizes)


def _pause() -> None:
    time.sleep(random.uniform(0, LONGEST_SECONDS if random.random() < LONG_SHARE else 0.08))
