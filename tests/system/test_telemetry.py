"""OpenLineage and StatsD, from tasks of an Airflow that has both set up."""

import json
import socket
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from harness.airflow_server import variables_without_airflow
from harness.network import LOOPBACK

DAG = '''
from airflow.sdk import DAG
from airflow_incremental import IncrementalOperator

with DAG("observed", default_args={"conn_id": "warehouse"}):
    orders = IncrementalOperator(
        task_id="orders", target="marts.Orders", unique_key="id", checkpoint_column="at",
        sql="""with unread as (select * from raw.orders) select id, at, name from unread, "People"
            {% if is_incremental() %} where exists (select from {{ this }}) {% endif %};""",
    )
    IncrementalOperator(
        task_id="copied", target="copied", source_conn_id="shop", sql="select * from customers",
        incremental_strategy="append",
    )
    orders >> IncrementalOperator(task_id="broken", target="broken", sql="select nonsense", materialized="table")
    totals = {"target": "marts.totals", "sql": "select count(*) from raw.orders", "incremental_strategy": "auto"}
    IncrementalOperator(task_id="totals", **totals) >> IncrementalOperator(task_id="again", **totals)
'''


@pytest.fixture(scope="module")
def observed(server, tmp_path_factory):
    home = tmp_path_factory.mktemp("observed")
    (home / "dags").mkdir()
    (home / "dags/observed.py").write_text(DAG)
    with server.database() as db, server.database() as shop, socket.socket(type=socket.SOCK_DGRAM) as statsd:
        db.execute("""create schema raw; create schema marts;
            create table raw.orders as select generate_series(1, 3) as id, now() - interval '1 hour' as at;
            create view "People" as select 'Ada'::text as name;
            create table marts.orders as select id, at, 'old'::text as name from raw.orders where id = 1""")
        shop.execute("create table customers as select 1 as id")
        statsd.bind((LOOPBACK, 0))
        statsd.setblocking(False)
        transport = {"type": "file", "log_file_path": str(home / "lineage.json"), "append": True}
        variables = variables_without_airflow() | {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW_CONN_WAREHOUSE": db.url,
            "AIRFLOW_CONN_SHOP": shop.url,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(transport),
            "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120",
            "AIRFLOW__METRICS__STATSD_ON": "true",
            "AIRFLOW__METRICS__STATSD_HOST": LOOPBACK,
            "AIRFLOW__METRICS__STATSD_PORT": str(statsd.getsockname()[1]),
            "AIRFLOW__METRICS__STATSD_INFLUXDB_ENABLED": "true",
            "AIRFLOW__METRICS__METRICS_ALLOW_LIST": "incremental",
        }

        def airflow(*arguments):
            return subprocess.run([sys.executable, "-m", "airflow", *arguments], env=variables, capture_output=True)

        airflow("db", "migrate").check_returncode()
        log = airflow("dags", "test", "observed")
        assert db.value("select count(*) from marts.orders") == 3, log
        metrics = []
        with suppress(BlockingIOError):
            while True:
                metrics.append(statsd.recv(4096).decode())
        events = [json.loads(line) for line in (home / "lineage.json").read_text().splitlines()]
        yield SimpleNamespace(
            url=urlsplit(db.url),
            shop=urlsplit(shop.url).path[1:],
            metrics=dict(metric.split(":") for metric in metrics),
            events={(event["job"]["name"], event["eventType"]): event for event in events},
        )


def names(datasets):
    return [(dataset["namespace"], dataset["name"]) for dataset in datasets]


def test_lineage_has_the_tables_that_postgres_read_and_the_rows_written(observed):
    event, url = observed.events["observed.orders", "COMPLETE"], observed.url
    namespace, database = f"postgres://{url.hostname}:{url.port}", url.path[1:]
    assert names(event["inputs"]) == [(namespace, f"{database}.public.People"), (namespace, f"{database}.raw.orders")]
    assert names(event["outputs"]) == [(namespace, f"{database}.marts.orders")]
    [output] = event["outputs"]
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 3
    assert [field["name"] for field in output["facets"]["schema"]["fields"]] == ["id", "at", "name"]
    assert '"marts"."orders"' in event["job"]["facets"]["sql"]["query"]


def test_inputs_are_on_the_source_s_connection(observed):
    event = observed.events["observed.copied", "COMPLETE"]
    [(namespace, output)] = names(event["outputs"])
    assert output == f"{observed.url.path[1:]}.public.copied"
    assert event["outputs"][0]["facets"]["lifecycleStateChange"]["lifecycleStateChange"] == "CREATE"
    assert names(event["inputs"]) == [(namespace, f"{observed.shop}.public.customers")]


def test_a_failed_task_claims_no_output(observed):
    assert observed.events["observed.broken", "FAIL"]["outputs"] == []


@pytest.mark.parametrize(
    "name",
    [
        "airflow.incremental.observed.orders.{}",
        "airflow.incremental.{},dag_id=observed,task_id=orders,target=marts.orders",
    ],
)
def test_metrics_come_with_tags_and_with_the_task_in_their_name(observed, name):
    counts = {"successes": 1, "rows_read": 3, "rows_inserted": 2, "rows_updated": 1, "rows_deleted": 0}
    assert {each: observed.metrics[name.format(each)] for each in counts} == {
        each: f"{count}|c" for each, count in counts.items()
    }
    assert observed.metrics[name.format("duration")].endswith("|ms")
    assert float(observed.metrics[name.format("checkpoint_lag")].removesuffix("|g")) >= 3600


def test_a_skipped_auto_run_has_its_method_counted_and_keeps_its_lineage(observed):
    counts = {"skipped_runs": 1, "partial_runs": 0, "full_runs": 0, "source_changes": 0}
    for each, count in counts.items():
        assert observed.metrics[f"airflow.incremental.observed.again.{each}"] == f"{count}|c"
    assert observed.metrics["airflow.incremental.observed.totals.full_runs"] == "1|c"
    assert "airflow.incremental.observed.orders.full_runs" not in observed.metrics
    event = observed.events["observed.again", "COMPLETE"]
    assert [name for _, name in names(event["inputs"])] == [f"{observed.url.path[1:]}.raw.orders"]
    assert event["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 0


def test_a_failure_is_counted(observed):
    assert observed.metrics["airflow.incremental.observed.broken.failures"] == "1|c"
    assert "airflow.incremental.observed.broken.successes" not in observed.metrics
