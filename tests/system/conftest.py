from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.airflow_api import AirflowApi
from harness.airflow_server import AirflowServer, running_airflow

# The files never change, and parsing them all again every 30 s takes a tenth of a core from the tests.
PARSE_ONCE = {"AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "86400"}


@pytest.fixture(scope="package")
def airflow_server() -> Iterator[AirflowServer]:
    """One Airflow for all system tests, with the example DAGs and those in `tests/system/dags`."""
    with running_airflow((Path(__file__).parent / "dags").glob("*.py"), PARSE_ONCE) as server:
        yield server


@pytest.fixture
def airflow(airflow_server: AirflowServer, db) -> AirflowApi:
    """That Airflow's REST API, with the connection `warehouse` leading to this test's own database."""
    airflow_server.api.set_postgres_connection("warehouse", db.url)
    return airflow_server.api
