"""What Airflow reads when it discovers providers."""

from __future__ import annotations

from typing import Any


def get_provider_info() -> dict[str, Any]:
    integration = "Incremental Postgres tables"
    return {
        "package-name": "airflow-incremental",
        "name": "Incremental",
        "description": "Keeps Postgres tables up to date from a SELECT.",
        "operators": [
            {
                "integration-name": integration,
                "python-modules": [
                    "airflow_incremental.operators.incremental",
                    "airflow_incremental.operators.replicate",
                    "airflow_incremental.operators.schema_diff",
                    "airflow_incremental.operators.verify",
                ],
            }
        ],
        "hooks": [{"integration-name": integration, "python-modules": ["airflow_incremental.hooks.incremental"]}],
        "extra-links": ["airflow_incremental.operators.link.TableLink"],
        "cli": ["airflow_incremental.cli.definition.get_commands"],
    }
