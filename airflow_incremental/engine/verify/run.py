"""One verify of one model, and its repair."""

from __future__ import annotations

from dataclasses import replace

from psycopg2 import errorcodes

from airflow_incremental.engine import failure
from airflow_incremental.engine.context import Run, RunLock
from airflow_incremental.engine.history import store, verifications
from airflow_incremental.engine.planning import mode
from airflow_incremental.engine.run import materialize
from airflow_incremental.engine.scopes.base import MAX_TRIES
from airflow_incremental.engine.verification import Verification
from airflow_incremental.engine.verify import comparing
from airflow_incremental.engine.verify.repair import Repair
from airflow_incremental.engine.verify.whole_query import WholeQuery
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import activity, locks
from airflow_incremental.postgres.errors import DatabaseError


def verify(run: Run, *, repair: bool) -> Verification:
    """Compare the table with its query and record that. With ``repair``, go on to rewrite what differs."""
    found = _recorded(run, *_look(run))
    if found.matches or not repair:
        return found
    if run.options.is_view:
        materialize(run)
        found = replace(found, repaired=found.faults)
    else:
        repairs = []

        def scope(run: Run, lock: RunLock) -> Repair:
            repairs.append(Repair(run, mode.decide_after_hooks(run), lock))
            return repairs[-1]

        materialize(run, scope)
        found = repairs[-1].found
    return _recorded(run, found, verifications.position(run.session, run.target))


def _look(run: Run) -> tuple[Verification, int]:
    """
    Compare without the run lock. Also gives the id of the last run that this took into account.

    One snapshot shows the table together with its history, whatever commits meanwhile.
    """
    session = run.session
    for _ in range(MAX_TRIES):
        counts = run.count_writes()
        try:
            with session.transaction(commit=False):
                session.later("set transaction isolation level repeatable read")
                locks.pass_for_run(session, run.options.lock_wait)
                lock = RunLock(**vars(activity.now(session)), is_held=False, write_counts=counts)
                found = comparing.compare(WholeQuery(run, mode.decide(run), lock)).found
                if not (replaced := activity.changed_since_snapshot(session)):
                    return found, verifications.position(session, run.target)
        except DatabaseError as error:
            failure.explain(run, error)
            raise
        run.log.say(f"Starting over, because {replaced} was replaced or truncated as the verify began")
    raise IncrementalError(f"{replaced} was replaced or truncated during each try.", "Run it again.", retryable=True)


def _recorded(run: Run, found: Verification, after: int) -> Verification:
    run.log.say(f"{found.target}: {found.summary}")
    for note in found.notes:
        run.log.say(note)
    try:
        store.ensure(run.session, run.target, run.options.lock_wait)
        verifications.record(run, found, after)
    except DatabaseError as error:
        # An auditor's role may only read.
        if error.code != errorcodes.INSUFFICIENT_PRIVILEGE:
            raise
        run.log.warn(
            f"This role cannot write to {store.table_for(run.target).label}, so the page will not show this verify"
        )
    return found
