"""What Airflow loads through the ``airflow.plugins`` entry point."""

from __future__ import annotations

from airflow.plugins_manager import AirflowPlugin


class IncrementalPlugin(AirflowPlugin):
    name = "incremental"
