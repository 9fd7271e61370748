"""What the provider needs of Airflow and psycopg2 beyond their public interfaces. A failure here names what moved."""

import ast
import inspect
import subprocess
import sys
from datetime import datetime, timezone
from operator import attrgetter
from pathlib import Path

import airflow.sdk
import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, BaseOperator, task_group
from airflow.sdk.execution_time.supervisor import ensure_secrets_backend_loaded
from airflow.serialization.serialized_objects import DagSerialization

from airflow_incremental import IncrementalOperator, internals
from airflow_incremental.hooks.connection import connector
from airflow_incremental.postgres import fields
from airflow_incremental.postgres.session import Database

PACKAGE = Path(internals.__file__).parent

# Beside airflow.sdk's own names, what Airflow documents for the authors of providers and plugins.
PUBLIC = (
    "airflow.cli.cli_config.",
    "airflow.plugins_manager.AirflowPlugin",
    "airflow.providers.",
    "airflow.sdk.exceptions.",
    "airflow.sdk.log.mask_secret",
    "airflow.sdk.types.TaskInstanceKey",
    "airflow.timetables.base.",
)


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_private(name):
    top, *rest = name.split(".")
    if top == "airflow":
        return not name.startswith(PUBLIC) and name.removeprefix("airflow.sdk.") not in airflow.sdk.__all__
    return top in ("psycopg2", "sqlalchemy") and any(part.startswith("_") for part in rest)


def test_no_other_module_imports_a_private_name():
    files = set(PACKAGE.rglob("*.py")) - {PACKAGE / "internals.py"}
    found = {(file.name, name) for file in files for name in imported_names(file) if is_private(name)}
    assert found == {("fields.py", "psycopg2._psycopg")}


def test_importing_the_module_imports_nothing_of_airflow():
    code = "import sys, airflow_incremental.internals; sys.exit('airflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("module", "name"), [(module, name) for module, names in internals._NAMES.items() for name in names]
)
def test_each_name_is_where_the_run_and_the_type_checker_look(module, name):
    assert getattr(internals, name)
    assert f"airflow.{module}.{name}" in imported_names(PACKAGE / "internals.py")


@pytest.mark.parametrize(
    ("function", "positional", "keywords"),
    [
        ("AirflowConsole.print_as", 3, ""),
        ("BundleDagBag", 0, "dag_folder bundle_path bundle_name"),
        ("Connection.get_connection_from_secrets", 1, "team_name"),
        ("Connection.get_team_name", 1, ""),
        ("ConnectionDetails", 0, "conn_id team_name"),
        ("DagBundlesManager.get_all_dag_bundles", 1, ""),
        ("DagDetails", 0, "id team_name"),
        ("DagModel.get_dag_id_to_team_name_mapping", 1, "session"),
        ("DagModel.get_team_name", 1, ""),
        ("InletEventsAccessor", 0, "asset_name asset_uri"),
        ("InletEventsAccessor.ascending", 2, ""),
        ("InletEventsAccessor.limit", 2, ""),
        ("SerializedDagModel.get_latest_serialized_dags", 0, "dag_ids session"),
        ("Stats.gauge", 2, "tags"),
        ("Stats.incr", 2, "tags"),
        ("Stats.timing", 2, "tags"),
        ("conf.get", 2, "fallback"),
        ("create_session", 0, ""),
        ("decode_timetable", 1, ""),
        ("get_auth_manager", 0, ""),
        ("normalize_name_for_stats", 1, "log_warning"),
        ("redact", 1, ""),
        ("requires_access_dag", 2, ""),
        ("suppress_logs_and_warning", 1, ""),
    ],
)
def test_each_function_takes_the_arguments_that_it_is_given(function, positional, keywords):
    inspect.signature(attrgetter(function)(internals)).bind(*[None] * positional, **dict.fromkeys(keywords.split()))


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("DagAccessEntity", "TASK_INSTANCE TASK_LOGS"),
        ("DagModel", "dag_id is_paused is_stale bundle_name relative_fileloc"),
        ("ParseImportError", "bundle_name filename"),
        ("DagRun", "id dag_id run_id state"),
        ("RenderedTaskInstanceFields", "rendered_fields"),
        ("SerializedDagModel", "dag_id data last_updated"),
        ("TaskInstance", "dag_id task_id run_id map_index try_number state end_date updated_at"),
        ("TaskInstance", "rendered_task_instance_fields"),
        ("XComModel", "dag_run_id dag_id task_id run_id map_index key value"),
    ],
)
def test_each_class_has_the_attributes_that_are_read(name, attributes):
    assert set(attributes.split()) <= set(dir(getattr(internals, name)))


