"""What a model's template may ask of the target's database."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Relation
from airflow_incremental.postgres.session import Session


class SessionWarehouse:
    """:param name: the connection's name, which templates know as ``target.name``."""

    def __init__(self, session: Session, name: str) -> None:
        info = session.info
        self._session = session
        self.connection: Mapping[str, Any] = {
            **{"name": name, "type": "postgres", "database": info.dbname, "dbname": info.dbname},
            **{"user": info.user, "host": info.host, "port": str(info.port)},
        }

    def locate(self, schema: str | None, table: str) -> Relation:
        return catalog.locate(self._session, schema, table)
