"""From an Airflow connection to a psycopg2 one."""

from __future__ import annotations

from copy import deepcopy
from functools import cache
from typing import Any

import psycopg2
from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.session import Connect


def look_up(conn_id: str) -> Connection:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise IncrementalError(
            f"the Airflow connection {conn_id!r} does not exist.",
            f"Add it under Admin > Connections, or set AIRFLOW_CONN_{conn_id.upper()}=postgresql://user:password@host/db.",
            # Airflow says the same when its API server or a secrets backend is down for a moment.
            retryable=True,
        ) from None


def connector(conn_id: str, known: Connection | None = None, **overrides: Any) -> Connect:
    """
    A function that connects with everything the Airflow connection says.

    The stock hook cannot do this part: its engine drops extras such as ``sslmode``, and its own connections are
    psycopg 3's.

    :param known: the connection, if it has been looked up.
    :param overrides: arguments for psycopg2 that win over the connection's.
    """
    connection = cache(lambda: known or look_up(conn_id))
    return lambda: _connect(conn_id, deepcopy(connection()), overrides)


def _connect(conn_id: str, connection: Connection, overrides: dict[str, Any]) -> psycopg2.extensions.connection:
    arguments: dict[str, Any] = {
        "host": connection.host or None,
        "port": connection.port,
        "dbname": connection.schema or None,
        "user": connection.login or None,
        "password": connection.password or None,
        "fallback_application_name": "airflow-incremental",
        # By the system's defaults, a host that vanishes without a word is missed only after two hours.
        "keepalives_idle": 60,
        "keepalives_interval": 15,
        **_from_extras(conn_id, connection),
        "client_encoding": "utf8",
        **overrides,
    }
    try:
        opened: psycopg2.extensions.connection = psycopg2.connect(**arguments)
    except psycopg2.ProgrammingError as error:
        raise IncrementalError(
            f"the Airflow connection {conn_id!r} has an extra that Postgres does not know: {str(error).strip()}.",
            "Correct or remove it.",
        ) from None
    return opened


def _from_extras(conn_id: str, connection: Connection) -> dict[str, Any]:
    if not (extras := connection.extra_dejson):
        return {}
    # Importing it takes longer than a small run does.
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    stock = PostgresHook(postgres_conn_id=conn_id)
    arguments = {
        **extras.get("sqlalchemy_query", {}),
        **{name: value for name, value in extras.items() if name not in stock.ignored_extra_options},
    }
    if extras.get("iam"):
        # A token can expire during a run, whose failure is then recorded over a new connection.
        arguments["user"], arguments["password"], arguments["port"] = stock.get_iam_token(connection)
    return arguments
