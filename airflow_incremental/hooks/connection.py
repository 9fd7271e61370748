"""From an Airflow connection to a psycopg2 one."""

from __future__ import annotations

from copy import deepcopy
from functools import partial
from typing import Any

import psycopg2
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.session import Connect


def connector(conn_id: str) -> Connect:
    """
    A function that connects with everything the Airflow connection says.

    The stock hook cannot do this part: its engine drops extras such as ``sslmode``, and its own connections are
    psycopg 3's.
    """
    stock = PostgresHook(postgres_conn_id=conn_id)
    try:
        connection = deepcopy(stock.connection)
    except AirflowNotFoundException:
        raise IncrementalError(
            f"the Airflow connection {conn_id!r} does not exist.",
            f"Add it under Admin > Connections, or set AIRFLOW_CONN_{conn_id.upper()}=postgresql://user:password@host/db.",
        ) from None
    extras = connection.extra_dejson
    arguments: dict[str, Any] = {
        "host": connection.host or None,
        "port": connection.port,
        "dbname": connection.schema or None,
        "user": connection.login or None,
        "password": connection.password or None,
        "fallback_application_name": "airflow-incremental",
        **extras.get("sqlalchemy_query", {}),
        **{name: value for name, value in extras.items() if name not in stock.ignored_extra_options},
        "client_encoding": "utf8",
    }
    if extras.get("iam"):
        arguments["user"], arguments["password"], arguments["port"] = stock.get_iam_token(connection)
    return partial(psycopg2.connect, **arguments)
