"""The captures that exist, and the models that read them."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any
from uuid import uuid4

from airflow_incremental.engine.auto.capture.columns import Logged
from airflow_incremental.engine.auto.capture.schema import FORMAT_VERSION, Home
from airflow_incremental.engine.auto.capture.trees import oid_array
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session

# A writer that can reach neither the log nor the state creates a large object, with one of this many oids.
MARKERS = 1024


class State(IntEnum):
    """
    The value of a capture's sequence. A writer can set it without waiting, and a crash clears it.

    A capture that has stopped never logs again. Another takes its place.
    """

    CLEARED = 0
    LOGGING = 1
    FAILED = 2
    FULL = 3
    RETIRED = 4
    DAMAGED = 5


@dataclass(frozen=True)
class Layout:
    """
    What a capture's function was written for.

    :param members: the oids of the source and its descendants.
    :param by_row: it has row triggers in place of statement triggers.
    :param cap: the size in bytes at which the log stops.
    :param marker: the first oid of its large objects.
    :param cause: why the capture was made.
    :param version: goes up when columns are added.
    :param role: the oid of the role that made it.
    """

    members: list[int]
    by_row: bool
    cap: int
    marker: int
    cause: str
    columns: list[Logged]
    version: int
    role: int

    def to_sql(self) -> str:
        return literal(json.dumps(asdict(self)))


@dataclass(frozen=True)
class Capture:
    """A log, its sequence and its trigger function. A guard is a capture that logs only that there was a write."""

    schema: Name
    id: int
    source: int
    is_guard: bool
    layout: Layout
    state: State = State.LOGGING
    function_oid: int = 0

    def log(self, version: int = 0) -> Relation:
        """
        The table of the rows that were logged under that version of the layout, or a later one.

        Each inherits from the one before and adds columns, since ALTER TABLE would lock out writers and runs.
        """
        return Relation(self.schema, Name(f"log_{self.id}_{version}" if version else f"log_{self.id}"))

    @property
    def newest_log(self) -> Relation:
        return self.log(self.layout.version)

    @property
    def trigger_stem(self) -> str:
        return f"_incremental_{self.layout.role}_{self.source}"

    @property
    def sequence(self) -> Relation:
        return part(self.schema, "state", self.id)

    @property
    def function(self) -> Relation:
        return part(self.schema, "capture", self.id)

    @property
    def check(self) -> Relation:
        return part(self.schema, "children", self.id)

    @property
    def deletion_flag(self) -> str:
        """The setting that is on in a writer's transaction once it has deleted from a partition."""
        return f"incremental.deleted_{self.id}"

    def logged(self, number: int) -> Logged | None:
        return next((column for column in self.layout.columns if column.number == number), None)


def part(schema: Name, kind: str, capture: int) -> Relation:
    return Relation(schema, Name(f"{kind}_{capture}"))


def read(session: Session, home: Home, sources: Collection[int] | None = None) -> list[Capture]:
    """The newest capture and the newest guard of each of those tables, or of all tables."""
    chosen = "true" if sources is None else f"source = any({oid_array(sources)})"
    namespace = f"{literal(str(home.schema))}::regnamespace"
    stamp = _stamp(home, "c.id", "(layout->>'version')::int")
    rows = session.rows(f"""
        select id, source, is_guard, format_version, layout, stamp, ({stamp}),
            (select coalesce(pg_sequence_last_value(oid), 0) from pg_class
             where relname = ('state_' || id)::name and relnamespace = {namespace}),
            to_regproc({literal(f"{home.schema}.capture_")} || id)::oid,
            exists (select from pg_largeobject_metadata where oid between (layout->>'marker')::oid
                and ((layout->>'marker')::int8 + {MARKERS - 1})::oid and lomowner = {home.role_oid})
        from {home.captures} c where {chosen}""")
    newest = {(row[1], row[2]): row for row in sorted(rows, key=lambda row: row[0])}
    return [_capture(home, *row) for row in newest.values()]


def save(session: Session, home: Home, capture: Capture) -> None:
    values = commas([capture.id, FORMAT_VERSION, capture.source, capture.is_guard])
    stamp = _stamp(home, str(capture.id), str(capture.layout.version))
    session.execute(f"""insert into {home.captures} values ({values}, ({stamp}), {capture.layout.to_sql()})
        on conflict (id) do update set stamp = excluded.stamp, layout = excluded.layout""")


def stop(session: Session, schema: Name, capture: int) -> None:
    """Make a capture stop logging. It takes effect at once, and no rollback undoes it."""
    sequence = f"to_regclass({literal(str(part(schema, 'state', capture)))})"
    is_logging = f"pg_sequence_last_value({sequence}) = {State.LOGGING:d}"
    session.execute(f"select setval({sequence}, {State.RETIRED:d}) where {is_logging}")


def add_reader(session: Session, home: Home, target: Relation, captures: Collection[int], horizon: int | None) -> str:
    """
    Note that a model needs those captures, and return the note's id.

    :param horizon: it has consumed the rows of all transactions before this one. None if it has yet to run.
    """
    reader = str(uuid4())
    session.later(f"""
        insert into {home.readers} values ('{reader}', {FORMAT_VERSION}, {literal(target.schema.text)},
            {literal(target.name.text)}, '{{{commas(captures)}}}', {f"'{horizon}'" if horizon else "null"})""")
    return reader


def is_reader(target: Relation) -> str:
    return f"target_schema = {literal(target.schema.text)} and target_name = {literal(target.name.text)}"


def _stamp(home: Home, capture: str, version: str) -> str:
    """SQL for a text that changes when the log is dropped, truncated, granted on or restored from a dump."""
    return f"""select string_agg((
            select concat(l.oid, ':', l.xmin) from pg_class l
            where relname = concat_ws('_', 'log', {capture}, nullif(version, 0))::name
                and relnamespace = {literal(str(home.schema))}::regnamespace), ' ')
        from generate_series(0, {version}) version"""


def _capture(home: Home, number: int, source: int, is_guard: bool, version: int, *rest: Any) -> Capture:
    if version > FORMAT_VERSION:
        raise IncrementalError(
            f"{home.captures.label} is in format {version}, and this release reads up to {FORMAT_VERSION}.",
            "Upgrade airflow-incremental.",
        )
    layout, stamp, stamp_now, value, function, is_marked = rest
    state = State(value) if value in list(State) else State.DAMAGED
    if state == State.LOGGING and (stamp != stamp_now or not function):
        state = State.DAMAGED
    elif state == State.LOGGING and is_marked:
        state = State.FAILED
    layout["columns"] = [Logged(**column) for column in layout["columns"]]
    return Capture(home.schema, number, source, is_guard, Layout(**layout), state, function or 0)
