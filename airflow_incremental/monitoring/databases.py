"""Asking every database at once, so that one that is down or locked costs only its own tables and a short wait."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Generic, TypeVar

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_incremental import internals
from airflow_incremental.errors import IncrementalError
from airflow_incremental.hooks.connection import connector
from airflow_incremental.monitoring.targets import Target
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.postgres.session import Database, Session

T = TypeVar("T")
Question = Callable[[Session, list[Relation]], Mapping[Relation, T]]
# A host, a port and a database's name.
Address = tuple[str, int, str]

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 5
_LIMITS = f"""
    set transaction read only;
    set local lock_timeout = '1s';
    set local statement_timeout = '{_ANSWER_SECONDS}s';
    set local jit = off
"""

log = logging.getLogger(__name__)


class Answers(Generic[T]):
    """A value or a problem for each target, and its relation if the database got as far as naming it."""

    def __init__(self) -> None:
        self.relations: dict[Target, Relation] = {}
        self.databases: dict[Target, Address] = {}
        self.values: dict[Target, T] = {}
        self.problems: dict[Target, IncrementalError] = {}


def ask(targets: Collection[Target], question: Question[T]) -> Answers[T]:
    """Read the targets' databases side by side, calling ``question`` once for the tables of each schema."""
    by_connection = defaultdict(list)
    for target in targets:
        by_connection[target.conn_id, target.team].append(target)
    # Each thread fills answers of its own, which are dropped if it is late.
    threads = ThreadPoolExecutor(max_workers=len(by_connection) or 1, thread_name_prefix="incremental-history")
    asked = {key: threads.submit(_ask_one, own, question) for key, own in by_connection.items()}
    threads.shutdown(wait=False)
    done = wait(asked.values(), timeout=_ANSWER_SECONDS).done
    answers = Answers[T]()
    for key, future in asked.items():
        if future in done:
            answers.relations |= future.result().relations
            answers.databases |= future.result().databases
            answers.values |= future.result().values
            answers.problems |= future.result().problems
        else:
            late = IncrementalError(f"Postgres did not answer within {_ANSWER_SECONDS} seconds.", "Try again.")
            answers.problems |= dict.fromkeys(by_connection[key], late)
    return answers


def _ask_one(targets: list[Target], question: Question[T]) -> Answers[T]:
    conn_id, team = targets[0].conn_id, targets[0].team
    answers = Answers[T]()
    by_schema: dict[Name, dict[Target, Relation]] = defaultdict(dict)
    database = Database(lambda: connector(conn_id, _of_team(conn_id, team), connect_timeout=_CONNECT_SECONDS)())
    with _recording_errors(answers, targets), database.session() as session:
        answers.databases = dict.fromkeys(targets, (session.info.host, session.info.port, session.info.dbname))
        for target in targets:
            with _recording_errors(answers, [target]):
                relation = answers.relations[target] = catalog.locate(session, target.schema, target.table)
                by_schema[relation.schema][target] = relation
        for own in by_schema.values():
            with _recording_errors(answers, own), session.transaction(commit=False):
                session.later(_LIMITS)
                found = question(session, list(set(own.values())))
                answers.values |= {target: found[relation] for target, relation in own.items()}
    return answers


def _of_team(conn_id: str, team: str | None) -> Connection | None:
    """The connection as the team's tasks get it. Outside a task, the ordinary lookup finds none of a team's."""
    if team is None:
        return None
    try:
        found = internals.Connection.get_connection_from_secrets(conn_id, team_name=team)
    except AirflowNotFoundException:
        return None
    fields = ("conn_type", "host", "port", "schema", "login", "password", "extra")
    return Connection(conn_id=conn_id, **{name: getattr(found, name) for name in fields})


@contextmanager
def _recording_errors(answers: Answers[T], targets: Collection[Target]) -> Iterator[None]:
    try:
        yield
    except IncrementalError as error:
        answers.problems |= dict.fromkeys(targets, error)
    except Exception as error:
        # A secrets backend or a cloud's token service can raise anything, and its text could hold a secret.
        log.exception("Could not read the history of incremental tables")
        problem = IncrementalError(f"unexpected {type(error).__name__}.", "The API server's log has the details.")
        answers.problems |= dict.fromkeys(targets, problem)
