"""From a ``source_conn_id`` to the database that runs a model's query."""

from __future__ import annotations

from contextlib import AbstractContextManager

from airflow_incremental.engine.report import Report
from airflow_incremental.engine.sources.base import Source
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.session import Database, Session


def open_source(target: Database, conn_id: str, session: Session, report: Report) -> AbstractContextManager[Source]:
    """:param target: its ``cancelled`` flag stops the source's work too."""
    raise IncrementalError("this release cannot read from another database.", "Remove source_conn_id.")