def test_airflow_still_has_what_the_operators_override():
    assert {"prepare_template", "overwrite_rtif_after_execution"} <= set(dir(BaseOperator))


def test_the_server_s_environment_reads_connections_from_airflow_s_database(monkeypatch):
    for name, value in internals.SERVER_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    assert "MetastoreBackend" in [type(backend).__name__ for backend in ensure_secrets_backend_loaded()]


def refuse():
    raise LookupError


@pytest.fixture
def dag():
    with DAG("shop", schedule="@daily", default_args={"incremental_strategy": "append"}) as shop:
        plain = IncrementalOperator(task_id="plain", target="t_{{ ds_nodash }}", sql="select 1")
        IncrementalOperator(task_id="given", target=plain.output, sql="select 1")
        IncrementalOperator.partial(task_id="each").expand(target=["a", "b"], sql=["x", "y", "z"])
        IncrementalOperator.partial(task_id="each_given", sql="select 1").expand(target=plain.output)

        @task_group
        def group(table):
            IncrementalOperator(task_id="model", target=table, sql="select 1")

        group.expand(table=["c", "d"])
    return shop


def test_values_that_only_a_run_has_are_told_from_others(dag):
    found = [internals.is_unresolved(dag.get_task(name).target) for name in ("plain", "given", "group.model")]
    assert found == [False, True, True]


def test_the_instances_of_a_mapped_task_are_counted(dag):
    found = [internals.map_length(dag.get_task(name), refuse) for name in ("plain", "each", "group.model")]
    assert found == [None, 6, 2]
    with pytest.raises(LookupError):
        internals.map_length(dag.get_task("each_given"), refuse)


def test_a_serialized_dag_gives_its_tasks(dag):
    tasks = {task["task_id"]: (task, mapped) for task, mapped in internals.serialized_tasks(serialized(dag))}
    assert {name for name, (_, mapped) in tasks.items() if mapped} == {"each", "each_given"}
    assert all("compiled_sql" in task["template_fields"] for task, _ in tasks.values())
    assert tasks["plain"][0]["target"] == "t_{{ ds_nodash }}"


def serialized(dag):
    return DagSerialization.to_dict(dag)["dag"]


def test_a_task_is_rendered_without_a_server(dag):
    run = internals.manual_run(dag, datetime(2024, 3, 5, tzinfo=timezone.utc), {})
    task, context = internals.render_task(dag.get_task("plain"), run, -1, refuse)
    assert (task.target, context["dag_run"].run_type) == ("t_20240305", "manual")
    with pytest.raises(LookupError):
        internals.render_task(dag.get_task("given"), run, -1, refuse)


def test_new_dependencies_are_noticed():
    seen = []
    with DAG("shop"):
        first, middle, last = (EmptyOperator(task_id=name) for name in ("first", "middle", "last"))
        internals.on_new_dependency(middle, "upstream", lambda: seen.append("upstream"))
        internals.on_new_dependency(middle, "downstream", lambda: seen.append("downstream"))
        first >> middle >> last
    assert seen == ["upstream", "downstream"]


def test_libpq_gives_the_type_modifiers_that_psycopg2_drops(db):
    select = "select now()::timestamp(3) as a, now()::timestamp as b, now()::time(0) as c, 'x'::varchar(5) as d"
    db.execute(f"create view wanted as {select}")
    with Database(connector("warehouse")).session() as session:
        found = [(field.type, field.modifier) for field in fields.of(session, select)]
    stored = "select atttypid, atttypmod from pg_attribute where attrelid = 'wanted'::regclass order by attnum"
    assert found == db.rows(stored)
