"""Whether the last run of a model that reads its whole query left the table as that query then was."""

from __future__ import annotations

from airflow_incremental.engine.history import store, verifications
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.verify import columns
from airflow_incremental.engine.verify.edits import Edits
from airflow_incremental.model.fingerprint import words
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.sql import lexer

_LEAVE_ROWS_ALONE = ("create", "grant", "revoke", "comment", "analyze", "alter")


def why_in_doubt(scope: Scope, table: Table, edits: Edits) -> str | None:
    """A reason, as a clause that follows "because", why the table may differ although only runs have written it."""
    options = scope.run.options
    starts = [each[0].text.lower() for hook in options.post_hook for each in lexer.statements(hook.sql)]
    reasons = {
        "the last run, if there was one, did not use this query and strategy": not _was_same_model(scope),
        "the table was replaced or altered since the last run": edits.is_altered,
        "a trigger on the table may change what a run writes": table.has_triggers,
        "a post_hook may change what a run writes": any(word not in _LEAVE_ROWS_ALONE for word in starts),
        "incremental_predicates hide some stored rows from a run": options.incremental_predicates,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _was_same_model(scope: Scope) -> bool:
    run, session = scope.run, scope.run.session
    if not catalog.exists(session, history := store.table_for(run.target)):
        return False
    last = session.rows(f"""select coalesce(strategy, materialized), compiled_sql from {history}
        where id = {verifications.position(session, run.target)} and status = 'success'""")
    kind = run.options.strategy if run.options.materialized == "incremental" else run.options.materialized
    if not last or last[0][0] != kind:
        return False
    then, now = words(last[0][1] or ""), words(run.log.redact(scope.query.rendered.sql))
    is_of_run = columns.run_values(run, scope.query)
    return len(then) == len(now) and all(a == b or is_of_run(b.strip("'")) for a, b in zip(then, now, strict=True))
