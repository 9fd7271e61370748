"""Asking every database at once, so that one that is down or locked costs only its own tables and a short wait."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Generic, TypeVar

from airflow_incremental.errors import IncrementalError
from airflow_incremental.hooks.connection import connector
from airflow_incremental.monitoring.targets import Target
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.postgres.session import Database, Session

T = TypeVar("T")
Question = Callable[[Session, list[Relation]], Mapping[Relation, T]]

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
        self.values: dict[Target, T] = {}
        self.problems: dict[Target, IncrementalError] = {}


def ask(targets: Collection[Target], question: Question[T]) -> Answers[T]:
    """Read the targets' databases side by side, calling ``question`` once for the tables of each schema."""
    by_connection = defaultdict(list)
    for target in targets:
        by_connection[target.conn_id].append(target)
    # Each thread fills answers of its own, which are dropped if it is late.
    threads = ThreadPoolExecutor(max_workers=len(by_connection) or 1, thread_name_prefix="incremental-history")
    asked = {conn_id: threads.submit(_ask_one, conn_id, own, question) for conn_id, own in by_connection.items()}
    threads.shutdown(wait=False)
    done = wait(asked.values(), timeout=_ANSWER_SECONDS).done
    answers = Answers[T]()
    for conn_id, future in asked.items():
        if future in done:
            answers.relations |= future.result().relations
            answers.values |= future.result().values
            answers.problems |= future.result().problems
        else:
            late = IncrementalError(f"Postgres did not answer within {_ANSWER_SECONDS} seconds.", "Try again.")
            answers.problems |= dict.fromkeys(by_connection[conn_id], late)
    return answers


def _ask_one(conn_id: str, targets: list[Target], question: Question[T]) -> Answers[T]:
    answers = Answers[T]()
    by_schema: dict[Name, dict[Target, Relation]] = defaultdict(dict)
    database = Database(connector(conn_id, connect_timeout=_CONNECT_SECONDS))
    with _recording_errors(answers, targets), database.session() as session:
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


@contextmanager
def _recording_errors(answers: Answers[T], targets: Collection[Target]) -> Iterator[None]:
    try:
        yield
    except IncrementalError as error:
        answers.problems |= dict.fromkeys(targets, error)
    except Exception as error:
        # A secrets backend or a cloud's token service can raise anything, and its text could hold a secret.
        log.exception("Could not read the history of incremental tables")
        problem = IncrementalError(f"reading it failed with {type(error).__name__}.", "The server's log has more.")
        answers.problems |= dict.fromkeys(targets, problem)
