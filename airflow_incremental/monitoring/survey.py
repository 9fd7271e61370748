"""From Airflow's metadata to tables with their history."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial

from airflow_incremental.engine.history import reader
from airflow_incremental.engine.history.reader import STATUSES, Audience, Record, SchemaEvent
from airflow_incremental.internals import create_session
from airflow_incremental.monitoring import databases, writers
from airflow_incremental.monitoring.health import WORST_FIRST, Table
from airflow_incremental.monitoring.writers import Scope
from airflow_incremental.postgres.names import Relation
from airflow_incremental.postgres.session import Session

RECENT_RUNS = 20


@dataclass(frozen=True)
class Past:
    """:param has_older: there are more runs before these."""

    runs: list[Record]
    has_older: bool
    schema_events: list[SchemaEvent]


def tables(audience: Audience, scope: Scope) -> list[Table]:
    """The tables that those tasks load, each once, the worst off first."""
    with create_session() as session:
        found = writers.find(session, audience.dag_ids, scope)
    question = partial(reader.latest, audience=audience, limit=RECENT_RUNS)
    answers = databases.ask({place for place, _ in found if place}, question)
    now, by_identity = datetime.now(timezone.utc), dict[object, Table]()
    for place, writer in found:
        if place:
            label = answers.relations.get(place, place).label
            identity: object = place.conn_id, label
            table = Table(label, place, now, answers.values.get(place, []), answers.problems.get(place))
        else:
            index = writer.instance.map_index if writer.instance else -1
            identity = writer.dag.dag_id, writer.task_id, index
            table = Table(writer.task_id + (f" [{index}]" if index >= 0 else ""), None, now, [], None)
        by_identity.setdefault(identity, table).writers.append(writer)
    return sorted(by_identity.values(), key=lambda table: (WORST_FIRST.index(table.health), table.label))


def past(
    table: Table, audience: Audience, limit: int, statuses: Sequence[str] = STATUSES, before: int | None = None
) -> Past:
    """A table's runs in full, newest first. If they cannot be read there are none, and the table has the problem."""

    def question(session: Session, targets: list[Relation]) -> dict[Relation, Past]:
        [target] = targets
        found = reader.latest(session, targets, audience, limit + 1, statuses=statuses, before=before, in_full=True)[
            target
        ]
        events = reader.schema_events(session, target, audience)
        return {target: Past(found[:limit], len(found) > limit, events)}

    if table.place and not table.problem:
        answers = databases.ask([table.place], question)
        table.problem = answers.problems.get(table.place)
        if not table.problem:
            return answers.values[table.place]
    return Past([], False, [])
