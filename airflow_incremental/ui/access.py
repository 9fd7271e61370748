"""What Airflow's auth manager lets the caller see."""

from __future__ import annotations

from functools import cache
from typing import Literal

from sqlalchemy import select

from airflow_incremental import internals
from airflow_incremental.engine.history.reader import Audience


class Viewer:
    def __init__(self, user: internals.GetUserDep) -> None:
        self._user = user
        self._manager = internals.get_auth_manager()
        with internals.create_session() as session:
            visible = self._manager.get_authorized_dag_ids(user=user, session=session)
            # A hook's run names no DAG, but the code of any DAG could have made it.
            sees_hooks = visible.issuperset(session.scalars(select(internals.DagModel.dag_id)))
        self.audience = Audience(visible, sees_hooks=sees_hooks)
        self.reads_logs = cache(self._reads_logs)
        self.reads_connection = cache(self._reads_connection)

    def reads_plugins(self) -> bool:
        """Whether Airflow shows this user the page's navigation entry and tabs. FAB's Viewer and User get neither."""
        return self._manager.is_authorized_view(access_view=internals.AccessView.PLUGINS, user=self._user)

    def triggers(self, dag_id: str) -> bool:
        return self._may("POST", internals.DagAccessEntity.RUN, dag_id)

    def _reads_logs(self, dag_id: str | None) -> bool:
        """Whether the user may read a DAG's logs, of which an error is a piece."""
        return self._may("GET", internals.DagAccessEntity.TASK_LOGS, dag_id)

    def _may(self, method: Literal["GET", "POST"], entity: internals.DagAccessEntity, dag_id: str | None) -> bool:
        team = internals.DagModel.get_team_name(dag_id) if dag_id else None
        details = internals.DagDetails(id=dag_id, team_name=team)
        return self._manager.is_authorized_dag(method=method, access_entity=entity, details=details, user=self._user)

    def _reads_connection(self, conn_id: str) -> bool:
        """Whether the user may view a connection. A failure to connect names its host and role."""
        details = internals.ConnectionDetails(conn_id=conn_id, team_name=internals.Connection.get_team_name(conn_id))
        return self._manager.is_authorized_connection(method="GET", details=details, user=self._user)
