"""The button that leads from a task to its table's page."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

from airflow.sdk import BaseOperator, BaseOperatorLink, conf

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey


class TableLink(BaseOperatorLink):
    name = "Table history"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        base = conf.get("api", "base_url", fallback="").rstrip("/")
        url = f"{base}/incremental/open/dags/{quote(ti_key.dag_id, safe='')}/tasks/{quote(ti_key.task_id, safe='')}"
        if ti_key.map_index is None or ti_key.map_index < 0:
            return url
        return f"{url}?{urlencode({'map_index': ti_key.map_index, 'run_id': ti_key.run_id})}"
