"""List the tables that Airflow's tasks load, each with those tasks and its run history."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from airflow_incremental.engine.history import reader, verifications
from airflow_incremental.engine.history.reader import STATUSES, Audience, Record, SchemaEvent
from airflow_incremental.engine.history.verifications import Verified
from airflow_incremental.engine.result import COUNTS
from airflow_incremental.internals import create_session
from airflow_incremental.monitoring import databases, writers
from airflow_incremental.monitoring.findings import WORST_FIRST
from airflow_incremental.monitoring.health import Table
from airflow_incremental.monitoring.writers import TaskFilter
from airflow_incremental.postgres.names import Relation, commas, literal
from airflow_incremental.postgres.session import Session

RECENT_RUNS = 20


@dataclass(frozen=True)
class History:
    """One page of a table's runs, and its schema changes. ``has_older`` says that another page follows."""

    runs: list[Record]
    has_older: bool
    schema_events: list[SchemaEvent]


def tables(audience: Audience, wanted: TaskFilter) -> list[Table]:
    """The tables that those tasks load, each once, the worst off first."""
    with create_session() as session:
        found = writers.find(session, audience.dag_ids, wanted)

    def question(
        session: Session, relations: list[Relation]
    ) -> dict[Relation, tuple[list[Record], Verified | None, bool]]:
        runs = reader.latest_with_loads(session, relations, audience, RECENT_RUNS)
        verified, existing = verifications.latest(session, relations, audience), _existing(session, relations)
        return {each: (runs[each], verified[each], each.name.text in existing) for each in relations}

    answers = databases.ask({target for target, _ in found if target}, question)
    now, by_identity = datetime.now(timezone.utc), dict[object, Table]()
    for target, writer in found:
        if target:
            label, database = answers.relations.get(target, target).label, answers.databases.get(target)
            # Two teams may mean one database by a connection's id, or two.
            identity: object = target.conn_id, database or target.team, label
            runs, verified, exists = answers.values.get(target, ([], None, True))
            table = Table(label, target, now, runs, answers.problems.get(target), [], verified, exists, database)
        else:
            index = writer.instance.map_index if writer.instance else -1
            identity = writer.dag.dag_id, writer.task_id, index
            table = Table(writer.task_id + (f" [{index}]" if index >= 0 else ""), None, now, [], None)
        by_identity.setdefault(identity, table).writers.append(writer)
    shown = [table for table in by_identity.values() if any(writer.is_wanted for writer in table.writers)]
    return sorted(shown, key=lambda table: (WORST_FIRST.index(table.health), table.label))


def history(
    table: Table, audience: Audience, limit: int, statuses: Sequence[str] = STATUSES, before: int | None = None
) -> History:
    """A table's runs in full, newest first. If they cannot be read there are none, and the table has the problem."""

    def question(session: Session, relations: list[Relation]) -> dict[Relation, History]:
        found = reader.latest(session, relations, audience, limit + 1, statuses=statuses, before=before, in_full=True)
        [(relation, runs)] = found.items()
        runs = _with_batches(runs, reader.unconcluded(session, relation, audience), statuses, before)
        return {relation: History(runs[:limit], len(runs) > limit, reader.schema_events(session, relation, audience))}

    if table.target and not table.problem:
        answers = databases.ask([table.target], question)
        if table.target not in answers.problems:
            return answers.values[table.target]
        table.note_problem(answers.problems[table.target])
    return History([], False, [])


def _with_batches(runs: list[Record], sums: list[Record], statuses: Sequence[str], before: int | None) -> list[Record]:
    """Give each failed run the rows that its batches committed, and add the runs that have only batches."""
    by_id = {run.id: run for run in runs}
    for each in sums:
        if each.id in by_id:
            by_id[each.id] = by_id[each.id]._replace(
                **{name: getattr(each, name) for name in (*COUNTS, "batches_kept")}
            )
        elif each.status == "unfinished" and "failed" in statuses and (before is None or each.id < before):
            by_id[each.id] = each
    return sorted(by_id.values(), key=lambda run: run.id, reverse=True)


def _existing(session: Session, relations: list[Relation]) -> set[str]:
    """The names of those that are there. They have one schema."""
    rows = session.rows(f"""
        select relname from pg_class
        where relnamespace = (select oid from pg_namespace where nspname = {literal(relations[0].schema.text)})
            and relname in ({commas(literal(each.name.text) for each in relations)})""")
    return {name for (name,) in rows}
