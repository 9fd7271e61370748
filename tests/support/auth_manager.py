"""An auth manager with rights per DAG, which Airflow's simple one lacks."""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

# Whether a user is refused a DAG, or one kind of thing in it.
REFUSALS = {
    "outsider": lambda dag_id, entity: dag_id == "watched_secret",
    "newcomer": lambda dag_id, entity: dag_id is not None,
    "no_logs": lambda dag_id, entity: entity == DagAccessEntity.TASK_LOGS,
    "no_instances": lambda dag_id, entity: entity == DagAccessEntity.TASK_INSTANCE,
}


class PerDagAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        if user.username in REFUSALS and REFUSALS[user.username](details and details.id, access_entity):
            return False
        return super().is_authorized_dag(method=method, user=user, access_entity=access_entity, details=details)
