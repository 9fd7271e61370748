"""What Airflow's auth manager lets the caller see."""

from __future__ import annotations

from functools import cache

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import ConnectionDetails, DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.models.connection import Connection
from airflow.models.dag import DagModel
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_incremental.engine.history.reader import Audience


class Viewer:
    def __init__(self, user: GetUserDep) -> None:
        self._user = user
        self._manager = get_auth_manager()
        with create_session() as session:
            visible = self._manager.get_authorized_dag_ids(user=user, session=session)
            # A hook's run names no DAG, but the code of any DAG could have made it.
            self.audience = Audience(visible, sees_hooks=visible.issuperset(session.scalars(select(DagModel.dag_id))))
        self.reads_logs = cache(self._reads_logs)
        self.reads_connection = cache(self._reads_connection)

    def _reads_logs(self, dag_id: str | None) -> bool:
        """An error is a piece of the task's log."""
        details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id) if dag_id else None)
        return self._manager.is_authorized_dag(
            method="GET", access_entity=DagAccessEntity.TASK_LOGS, details=details, user=self._user
        )

    def _reads_connection(self, conn_id: str) -> bool:
        """A failure to connect names the host and the role."""
        details = ConnectionDetails(conn_id=conn_id, team_name=Connection.get_team_name(conn_id))
        return self._manager.is_authorized_connection(method="GET", details=details, user=self._user)
