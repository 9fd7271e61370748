"""From a ``source_conn_id`` to the database that runs a model's query."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from copy import deepcopy
from importlib import import_module
from typing import Any

from airflow.sdk import Connection

from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.sources.base import Source
from airflow_incremental.engine.sources.dbapi.mysql import MySQL
from airflow_incremental.engine.sources.dbapi.source import DbapiSource
from airflow_incremental.engine.sources.dbapi.sqlite import SQLite
from airflow_incremental.engine.sources.postgres.source import Postgres
from airflow_incremental.engine.sources.remote import SourceContext
from airflow_incremental.errors import IncrementalError
from airflow_incremental.hooks.connection import connector, look_up
from airflow_incremental.postgres.session import Session


def open_source(conn_id: str, session: Session, log: RunLog) -> AbstractContextManager[Source]:
    """Open the source of a connection. Cancelling ``session``, the target's, stops the source's work too."""
    connection, context = look_up(conn_id), SourceContext(conn_id, session, log)
    kind = (connection.conn_type or "").lower()
    if kind in ("postgres", "postgresql"):
        return closing(Postgres(context, connector(conn_id, connection)))
    extras, connection = connection.extra_dejson, deepcopy(connection)
    if kind in ("mysql", "mariadb"):
        # Any other character set loses letters, and another cursor gives rows of another shape.
        connection.extra = json.dumps({**extras, "charset": "utf8mb4", "cursor": None})
        return closing(
            DbapiSource(context, MySQL(extras.get("client")), _provider_connector("mysql", "MySqlHook", connection))
        )
    if kind == "sqlite":
        # In its default mode, SQLite creates a file whose name is misspelt.
        connection.extra = json.dumps({"mode": "rw", **extras})
        return closing(DbapiSource(context, SQLite(), _provider_connector("sqlite", "SqliteHook", connection)))
    raise IncrementalError(
        f"the source {conn_id!r} is a connection of type {connection.conn_type!r}, which cannot be read.",
        "Give source_conn_id a connection of type postgres, mysql or sqlite.",
    )


def _provider_connector(provider: str, hook_name: str, connection: Connection) -> Callable[[], Any]:
    """A function that connects through the hook of that Airflow provider."""
    try:
        module = import_module(f"airflow.providers.{provider}.hooks.{provider}")
    except ImportError:
        raise IncrementalError(
            f"the source {connection.conn_id!r} needs Airflow's {provider} provider, which is not installed.",
            f"Install the extra [{provider}] of this package, or: pip install apache-airflow-providers-{provider}",
        ) from None
    # Given the connection as an argument, SQLite's hook would still look it up anew.
    subclass = type(hook_name, (getattr(module, hook_name),), {"get_connection": staticmethod(lambda _: connection)})
    connect: Callable[[], Any] = subclass(connection.conn_id).get_conn
    return connect
